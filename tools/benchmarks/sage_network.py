"""Shardline's GraphSAGE in PyTorch, for any library that can sample and take a sparse mean."""

import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from generated_graph import CLASSES, FEATURES
from processes import reply
from torch import Tensor, nn

FANOUTS, BATCH, HIDDEN, LR = [25, 10], 1024, 128, 0.01
TRIAL_BATCHES = 30


class Batch(NamedTuple):
    features: Tensor
    # For each layer, what gives the mean over the neighbours of its targets, which come first.
    means: list[Callable[[Tensor], Tensor]]
    labels: Tensor


class Layer(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.own, self.neighbors = nn.Linear(inputs, HIDDEN), nn.Linear(inputs, HIDDEN)

    def forward(self, x: Tensor, means: Tensor) -> Tensor:
        parts = [self.own(x[: len(means)]), self.neighbors(means)]
        return nn.functional.normalize(torch.cat(parts, 1).relu_(), eps=1e-6)


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList([Layer(FEATURES), Layer(2 * HIDDEN)])
        self.head = nn.Linear(2 * HIDDEN, CLASSES)
        for weight in self.parameters():
            (nn.init.xavier_uniform_ if weight.dim() == 2 else nn.init.zeros_)(weight)

    def forward(self, batch: Batch) -> Any:
        x = batch.features
        for mean, layer in zip(batch.means, self.layers, strict=True):
            x = layer(x, mean(x))
        return self.head(x)


def train(batches: Iterable[Batch]) -> tuple[Network, float]:
    """Also returns the seconds that it took."""
    network = Network()
    # Older releases have no fused optimizer for CPUs.
    optimizer = torch.optim.Adam(network.parameters(), LR, fused=torch.__version__ >= "2.4")
    began = time.perf_counter()
    for batch in batches:
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(network(batch), batch.labels))
        optimizer.step()
    return network, time.perf_counter() - began


def serve(load: Callable[[dict[str, Tensor], Tensor, int], Iterable[Batch]]) -> None:
    """Answers "trial WORKERS" with its seconds, and "epoch WORKERS" also with the accuracy."""
    graph = torch.load(sys.argv[1])
    torch.manual_seed(0)
    for kind, workers in map(str.split, sys.stdin):
        nodes = graph["train"][: TRIAL_BATCHES * BATCH] if kind == "trial" else graph["train"]
        batches = iter(load(graph, nodes, int(workers)))
        if kind == "trial":
            # The workers' start would count for too much.
            train([next(batches)])
            reply(train(batches)[1])
            continue
        network, seconds = train(batches)
        with torch.no_grad():
            right = [network(b).argmax(1) == b.labels for b in load(graph, graph["test"], 0)]
        reply(seconds, float(torch.cat(right).float().mean()))
