"""What a program does to its own tensors is taken up or refused, and a save has all of them."""

import copy
import os

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import shardline
from shardline import optim
from tests.python.jobs import run_job

X = torch.linspace(-1, 1, 12).view(4, 3)
# With the pservers that each needs.
TAKING_UP = {"allreduce": 0, "hybrid": 1, "geo": 1}


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1))


def clamp(model):
    model[0].weight.data.clamp_(max=0.1)


def load(model):
    model.load_state_dict(network().state_dict())


def assign(model):
    model.load_state_dict(network().state_dict(), assign=True)


def new_head(model):
    model[2] = network()[2]


def rename(model):
    model[0] = nn.Sequential(model[0])


def train_with_change(model, step, change):
    for index in range(4):
        model(X).square().mean().backward()
        step()
        if index == 1:
            change(model)
    return [parameter.detach().clone() for parameter in model.parameters()]


def by_pytorch(change):
    model = network()

    def step():
        torch.optim.SGD(model.parameters(), 0.1).step()
        model.zero_grad()

    return train_with_change(model, step, change)


@pytest.mark.parametrize("change", [clamp, load, assign, new_head, rename])
def test_a_process_that_is_alone_trains_on_from_a_change(worker, change):
    optimizer = worker.distribute(model := network(), optim.SGD(0.1))
    torch.testing.assert_close(train_with_change(model, optimizer.step, change), by_pytorch(change))


def change_in_job(mode):
    with shardline.init() as worker:
        optimizer = worker.distribute(model := network(), optim.SGD(0.1), mode=mode, geo_steps=3)
        trained = train_with_change(model, optimizer.step, clamp)
        optimizer.join()
        load(model)
        worker.save("saved")
        model[0].bias.data.zero_()
        worker.load("saved")
        return trained, model.state_dict()


@pytest.mark.parametrize("mode", TAKING_UP)
def test_a_job_trains_on_from_a_change_and_saves_one(lab, mode):
    for trained, loaded in run_job(
        lab, TAKING_UP[mode], 1 if mode == "geo" else 2, change_in_job, mode
    ):
        torch.testing.assert_close(trained, by_pytorch(clamp))
        torch.testing.assert_close(loaded, network().state_dict(), rtol=0, atol=0)


def save_in_turn():
    with shardline.init() as worker:
        worker.distribute(model := network(), optim.SGD(0.1))
        for rank in range(2):
            model[0].bias.data.fill_(rank)
            if worker.rank == rank:
                worker.save("saved")
            worker.barrier()
        worker.load("saved")
        return model[0].bias.tolist()


def test_an_earlier_checkpoint_of_the_same_step_does_not_stand_for_changed_weights(lab):
    assert run_job(lab, 0, 2, save_in_turn) == [[1, 1, 1]] * 2


def change_on_pservers(mode):
    with shardline.init() as worker:
        model = network()
        model[0].bias.requires_grad_(False)
        optimizer = worker.distribute(model, optim.SGD(0.1), mode=mode)
        for name in ("0.bias", "2.weight"):
            for call in (optimizer.step, optimizer.join, lambda: worker.save("saved")):
                model(X).sum().backward()
                optimizer.step()
                model.get_parameter(name).data.neg_()
                with pytest.raises(ValueError, match=f"parameter {name} was changed in place"):
                    call()
                model.get_parameter(name).data.neg_()


@pytest.mark.parametrize("mode", ["async", "sync"])
def test_a_change_that_pservers_would_undo_is_refused(lab, mode):
    run_job(lab, 1, 1, change_on_pservers, mode)


def change_one_replica():
    with shardline.init() as worker:
        optimizer = worker.distribute(model := network(), optim.SGD(0.1))
        train_with_change(model, optimizer.step, clamp if worker.rank == 1 else id)
        with pytest.raises(
            ValueError, match="parameters of trainer 1 differ from those of trainer 0"
        ):
            optimizer.join()


def test_replicas_that_the_program_has_made_differ_are_named(lab):
    run_job(lab, 0, 2, change_one_replica)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.append(nn.Linear(1, 1)), "3.weight is new since"),
        (lambda model: model.pop(2), "2.weight has been removed"),
        (lambda model: model.__setitem__(2, nn.Linear(3, 2)), r"2.weight has become a .*\[2, 3\]"),
    ],
)
def test_a_change_of_the_models_form_is_refused(worker, change, message):
    optimizer = worker.distribute(model := network(), optim.SGD(0.1))
    change(model)
    with pytest.raises(ValueError, match=message):
        optimizer.step()


def skip_after_loading(mode):
    with shardline.init() as worker:
        model = nn.Linear(1, 1)
        model.register_buffer("constant", torch.zeros(1))
        optimizer = worker.distribute(model, optim.SGD(1), mode=mode)
        model.constant.fill_(7)
        for factor in (torch.nan, 1, torch.nan):
            (factor * model.weight).sum().backward()
            assert optimizer.step() == (factor == 1)
        optimizer.join()
        return model.constant.item()


@pytest.mark.parametrize("mode", ["sync", "allreduce"])
def test_a_skipped_step_keeps_a_buffer_that_the_program_set(lab, mode):
    assert run_job(lab, int(mode == "sync"), 2, skip_after_loading, mode) == [7, 7]


class Assorted(nn.Module):
    """Has a tensor of each kind that a checkpoint must keep."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)
        self.second.weight = self.first.weight
        self.temperature = nn.Parameter(torch.rand(()))
        self.frozen = nn.Parameter(torch.ones(2, dtype=torch.bfloat16), requires_grad=False)
        self.norm = nn.BatchNorm1d(3, momentum=None)
        self.register_buffer("order", torch.randperm(9))
        self.register_buffer("keep", torch.rand(9) < 0.5)
        self.register_buffer("mean", torch.rand(3, dtype=torch.float64))
        self.register_buffer("lowest", torch.tensor([torch.inf, -torch.inf]))
        self.register_buffer("average", torch.zeros(3))
        self.register_buffer("grown", torch.empty(0))
        self.register_buffer("scratch", torch.rand(2), persistent=False)

    def forward(self, x):
        self.average = 0.5 * self.average + x.mean(0)
        self.lowest.clamp_(max=x.min())
        self.grown = x[0].clone()
        return self.norm(self.second(self.first(x).tanh()) * self.temperature).pow(3).mean()


def save_or_load_assorted(mode):
    with shardline.init() as worker:
        torch.manual_seed(loads := os.path.exists("saved"))
        optimizer = worker.distribute(model := Assorted(), optim.Adam(0.1), mode=mode)
        if loads:
            worker.load("saved")
        else:
            for _ in range(3):
                model(X).backward()
                optimizer.step()
            model(2 * X)
            worker.save("saved")
        return copy.deepcopy(model.state_dict())


@pytest.mark.parametrize(
    ("first", "then"), [("allreduce", "sync"), ("async", "hybrid"), ("geo", "geo")]
)
def test_a_checkpoint_and_its_export_are_the_state_dict(lab, first, then):
    (saved,) = run_job(lab, 2, 1, save_or_load_assorted, first)
    assert saved["norm.num_batches_tracked"] == 4
    (loaded,) = run_job(lab, 1, 1, save_or_load_assorted, then)
    lab.shardline("export", "saved", "--output", "out.safetensors", "--json").result()
    exported = load_file(lab.folder / "out.safetensors")
    for found in (loaded, exported):
        # In geo the pservers add up changes, which rounds.
        torch.testing.assert_close(dict(found), dict(saved), rtol=0, atol=1e-6 * (first == "geo"))
    assert (
        "NumPy has no type for frozen"
        in lab.shardline("export", "saved", "--output", "npy", "--format", "npy").refusal()
    )


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
def test_sparse_and_complex_buffers_come_back_and_another_model_gets_nothing(
    worker, tmp_path, layout
):
    model = nn.Linear(1, 1)
    model.register_buffer("edges", torch.eye(3).to_sparse(layout=layout))
    model.register_buffer("phase", torch.tensor([1 + 2j]))
    worker.distribute(model, optim.SGD(1))
    worker.save(tmp_path)
    model.edges, model.phase = torch.eye(3).flip(0).to_sparse(layout=layout), -model.phase
    worker.load(tmp_path)
    assert torch.equal(model.edges.to_dense(), torch.eye(3))
    assert model.phase.item() == 1 + 2j

    model.weight.data.fill_(5)
    model.register_buffer("count", torch.tensor(1))
    with pytest.raises(ValueError, match="nothing was loaded, as count was not saved"):
        worker.load(tmp_path)
    assert model.weight.item() == 5
