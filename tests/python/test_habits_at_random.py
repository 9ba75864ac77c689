"""Random sequences of PyTorch's habits, on a Shardline model and on its plain PyTorch twin."""

import copy
import io
import random

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.checkpoint import checkpoint

import shardline

IDS, DIM, STEPS = 7, 3, 6
RULES = [
    ("SGD", {"lr": 0.1}),
    ("Adagrad", {"lr": 0.1, "eps": 0.01}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "weight_decay": 0.1}),
    ("AdamW", {"lr": 0.05, "eps": 0.01}),
]
SCHEDULERS = [
    lambda optimizer: lr_scheduler.StepLR(optimizer, 2, 0.5),
    lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, STEPS),
    lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: step / 2),
]


class Network(nn.Module):
    def __init__(self, embedding):
        super().__init__()
        self.embedding = embedding
        self.layers = nn.Sequential(nn.Linear(DIM, 4), nn.Tanh(), nn.Linear(4, 1))

    def forward(self, ids, shift=0):
        return (self.layers(self.embedding(ids) + shift)[:, 0] - ids % 3).square().mean()


class Side:
    """Both sides draw the same numbers, and so take the same turns."""

    def __init__(self, seed, worker=None, rows=None):
        self.random = random.Random(seed)
        self.kind = ["rule", "own", "own and rule", "embeddings only"][seed % 4]
        # Only a group of PyTorch's has dense Adam for rows.
        name, settings = self.random.choice(RULES if self.kind == "own" else RULES[:3])
        # The others move rows that have no gradient, which the job does not.
        self.all_ids = "momentum" in settings or name == "AdamW"
        ours = shardline.nn.Embedding("e", DIM, init_range=1)
        embedding = ours if worker else nn.Embedding.from_pretrained(rows, freeze=False)
        torch.manual_seed(seed)
        self.model = Network(embedding)
        self.average = copy.deepcopy(self.model)
        self.optimizers = self.make_optimizers(worker, name, settings)
        self.schedulers = list(map(self.random.choice(SCHEDULERS), self.optimizers))
        scales = self.random.random() < 0.4
        self.scaler = torch.amp.GradScaler("cpu", growth_interval=2, enabled=scales)
        self.forward = self.model
        if seed % 7 == 0:
            self.forward = torch.compile(self.model, backend="aot_eager")
        self.earlier = copy.deepcopy(self.model.state_dict())

    def make_optimizers(self, worker, name, settings):
        model, rule = self.model, getattr(shardline.optim, name)(**settings)

        def own(parameters):
            return getattr(torch.optim, name)(parameters, **settings)

        if self.kind == "embeddings only":
            if not worker:
                return [own(model.layers.parameters()), own(model.embedding.parameters())]
            dense = own(shardline.nn.dense_parameters(model))
            return [dense, worker.distribute_embeddings(model, rule)]
        if self.kind == "rule":
            return [worker.distribute(model, rule) if worker else own(model.parameters())]
        groups = [{"params": model.layers.parameters(), "lr": 0.02}]
        optimizer = own([*groups, {"params": model.embedding.parameters()}])
        if worker:
            rule = rule if self.kind == "own and rule" else None
            return [worker.distribute(model, optimizer, embedding_optimizer=rule)]
        return [optimizer]

    def backward(self, factor=1):
        ids = torch.tensor(self.random.choices(range(IDS), k=4) + [*range(IDS)] * self.all_ids)
        way = self.random.choice(["plain", "plain", "autocast", "checkpoint", "reentrant"])
        if way in ("checkpoint", "reentrant"):
            shift = torch.zeros((), requires_grad=True)
            loss = checkpoint(self.model, ids, shift, use_reentrant=way == "reentrant")
        else:
            # Rounding to 16 bits would magnify differences far below the tolerance.
            with torch.autocast("cpu", enabled=way == "autocast"):
                rows = self.model.embedding(ids)
                loss = (rows.sin().sum() + rows.mm(torch.zeros(DIM, 1)).sum()) / 9
            loss = loss + self.forward(ids)
        self.scaler.scale(factor * loss).backward()

    def zero_grad(self):
        way = self.random.randrange(3)
        for each in [self.model] if way == 0 else self.optimizers:
            # Where there is state, a gradient of zeros and none are different steps.
            each.zero_grad(set_to_none=way != 1 or self.all_ids)

    def take_step(self):
        habits = [habit for habit in HABITS if self.random.random() < 0.2]
        self.backward()
        for habit in habits:
            habit(self)
        change = self.random.choice([None, None, *CHANGES_TO_GRADIENTS])
        if change:
            for optimizer in self.optimizers:
                self.scaler.unscale_(optimizer)
            change([*self.model.parameters()])
        for optimizer, scheduler in zip(self.optimizers, self.schedulers, strict=True):
            # GradScaler refuses an optimizer of PyTorch's whose parameters are all frozen.
            if any(p.grad is not None for each in optimizer.param_groups for p in each["params"]):
                self.scaler.step(optimizer)
            scheduler.step()
        self.scaler.update()
        self.zero_grad()
        self.random.choice(AFTER_A_STEP)(self)

    @torch.no_grad()
    def outcome(self):
        models = self.model, self.average
        return [[m.embedding(torch.arange(IDS)), *m.layers.parameters()] for m in models]


def accumulate(side):
    side.backward(0.5)


def discard_a_batch(side):
    side.backward(100)
    side.zero_grad()
    side.backward()


def overflow(side):
    if side.scaler.is_enabled():
        side.backward(1e38)


def only_ask_for_gradients(side):
    trainable = [each for each in side.model.parameters() if each.requires_grad]
    torch.autograd.grad(side.model(torch.arange(IDS)), trainable)


def halve(parameters):
    for each in parameters:
        if each.grad is not None:
            each.grad = each.grad / 2


def freeze_or_thaw(side):
    part = side.random.choice([side.model.embedding, side.model.layers[0]])
    part.requires_grad_(not next(part.parameters()).requires_grad)


@torch.no_grad()
def update_average(side):
    for own, live in zip(side.average.parameters(), side.model.parameters(), strict=True):
        own.lerp_(live, 0.3)


def update_average_by_state_dict(side):
    live = side.model.state_dict()
    for name, own in side.average.state_dict().items():
        if own.is_floating_point():
            own.mul_(0.8).add_(live[name], alpha=0.2)


def copy_to_average(side):
    side.average.load_state_dict(side.model.state_dict())


def copy_anew(side):
    side.average = copy.deepcopy(side.model)


def save_and_load(side):
    for each in (side.model, *side.optimizers, *side.schedulers):
        torch.save(each.state_dict(), file := io.BytesIO())
        each.load_state_dict(torch.load(io.BytesIO(file.getvalue())))


def go_back(side):
    side.model.load_state_dict(side.earlier)


@torch.no_grad()
def take_the_average(side):
    for own, live in zip(side.average.parameters(), side.model.parameters(), strict=True):
        live.data.copy_(own)


HABITS = [accumulate, discard_a_batch, overflow, only_ask_for_gradients]
CHANGES_TO_GRADIENTS = [
    lambda parameters: nn.utils.clip_grad_norm_(parameters, 0.3),
    lambda parameters: nn.utils.clip_grad_norm_(parameters, 0.3, torch.inf, foreach=False),
    lambda parameters: nn.utils.clip_grad_value_(parameters, 0.05),
    halve,
]
AFTER_A_STEP = [
    *(freeze_or_thaw, update_average, update_average, update_average_by_state_dict),
    *(copy_to_average, copy_anew, save_and_load),
]


@pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler.step")
@pytest.mark.parametrize("seed", range(80))
def test_they_agree_or_shardline_raises(worker, seed):
    torch.compiler.reset()
    ours = Side(seed, worker)
    twin = Side(seed, rows=ours.outcome()[0][0])
    for _ in range(STEPS):
        ours.take_step()
        twin.take_step()
        torch.testing.assert_close(ours.outcome(), twin.outcome(), rtol=0, atol=1e-5)

    # Only these two may be refused, as they would replace the job's rows.
    for side in (ours, twin):
        (go_back if seed % 8 < 4 else take_the_average)(side)
    try:
        found = ours.outcome()
    except ValueError as refusal:
        assert "other rows" in str(refusal) or "cannot change its rows" in str(refusal)
    else:
        torch.testing.assert_close(found, twin.outcome(), rtol=0, atol=1e-5)
