"""EmbeddingCollection against PyTorch's modules, and what a step with one costs."""

import copy
import random
from dataclasses import dataclass

import pytest
import torch
from torch import nn

import shardline
from shardline import optim
from shardline.nn import Embedding, EmbeddingBag, EmbeddingCollection
from tests.cluster.harness import wait_until
from tests.cluster.wire import Wire
from tests.python.jobs import run_job, start_job, start_script

ROWS = 12
ALL = torch.arange(ROWS)


def rows_of(module):
    with torch.no_grad():
        return module(ALL if isinstance(module, Embedding) else ALL[:, None]).clone()


class Twin(nn.Module):
    def __init__(self, collection):
        super().__init__()
        self.members = dict(collection.items())
        self.weights = nn.ParameterDict({each.name: rows_of(each) for each in collection.values()})

    def forward(self, inputs):
        found = {}
        for key, (ids, *rest) in inputs.items():
            module = self.members[key]
            weight, padding = self.weights[module.name], module.padding_idx
            if isinstance(module, Embedding):
                found[key] = nn.functional.embedding(ids, weight, padding)
                continue
            offsets, weights = [*rest, None, None][:2]
            found[key] = nn.functional.embedding_bag(
                ids,
                weight,
                offsets,
                mode=module.mode,
                per_sample_weights=weights,
                include_last_offset=module.include_last_offset and offsets is not None,
                padding_idx=padding,
            )
        return found


def random_collection(choices):
    tables = [(name, choices.choice([1, 3, 16, 21]), choices.choice([None, 2])) for name in "abc"]
    members = {}
    for key in range(choices.randint(1, 6)):
        name, dim, padding = choices.choice(tables)
        options = {"init_range": 1, "padding_idx": padding}
        mode = choices.choice([None, "sum", "sum", "mean", "max"])
        if mode:
            options |= {"mode": mode, "include_last_offset": choices.random() < 0.3}
        members[f"f{key}"] = (EmbeddingBag if mode else Embedding)(name, dim, **options)
    return EmbeddingCollection(members)


def random_input(module, bags, choices):
    if isinstance(module, Embedding):
        return (torch.randint(ROWS, choices.choice([(bags,), (bags, 2), (bags, 0), ()])),)
    ids, offsets = torch.randint(ROWS, (bags, 3)), None
    if choices.random() < 0.7:
        offsets = nn.functional.pad(torch.randint(4, (bags,)).cumsum(0), (1, 0))
        ids = torch.randint(ROWS, (int(offsets[-1]),))
        offsets = offsets[: bags + module.include_last_offset]
        if choices.random() < 0.3:
            ids, offsets = ids.int(), offsets.int()
    weighted = module.mode == "sum" and choices.random() < 0.5
    weights = torch.randn(ids.shape, requires_grad=choices.random() < 0.3) if weighted else None
    return ids, offsets, weights


def assert_close(found, expected):
    """Hundreds of gradients are summed in another order than PyTorch's."""
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def step_both(collection, twin, optimizer, ours, theirs):
    found, expected = collection(ours), twin(theirs)
    assert_close(found, expected)
    if all(each.dim() > 1 and len(each) == 5 for each in expected.values()):
        joined = torch.cat([each.flatten(1) for each in expected.values()], 1)
        assert_close(collection(ours, concatenate=True), joined)
    learned = [each for own in theirs.values() for each in own if getattr(each, "requires_grad", 0)]
    gradients = []
    for outputs in (found, expected):
        sum(each.sin().sum() for each in outputs.values()).backward()
        gradients.append([each.grad for each in learned])
        for each in learned:
            each.grad = None
    assert_close(*gradients)
    optimizer.step()
    torch.optim.SGD(twin.parameters(), 0.1).step()
    twin.zero_grad()
    for module in collection.values():
        assert_close(rows_of(module), twin.weights[module.name])


@pytest.mark.parametrize("seed", range(40))
def test_random_collections_train_as_pytorchs_modules(worker, seed):
    choices = random.Random(seed)
    torch.manual_seed(seed)
    optimizer = worker.distribute(collection := random_collection(choices), optim.SGD(0.1))
    twin = Twin(collection)
    for _ in range(3):
        sizes = choices.choice([[5], [1, 4, 300]])
        inputs = {
            key: random_input(module, choices.choice(sizes), choices)
            for key, module in collection.items()
        }
        if choices.random() < 0.5:
            collection.prefetch(inputs)
        step_both(collection, twin, optimizer, inputs, inputs)


@dataclass
class Jagged:
    """Answers as TorchRec's KeyedJaggedTensor. `tools/compare click` uses the real one."""

    names: list
    ids: torch.Tensor
    lengths: torch.Tensor
    weights: torch.Tensor | None

    def keys(self):
        return self.names

    def values(self):
        return self.ids

    def offsets(self):
        return nn.functional.pad(self.lengths.flatten().cumsum(0), (1, 0)).int()

    def weights_or_none(self):
        return self.weights

    def length_per_key(self):
        return self.lengths.sum(1).tolist()

    def stride(self):
        return self.lengths.shape[1]

    def variable_stride_per_key(self):
        return False


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("keys", ["ab", "bca", "axb", "ma"])
def test_it_takes_a_keyed_jagged_tensor(worker, keys, weighted):
    torch.manual_seed(0)
    modes = {"a": "sum", "b": "sum" if weighted else "mean", "m": "sum" if weighted else "max"}
    members = {key: EmbeddingBag(key, 4, mode=mode) for key, mode in modes.items()}
    collection = EmbeddingCollection(members | {"c": Embedding("a", 4)})
    optimizer = worker.distribute(collection, optim.SGD(0.1))
    lengths = torch.randint(4, (len(keys), 5))
    ids = torch.randint(ROWS, (int(lengths.sum()),))
    batch = Jagged(list(keys), ids, lengths, torch.randn(len(ids)) if weighted else None)
    weights = batch.weights.split(batch.length_per_key()) if weighted else [None] * len(keys)
    parts = zip(
        keys, ids.split(batch.length_per_key()), lengths.cumsum(1) - lengths, weights, strict=True
    )
    plain = {key: rest for key, *rest in parts if key != "x"}
    collection.prefetch(batch)
    step_both(collection, Twin(collection), optimizer, batch, plain)


@pytest.mark.parametrize(
    ("inputs", "kind", "message"),
    [
        ({"other": ALL}, KeyError, "no embedding for the key 'other'"),
        ({"rows": ALL.float()}, TypeError, "embedding r: expected ids of int64"),
        ({"rows": (ALL, ALL)}, ValueError, "only an EmbeddingBag takes offsets"),
        ({"bags": ALL}, ValueError, "offsets has to be a 1D Tensor"),
        ({"bags": (ALL, torch.tensor([1, 2]))}, RuntimeError, "offsets must ascend from 0"),
        ({"bags": (ALL, torch.tensor([0, 3, 2]))}, RuntimeError, "offsets must ascend"),
        ({"bags": (ALL, torch.tensor([0, 13])), "rows": ALL}, RuntimeError, "offsets must ascend"),
        ([ALL], TypeError, "a dictionary or a KeyedJaggedTensor"),
    ],
)
def test_bad_input_is_named(worker, inputs, kind, message):
    collection = EmbeddingCollection({"rows": Embedding("r", 2), "bags": EmbeddingBag("b", 2)})
    worker.distribute(collection, optim.SGD())
    with pytest.raises(kind, match=message):
        collection(inputs)


def test_pytorchs_habits_reach_its_members(worker):
    members = {key: Embedding(key[0], 2, init_range=1) for key in ("a", "a frozen", "b", "c")}
    collection = EmbeddingCollection(members)
    optimizer = worker.distribute(collection, torch.optim.SGD(collection.parameters(), 1))
    for key in ("a frozen", "c"):
        members[key].requires_grad_(False)
    inputs, before = dict.fromkeys(members, ALL[:2]), copy.deepcopy(collection)
    compiled = torch.compile(collection, backend="aot_eager", fullgraph=torch.__version__ >= "2.10")
    sum(each.sum() for each in compiled(inputs).values()).backward()
    assert nn.utils.clip_grad_norm_(collection.parameters(), 1) == pytest.approx(8**0.5)
    optimizer.step()
    with torch.no_grad():
        old, new = before(inputs), collection(inputs)
    for key, change in {"a": 8**-0.5, "a frozen": 8**-0.5, "b": 8**-0.5, "c": 0}.items():
        torch.testing.assert_close(new[key], old[key] - change)


def train_with_own_rules(mode, own):
    with shardline.init() as worker:
        members = {
            "plain": Embedding("plain", 1, init_range=0),
            "faster": Embedding("faster", 1, init_range=0, optimizer=optim.SGD(3)),
            "rowwise": Embedding("rowwise", 2, init_range=0, optimizer=optim.RowwiseAdagrad(1)),
            "late": Embedding("late", 1, init_range=0, admit_after=2),
            "brief": Embedding("brief", 1, init_range=0, evict_after=1),
        }
        collection = EmbeddingCollection(members)
        rule = torch.optim.SGD(collection.parameters(), 1) if own else optim.SGD(1)
        optimizer = worker.distribute(collection, rule, mode=mode, geo_steps=1)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        for ids in ([0, 1], [1], [2]):
            optimizer.zero_grad()
            sum(
                each.sum()
                for each in collection(dict.fromkeys(members, torch.tensor(ids))).values()
            ).backward()
            optimizer.step()
            scheduler.step()
            if ids == [0, 1]:
                worker.save(mode)
                worker.load(mode)
        optimizer.join()
        with torch.no_grad():
            return {
                key: (-rows[:, 0]).tolist()
                for key, rows in collection(dict.fromkeys(members, ALL[:3])).items()
            }


@pytest.mark.parametrize(
    ("mode", "servers", "own"),
    [
        ("async", 2, False),
        ("sync", 1, False),
        ("geo", 1, False),
        ("hybrid", 1, True),
        ("allreduce", 0, False),
    ],
)
def test_each_table_may_have_its_own_optimizer_admission_and_eviction(lab, mode, servers, own):
    found = run_job(
        lab, servers, 1 if mode in ("async", "geo") else 2, train_with_own_rules, mode, own
    )[0]
    # The rates are 1, 0.5 and 0.25 times the first.
    assert found == {
        "plain": [1, 1.5, 0.25],
        "faster": [3, 4.5, 0.75],
        "rowwise": pytest.approx([1, 1 + 0.5 / 2**0.5, 0.25]),
        "late": [0, 0.5, 0],
        "brief": [0, 0, 0.25],
    }


def test_modules_of_one_name_must_have_one_rule(worker):
    model = nn.Sequential(Embedding("e", 1), Embedding("e", 1, optimizer=optim.Ftrl()))
    with pytest.raises(ValueError, match="two embeddings are called e, with different settings"):
        worker.distribute(model, optim.SGD())


COUNTED = """
import torch
from shardline.nn import Embedding, EmbeddingCollection
worker = shardline.init()
members = {{f"{{t}} {{copy}}": Embedding(f"t{{t}}", 4) for t in range({tables}) for copy in "ab"}}
model = torch.nn.ModuleList([EmbeddingCollection(members), torch.nn.Linear(4, 1)])
optimizer = worker.distribute(model, shardline.optim.Adagrad(), mode="hybrid")
ids = torch.arange(300) % 100
for step in range(5):
    if {separate}:
        rows = [module(ids) for module in members.values()]
    else:
        rows = model[0](dict.fromkeys(members, ids)).values()
    model[1](sum(rows)).sum().backward()
    optimizer.step()
worker.flush()
print("done")
time.sleep(100)
"""


@pytest.mark.parametrize(("tables", "separate"), [(1, False), (26, False), (26, True)])
def test_a_step_makes_two_calls_to_each_pserver_with_each_id_once(lab, tables, separate):
    job, (role,) = start_job(lab, 2, 1)
    trainer = start_script(lab, COUNTED.format(tables=tables, separate=separate), role)
    wait_until(
        lambda: "done" in trainer.output or trainer.popen.poll() is not None, "it has trained"
    )
    assert "done" in trainer.output, trainer.log
    traffic = [Wire(lab, port).call("Report").traffic for port in job.ports]
    # Separate modules pull for themselves, but still share a push.
    pulls = 2 * tables if separate else 1
    assert [(each.pulls, each.updates) for each in traffic] == [(5 * pulls, 5)] * 2
    assert sum(each.updated_rows for each in traffic) == 5 * tables * 100
    assert sum(each.pulled_rows for each in traffic) == 5 * tables * 100 * (1 + separate)
