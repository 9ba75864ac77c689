"""PyTorch's habits on several trainers, against plain PyTorch on their joined batches."""

import contextlib
import copy
import os

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import shardline
from shardline import optim
from tests.python.jobs import run_job

IDS = torch.arange(12)
SERVERS = {"async": 2, "stale": 1, "sync": 2, "geo": 1, "allreduce": 0, "hybrid": 2}
# The steps of each trainer.
UNEVEN = [3, 6]


class Network(nn.Module):
    def __init__(self, embedding):
        super().__init__()
        self.embedding = embedding
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Flatten(), nn.Tanh(), nn.Linear(3, 1))
        self.layers.to(memory_format=torch.channels_last)

    def forward(self, ids):
        return (self.layers(self.embedding(ids).view(-1, 2, 2, 2))[:, 0] - ids % 3).square().mean()


def ours():
    return Network(shardline.nn.Embedding("e", 8, init_range=1))


def twin_with(rows):
    return Network(nn.Embedding.from_pretrained(rows.clone(), freeze=False))


def batch(rank, step):
    return torch.randint(len(IDS), (4,), generator=torch.Generator().manual_seed(99 * rank + step))


@torch.no_grad()
def weights_of(model):
    return [model.embedding(IDS), *(each.clone() for each in model.layers.parameters())]


def halving(optimizer):
    return torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)


def train_by_schedule(mode):
    with shardline.init() as worker:
        optimizer = worker.distribute(
            model := ours(), optim.Adagrad(0.1, eps=0.1), mode=mode, geo_steps=4
        )
        first, scheduler = weights_of(model), halving(optimizer)
        for step in range(UNEVEN[worker.rank] if worker.trainers > 1 else 6):
            ids, shift = batch(worker.rank, step), torch.zeros((), requires_grad=True)
            torch.utils.checkpoint.checkpoint(
                lambda i, s: model(i) + s, ids, shift, use_reentrant=True
            ).backward()
            optimizer.step()
            scheduler.step()
        optimizer.join()
        return first, weights_of(model)


@pytest.mark.parametrize("mode", SERVERS)
def test_a_scheduler_reaches_every_mode_and_trainers_without_data_follow_the_others(lab, mode):
    counts = UNEVEN if mode in ("sync", "allreduce", "hybrid") else [6]
    results = run_job(lab, SERVERS[mode], len(counts), train_by_schedule, mode)
    twin = twin_with(results[0][0][0])
    scheduler = halving(optimizer := torch.optim.Adagrad(twin.parameters(), 0.1, eps=0.1))
    for step in range(6):
        optimizer.zero_grad()
        twin(torch.cat([batch(r, step) for r, n in enumerate(counts) if step < n])).backward()
        optimizer.step()
        scheduler.step()
    for _, last in results:
        torch.testing.assert_close(last, weights_of(twin), rtol=0, atol=1e-5)


def optimizers_for(twin):
    return torch.optim.AdamW(twin.layers.parameters(), 0.05, eps=0.01), torch.optim.SGD(
        twin.embedding.parameters(), 0.3
    )


def train_as_usual(model, forward, optimizers, batches, no_sync=contextlib.nullcontext):
    """Accumulates, scales, clips, schedules and keeps an average. The second step overflows."""
    schedulers, scaler = list(map(halving, optimizers)), torch.amp.GradScaler("cpu")
    average, norms = copy.deepcopy(model), []
    for step, (first, second, poison) in enumerate(batches):
        model.zero_grad()
        with no_sync() if step % 2 else contextlib.nullcontext():
            scaler.scale(forward(first)).backward()
        scaler.scale(forward(second) * (1e38 if poison else 1)).backward()
        for optimizer in optimizers:
            scaler.unscale_(optimizer)
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.5).nan_to_num(-1, -1).item())
        for optimizer, scheduler in zip(optimizers, schedulers, strict=True):
            scaler.step(optimizer)
            scheduler.step()
        scaler.update()
        for own, live in zip(average.parameters(), model.parameters(), strict=True):
            own.data.lerp_(live.data, 0.5)
    return norms, average


def batches_of(ranks_by_step):
    for step, ranks in enumerate(ranks_by_step):
        halves = (torch.cat([batch(rank, 2 * step + i) for rank in ranks]) for i in (0, 1))
        yield *halves, step == 1 and 0 in ranks


def by_pytorch(rows, counts):
    twin = twin_with(rows)
    ranks = [[rank for rank, n in enumerate(counts) if step < n] for step in range(max(counts))]
    norms, average = train_as_usual(twin, twin, optimizers_for(twin), batches_of(ranks))
    return norms, weights_of(twin), weights_of(average)


def train_with_own_optimizer(shared):
    os.environ["SHARDLINE_SHARED_MEMORY"] = str(int(shared))
    with shardline.init() as worker:
        model = ours()
        optimizer = worker.distribute(
            model, optimizers_for(model)[0], embedding_optimizer=optim.SGD(0.3), bucket_mb=0
        )
        first, own = weights_of(model), batches_of([[worker.rank]] * UNEVEN[worker.rank])
        norms, average = train_as_usual(model, model, [optimizer], own, optimizer.no_sync)
        optimizer.join()
        return first[0], (norms, weights_of(model), weights_of(average))


@pytest.mark.parametrize(("servers", "shared"), [(0, True), (0, False), (2, True)])
def test_an_optimizer_of_pytorchs_sees_the_mean_gradient_as_under_ddp(lab, servers, shared):
    (rows, early), (_, late) = run_job(lab, servers, 2, train_with_own_optimizer, shared)
    torch.testing.assert_close(early[1], late[1], rtol=0, atol=0)
    torch.testing.assert_close(late, by_pytorch(rows, UNEVEN), rtol=0, atol=1e-5)


def join_group(worker, port):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    address = f"tcp://127.0.0.1:{port}"
    torch.distributed.init_process_group("gloo", address, rank=worker.rank, world_size=2)


def train_beside_ddp(port):
    with shardline.init() as worker:
        join_group(worker, port)
        parallel = DistributedDataParallel(model := ours())
        optimizers = optimizers_for(model)[0], worker.distribute_embeddings(model, optim.SGD(0.3))
        first, own = weights_of(model), batches_of([[worker.rank]] * 5)
        norms, average = train_as_usual(model, parallel, optimizers, own, parallel.no_sync)
        outcome = norms, weights_of(model), weights_of(average)
        worker.save("saved")
        nn.init.zeros_(model.layers[0].weight)
        worker.load("saved")
        torch.testing.assert_close(weights_of(model), outcome[1], rtol=0, atol=0)
        return first[0], outcome


@pytest.mark.parametrize("servers", [0, 2])
def test_embeddings_beside_ddp_are_clipped_by_one_norm_on_all_trainers(lab, servers):
    (rows, first), (_, second) = run_job(lab, servers, 2, train_beside_ddp, lab.reserve_port())
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, by_pytorch(rows, [5, 5]), rtol=0, atol=1e-5)


def weigh_and_look():
    with shardline.init() as worker:
        model = ours()
        model.register_buffer("seen", torch.zeros(()))
        optimizer = worker.distribute(model, torch.optim.SGD(model.parameters(), 0.1))
        first = weights_of(model)
        model(batch(worker.rank, 0)).backward()
        if worker.rank == 0:
            assert model.embedding.rows.grad.norm() > 0
        with pytest.raises(ValueError, match=r"different weights.*no_sync"):
            optimizer.step(1 + worker.rank)
        optimizer.zero_grad()
        with optimizer.no_sync():
            model(batch(worker.rank, 1)).backward()
        model.seen += 3 * worker.rank
        optimizer.step(1 + worker.rank)
        return first[0], weights_of(model), model.seen.item()


def test_one_trainer_may_look_at_gradients_and_weights_count_without_an_early_mean(lab):
    results = run_job(lab, 1, 2, weigh_and_look)
    twin = twin_with(results[0][0])
    twin(torch.cat([batch(0, 1), batch(1, 1), batch(1, 1)])).backward()
    torch.optim.SGD(twin.parameters(), 0.1).step()
    for _, weights, seen in results:
        torch.testing.assert_close((weights, seen), (weights_of(twin), 2.0))


def ask_too_much(embeddings_only):
    with shardline.init() as worker:
        model = ours()
        with pytest.raises(ValueError, match=r"in async mode .*; use the mode hybrid"):
            worker.distribute(model, torch.optim.SGD(model.parameters()), mode="async")
        distribute = worker.distribute_embeddings if embeddings_only else worker.distribute
        optimizer, other = distribute(model, optim.SGD(0.1), mode="async"), copy.deepcopy(model)
        other(IDS)
        model(IDS).backward()
        refusal = pytest.raises(ValueError, match="use the mode hybrid")
        with refusal if embeddings_only else contextlib.nullcontext():
            nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        with pytest.raises(ValueError, match=r"lost track of its rows.*allreduce or hybrid"):
            other(IDS)


@pytest.mark.parametrize("embeddings_only", [False, True])
def test_a_mode_that_cannot_do_it_names_one_that_can(lab, embeddings_only):
    run_job(lab, 1, 2, ask_too_much, embeddings_only)


def add_up():
    with shardline.init() as worker:
        rank = worker.rank
        with pytest.raises(ValueError, match=r"shape \(0,\), but trainer 1 one of \(1,\)"):
            worker.all_reduce(np.zeros(rank))
        with pytest.raises(TypeError, match="got str"):
            worker.all_reduce("1")
        tensor = torch.tensor([rank + 0.5], requires_grad=True).bfloat16()
        values = 2**53 + rank, [0, 0.25][rank], [rank, 1], np.eye(2) * rank, tensor
        return [worker.all_reduce(each) for each in values]


@pytest.mark.parametrize("servers", [0, 1])
def test_a_metric_is_summed_in_one_call(lab, servers):
    for *numbers, array, tensor in run_job(lab, servers, 2, add_up):
        assert numbers == [2**54 + 1, 0.25, [1, 2]]
        assert (array == np.eye(2)).all()
        torch.testing.assert_close(tensor, torch.tensor([2.0]).bfloat16())
