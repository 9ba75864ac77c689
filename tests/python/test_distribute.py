"""Models that a job shares, against the same models in plain PyTorch."""

import os

import pytest
import torch
from torch.utils.data import DataLoader

import shardline
from shardline import optim
from tests.python.jobs import run_job

IDS = 30
LOCKSTEP = {"sync": 2, "allreduce": 0, "hybrid": 1}
LOOSE = {"async": 2, "stale": 2, "geo": 2}
# The batches of each trainer.
UNEVEN = [9, 2, 0]


class Toy(torch.nn.Module):
    def __init__(self, embedding):
        super().__init__()
        self.embedding = embedding
        self.linear = torch.nn.Linear(4, 1)
        self.frozen = torch.nn.Parameter(torch.rand(4), requires_grad=False)
        self.register_buffer("constant", torch.rand(4))
        self.register_buffer("mask", torch.tensor(-torch.inf))

    def forward(self, ids):
        # Both lookups get the very same gradient, and one is changed in place.
        rows = self.embedding(ids).add_(self.frozen) + self.embedding(ids.flip(0))
        return (self.linear(rows * self.constant)[:, 0] - ids.remainder(3)).square().mean()


def batch(rank, step):
    return torch.randint(
        IDS, (3 + 2 * rank,), generator=torch.Generator().manual_seed(100 * rank + step)
    )


@torch.no_grad()
def weights_of(model):
    state = {name: value.clone() for name, value in model.state_dict().items()}
    del state["embedding.rows"], state["embedding.stamp"]
    return state | {"embedding.weight": model.embedding(torch.arange(IDS))}


def twin_of(weights):
    twin = Toy(torch.nn.Embedding(IDS, 4))
    twin.load_state_dict(weights)
    return twin


def start(worker, mode, rule=None, **options):
    torch.manual_seed(worker.rank)
    model = Toy(shardline.nn.Embedding("rows", 4, init_range=0.5))
    return model, worker.distribute(model, rule or optim.SGD(0.05), mode=mode, **options)


def train_unevenly(mode):
    with shardline.init() as worker:
        model, optimizer = start(worker, mode, staleness=2, geo_steps=4)
        first = weights_of(model)
        worker.barrier()
        for _ in range(2):
            for step in range(UNEVEN[worker.rank]):
                ids = batch(worker.rank, step)
                loss = model(ids)
                model.embedding.prefetch(batch(worker.rank, step + 1))
                loss.backward()
                assert optimizer.step(weight=len(ids))
            optimizer.join()
        return first, weights_of(model), worker.step


def check_alike(results):
    first, last, _ = results[0]
    for own_first, own_last, step in results:
        torch.testing.assert_close((own_first, own_last), (first, last), rtol=0, atol=0)
        assert step == 2 * max(UNEVEN)
    for name in ("frozen", "constant"):
        assert torch.equal(first[name], last[name])
    return first, last


@pytest.mark.parametrize("mode", LOCKSTEP)
def test_lockstep_with_uneven_batches_equals_one_large_batch(lab, mode):
    first, last = check_alike(run_job(lab, LOCKSTEP[mode], 3, train_unevenly, mode))
    twin = twin_of(first)
    sgd = torch.optim.SGD(twin.parameters(), 0.05)
    for step in [*range(max(UNEVEN))] * 2:
        batches = [batch(rank, step) for rank, count in enumerate(UNEVEN) if step < count]
        sgd.zero_grad()
        (sum(len(ids) * twin(ids) for ids in batches) / sum(map(len, batches))).backward()
        sgd.step()
    torch.testing.assert_close(last, dict(twin.state_dict()), rtol=0, atol=1e-6)


@pytest.mark.parametrize("mode", LOOSE)
def test_the_other_modes_learn_from_uneven_batches_and_end_alike(lab, mode):
    first, last = check_alike(run_job(lab, LOOSE[mode], 3, train_unevenly, mode))
    ids = torch.arange(IDS)
    assert twin_of(last)(ids) < 0.8 * twin_of(first)(ids)


def train_alone_with_pauses(mode):
    with shardline.init() as worker:
        model, optimizer = start(worker, mode, geo_steps=4)
        first = weights_of(model)
        for step in range(11):
            model(batch(0, step)).backward()
            if step == 2:
                worker.barrier()
            optimizer.step()
            if step % 5 == 0:
                worker.save("saved")
        return first, weights_of(model)


@pytest.mark.parametrize("mode", LOOSE)
def test_one_trainer_in_the_other_modes_equals_pytorch_and_loses_nothing_to_a_save(lab, mode):
    ((first, last),) = run_job(lab, 2, 1, train_alone_with_pauses, mode)
    twin = twin_of(first)
    sgd = torch.optim.SGD(twin.parameters(), 0.05)
    for step in range(11):
        sgd.zero_grad()
        twin(batch(0, step)).backward()
        sgd.step()
    torch.testing.assert_close(last, dict(twin.state_dict()), rtol=0, atol=1e-6)


def train_to(mode, end, folder):
    with shardline.init() as worker:
        model, optimizer = start(worker, mode, optim.Adam(0.05))
        if os.path.exists(folder):
            worker.load(folder)
        loaded = weights_of(model)
        worker.barrier()
        for step in range(worker.step, end):
            model(batch(worker.rank, step)).backward()
            optimizer.step()
        optimizer.join()
        worker.save(folder)
        return loaded, weights_of(model), worker.step


@pytest.mark.parametrize("mode", LOCKSTEP | LOOSE)
def test_a_job_goes_on_from_its_checkpoint(lab, mode):
    servers = (LOCKSTEP | LOOSE)[mode]
    _, saved, _ = run_job(lab, servers, 2, train_to, mode, 3, "parts")[0]
    loaded, last, step = run_job(lab, servers and 3, 2, train_to, mode, 6, "parts")[1]
    torch.testing.assert_close(loaded, saved, rtol=0, atol=0)
    assert step == 6
    if mode in LOCKSTEP:
        _, whole, _ = run_job(lab, servers, 2, train_to, mode, 6, "whole")[0]
        torch.testing.assert_close(last, whole, rtol=0, atol=0)


def normalize_and_skip():
    with shardline.init() as worker:
        norm = torch.nn.BatchNorm1d(1, momentum=1)
        optimizer = worker.distribute(norm, optim.SGD(1), mode="sync")
        norm(torch.tensor([[0.0], [2]]) + 10 * worker.rank).sum().backward()
        optimizer.step()
        (norm(torch.rand(2, 1)).sum() * [1, torch.nan][worker.rank]).backward()
        return optimizer.step(), norm.running_mean.item(), norm.bias.item()


def test_statistics_are_averaged_and_one_bad_gradient_has_all_skip(lab):
    assert run_job(lab, 1, 2, normalize_and_skip) == [(False, 6, -2)] * 2


def disagree():
    with shardline.init() as worker, pytest.raises(ValueError, match=r"lr: 1 .*trainer 1 .*lr: 2 "):
        worker.distribute(torch.nn.Linear(1, 1), optim.SGD(1 + worker.rank))


def test_trainers_that_disagree_are_told_how(lab):
    run_job(lab, 0, 2, disagree)


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, step):
        return batch(0, step)


def beside_a_group(port):
    rank = int(os.environ.get("RANK") or os.environ["PADDLE_TRAINER_ID"])
    address = f"tcp://127.0.0.1:{os.environ.get('MASTER_PORT', port)}"
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", address, rank=rank, world_size=2)
    with shardline.init() as worker:
        model, optimizer = start(worker, "allreduce" if "RANK" in os.environ else "hybrid")
        total = torch.zeros(())
        for ids in DataLoader(Batches(), None, num_workers=2, multiprocessing_context="fork"):
            model(ids + rank).backward()
            total += rank + 1
            torch.distributed.all_reduce(total)
            optimizer.step()
        result = total.item(), worker.step, model.linear.weight.tolist()
    torch.distributed.destroy_process_group()
    return result


@pytest.mark.parametrize("servers", [0, 1])
def test_it_works_beside_loader_processes_and_the_programs_own_group(lab, servers):
    first, second = run_job(lab, servers, 2, beside_a_group, lab.reserve_port())
    assert first == second
    assert first[:2] == (3 * (1 + 2 + 4 + 8), 4)


def prefetch_before_a_step(mode):
    with shardline.init() as worker:
        rows = shardline.nn.Embedding("rows", 1, init_range=0)
        optimizer = worker.distribute(rows, optim.SGD(1), mode=mode)
        ids = torch.tensor([5])
        rows(ids).sum().backward()
        rows.prefetch(ids)
        optimizer.step()
        return rows(ids).item(), rows(ids).item()


@pytest.mark.parametrize(("mode", "prefetched"), [("async", 0), ("sync", -1), ("geo", -1)])
def test_prefetched_rows_lack_the_step_between_only_where_the_mode_allows(lab, mode, prefetched):
    assert run_job(lab, 1, 1, prefetch_before_a_step, mode) == [(prefetched, -1)]


def test_gradients_that_share_memory_or_that_the_caller_keeps_are_not_overwritten(worker):
    model = torch.nn.ParameterList(torch.zeros(2) for _ in range(4))
    optimizer = worker.distribute(model, optim.SGD(1), clip_norm=1)
    model[0].grad = model[1].grad = torch.ones(2)
    model[2].grad = kept = torch.ones(2)
    model[3].grad = torch.ones(2)
    optimizer.step()
    assert kept.tolist() == [1, 1]
    assert torch.cat([*model]).tolist() == pytest.approx([-(8**-0.5)] * 8, rel=1e-5)
