"""Sums that overlap the backward pass, and synchronised batch norm, against plain PyTorch."""

import copy
import os

import pytest
import torch
from torch import nn

import shardline
from shardline import optim
from tests.python.jobs import run_job, start_job, start_script

STEPS = 40


def network(norm=nn.Identity):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(3, 4), norm(4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1)
    )


def batch(rank, step):
    return torch.randn(3 + rank, 3, generator=torch.Generator().manual_seed(100 * rank + step))


def run_passes(model, rank, step):
    """Mostly as in the step before, but each trainer has its surprises. Returns the weight."""
    surprise = step if rank == step // 5 % 2 else None
    if surprise == 5:
        model(batch(rank, 99)).sum().backward()
        model.zero_grad()
    if surprise == 10:
        return 0
    (model[:4] if surprise == 15 else model)(batch(rank, step)).square().mean().backward()
    if surprise == 20:
        model(batch(rank, 98)).mean().backward()
    if surprise == 25:
        model[5].weight.grad.data.neg_()
    if surprise == 30:
        model[5].bias.grad = None
    return 3 if surprise == 35 else 1 + rank


def train_with_surprises(shared):
    os.environ["SHARDLINE_SHARED_MEMORY"] = str(int(shared))
    with shardline.init() as worker:
        optimizer = worker.distribute(model := network(), optim.SGD(0.1), bucket_mb=0)
        for step in range(STEPS):
            optimizer.step(run_passes(model, worker.rank, step))
        optimizer.join()
        return model.state_dict()


@pytest.mark.parametrize("shared", [False, True])
def test_whatever_happens_between_backward_and_step_counts(lab, shared):
    twin = network()
    for step in range(STEPS):
        copies = [copy.deepcopy(twin) for _ in range(2)]
        weights = [run_passes(own, rank, step) for rank, own in enumerate(copies)]
        for own, weight in zip(copies, weights, strict=True):
            for parameter, copied in zip(twin.parameters(), own.parameters(), strict=True):
                if copied.grad is not None:
                    parameter.data -= 0.1 * weight / sum(weights) * copied.grad
    first, second = run_job(lab, 0, 2, train_with_surprises, shared)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, twin.state_dict(), rtol=0, atol=2e-6)


def gather_many_rows(shared):
    os.environ["SHARDLINE_SHARED_MEMORY"] = str(int(shared))
    with shardline.init() as worker:
        rows = shardline.nn.Embedding("rows", 64, init_range=0)
        optimizer = worker.distribute(rows, optim.SGD(3))
        ids = torch.arange(5000)
        rows(ids[: [5000, 1, 2000][worker.rank]]).sum().backward()
        optimizer.step()
        return rows(ids).detach()


@pytest.mark.parametrize("shared", [False, True])
def test_rows_that_take_several_rounds_to_gather_reach_every_trainer(lab, shared):
    counts = sum((torch.arange(5000) < count).float() for count in (5000, 1, 2000))
    for rows in run_job(lab, 0, 3, gather_many_rows, shared):
        torch.testing.assert_close(rows, -counts[:, None].expand(-1, 64))


def train_with_norm(mode):
    with shardline.init() as worker:
        model = network(shardline.nn.SyncBatchNorm)
        optimizer = worker.distribute(model, optim.SGD(0.1), mode=mode)
        for step in range(5 - 2 * worker.rank):
            model(batch(worker.rank, step)).square().mean().backward()
            optimizer.step()
        optimizer.join()
        trained = copy.deepcopy(model.state_dict())
        for weight in (2, 0):
            model(batch(worker.rank, 0)).sum().backward()
            with pytest.raises(ValueError, match="cannot give step different weights"):
                optimizer.step(weight if worker.rank else 1)
        model[1] = shardline.nn.SyncBatchNorm(4)
        with pytest.raises(ValueError, match="is not synchronised"):
            optimizer.step()
        return trained


@pytest.mark.parametrize("mode", ["sync", "allreduce", "hybrid"])
def test_synchronised_batch_norm_equals_pytorchs_on_the_joined_batch(lab, mode):
    twin = network(nn.BatchNorm1d)
    sgd = torch.optim.SGD(twin.parameters(), 0.1)
    for step in range(5):
        batches = [batch(rank, step) for rank in range(2 if step < 3 else 1)]
        outputs = twin(torch.cat(batches)).split([len(each) for each in batches])
        sgd.zero_grad()
        (sum(each.square().mean() for each in outputs) / len(outputs)).backward()
        sgd.step()
    trained = run_job(lab, int(mode != "allreduce"), 2, train_with_norm, mode)
    torch.testing.assert_close(trained[0], twin.state_dict(), rtol=0, atol=1e-5)


def normalize_sparse():
    with shardline.init() as worker:
        worker.distribute(
            norm := shardline.sparse.SyncBatchNorm(1, affine=False, eps=0), optim.SGD()
        )
        sites = torch.zeros(1, 4, dtype=torch.int32)
        return norm(
            shardline.sparse.SparseTensor(torch.tensor([[10.0 * worker.rank]]), sites)
        ).features.item()


def test_sparse_batch_norm_is_synchronised_too(lab):
    assert run_job(lab, 0, 2, normalize_sparse) == [-1, 1]


@pytest.mark.punctual
@pytest.mark.parametrize("shared", [0, 1])
@pytest.mark.parametrize(
    ("instead", "message"),
    [
        ("worker.close()", "trainer 1 has left the job in the middle of training"),
        ("worker.barrier()", "trainer 0 came for a step while others wait for a barrier"),
        ("time.sleep(60)", "waited 8s for trainer 1 to come for a step"),
    ],
)
def test_a_trainer_that_does_not_come_for_a_step_is_named(lab, shared, instead, message):
    _, roles = start_job(lab, 0, 2, SHARDLINE_SHARED_MEMORY=shared, SHARDLINE_PROGRESS_TIMEOUT=8)
    script = f"""
        import torch
        worker = shardline.init()
        optimizer = worker.distribute(torch.nn.Linear(1, 1), shardline.optim.SGD())
        optimizer.step()
        {instead} if worker.rank else optimizer.step()
    """
    first, _ = (start_script(lab, script, role) for role in roles)
    assert first.wait() == 1
    assert message in first.log
