"""A training step of each model but MinkUNet, in one process.

Ours includes loading its batch on the host. A peer's data is on the device already.
"""

from functools import partial
from pathlib import Path

import click_model
import torch
from timing import DEVICE
from torch import nn

import shardline
from gpu_check.lab import Case, Figures, Lab
from gpu_check.speed import inputs
from gpu_check.speed.race import ON_GPU, Side, Work, measure_training, race

# The ratios that are aimed at.
GOALS = {"graphsage": 2.0, "bmn": 2.0, "psenet": 1.0}


def graphsage_step(_: Lab) -> Figures:
    import sage_network
    from sage_pyg import batch_of
    from training_step import stepper

    graph, batch = inputs.graph(), sage_network.BATCH if ON_GPU else 64
    features = graph.features()
    graph.save_as_reddit(Path.cwd(), features)
    flags = ["--data", Path.cwd(), f"--batch_size={batch}", "--normalize=false"]

    def pyg() -> Work:
        adjacency, x, y = inputs.adjacency(), torch.tensor(features), torch.tensor(graph.labels)
        network = sage_network.Network()

        def loss() -> torch.Tensor:
            seeds = torch.randperm(len(y), device=DEVICE)[:batch]
            sample = inputs.sample_in_pytorch(*adjacency, seeds, sage_network.FANOUTS)
            sample.x, sample.y, sample.batch_size = x[sample.nodes], y[seeds], batch
            return nn.functional.cross_entropy(network(batch_of(sample)), sample.y)

        optimizer = torch.optim.Adam(network.parameters(), sage_network.LR, fused=True)
        return stepper(optimizer, loss)

    yield {"nodes": len(graph.labels), "batch": batch, "goal": GOALS["graphsage"]}
    yield from race(measure_training("graphsage", *flags)[0], {"pyg": pyg}, None)


def in_both_layouts(model: str, size: int, *flags: str) -> Figures:
    import training_step

    batch, make = training_step.BATCH, training_step.PEERS[model]
    peers: dict[str, Side] = {
        "pytorch": partial(make, torch.contiguous_format, size),
        "pytorch channels_last": partial(make, torch.channels_last, size),
    }
    yield {"size": size, "batch": batch, "goal": GOALS[model]}
    ours, _ = measure_training(model, *flags, "--data=demo", f"--batch_size={batch}")
    yield from race(ours, peers, None)


def bmn_step(_: Lab) -> Figures:
    steps = 100 if ON_GPU else 16
    flags = f"--tscale={steps}", f"--dscale={steps}"
    return in_both_layouts("bmn", steps, *flags)


def psenet_step(_: Lab) -> Figures:
    side = 640 if ON_GPU else 64
    flags = f"--train_size={side}", "--augment=true"
    return in_both_layouts("psenet", side, *flags)


def click_model_step(_: Lab) -> Figures:
    """Here both sides have their batch on the device."""
    rows, batch = 100_000, 2048
    counts, clicks = torch.rand(batch, click_model.COUNTS), torch.rand(batch).round()
    ids = torch.randint(rows, (batch, click_model.CATEGORIES))

    def pytorch() -> Work:
        model = click_model.ClickModel(nn.Embedding(rows, click_model.DIM, sparse=True))
        dense = torch.optim.Adam(model.layers.parameters(), fused=True)
        sparse: torch.optim.Optimizer = torch.optim.SparseAdam(model.embedding.parameters())

        def step() -> None:
            model.zero_grad()
            model(counts, ids, clicks).backward()
            dense.step()
            sparse.step()

        return step

    with shardline.init() as worker:
        ours = click_model.ClickModel(shardline.nn.Embedding("category", click_model.DIM))
        optimizer = worker.distribute(ours.to(DEVICE), shardline.optim.Adam())

        def step() -> None:
            ours(counts, ids, clicks).backward()
            optimizer.step()

        yield {"rows": rows, "batch": batch}
        yield from race(step, {"pytorch": pytorch}, None)


CASES: dict[str, Case] = {
    each.__name__: each for each in (click_model_step, graphsage_step, bmn_step, psenet_step)
}
