"""`tools/compare allreduce`: a step of two ranks, against DistributedDataParallel over Gloo.

    allreduce.py
    allreduce.py MODEL STORE        a rank

Each rank has half of the cores and two copies of one PyTorch network, one for each side, so only
the all-reduce and the optimizer differ. The peer has fused Adam and gradients that are views of
its buckets. Ours runs as it would on one host, and then through Gloo as it would on two.
"""

import copy
import json
import os
import statistics
import sys
from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from processes import TIMEOUT_SECONDS, Process, free_ports, reply, scratch_folder, script
from sizes import sized
from timing import seconds_of
from torch import Tensor, nn

import shardline

RANKS, LR, EPSILON = 2, 1e-4, 1e-4
ROUNDS, STEPS = sized(8, 1), 5
TOLERANCE = 1e-3


def perceptron(width: int, batch: int) -> tuple[nn.Module, Tensor]:
    layers = [each for _ in range(4) for each in (nn.Linear(width, width), nn.Tanh())]
    return nn.Sequential(*layers), torch.empty(batch, width)


def convolutions() -> tuple[nn.Module, Tensor]:
    layers: list[nn.Module] = [nn.Conv2d(3, 64, 3, padding=1)]
    for width in (64, 128, 256):
        layers += [nn.Tanh(), nn.Conv2d(width, width, 3, padding=1), nn.GroupNorm(8, width)]
        layers += [nn.Tanh(), nn.Conv2d(width, 2 * width, 3, stride=2, padding=1)]
    return nn.Sequential(*layers), torch.empty(32, 3, 32, 32)


# A network and room for its input. They are bound by latency, by bandwidth and by arithmetic.
MODELS: dict[str, Callable[[], tuple[nn.Module, Tensor]]] = {
    "small_perceptron": partial(perceptron, 256, 64),
    "large_perceptron": partial(perceptron, 2048, 64),
    "convolutions": convolutions,
}


def step(network: nn.Module, optimizer: Any, batch: Tensor) -> None:
    optimizer.zero_grad()
    (network(batch) - 0.5).square().mean().backward()
    optimizer.step()


def run_rank(model: str, store: str) -> None:
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // RANKS))
    worker = shardline.init()
    timeout = timedelta(seconds=TIMEOUT_SECONDS)
    dist.init_process_group("gloo", f"file://{store}", timeout, RANKS, worker.rank)
    torch.manual_seed(worker.rank)
    ours, batch = MODELS[model]()
    peer = nn.parallel.DistributedDataParallel(copy.deepcopy(ours), gradient_as_bucket_view=True)
    sides = [
        (ours, worker.distribute(ours, shardline.optim.Adam(lr=LR, eps=EPSILON))),
        (peer, torch.optim.Adam(peer.parameters(), LR, eps=EPSILON, fused=True)),
    ]
    first = nn.utils.parameters_to_vector(ours.parameters()).detach()
    seconds: list[list[float]] = [[], []]
    for _ in range(ROUNDS + 1):
        batches = [torch.randn_like(batch) for _ in range(STEPS)]
        for own, side in zip(seconds, sides, strict=True):
            dist.barrier()
            own += [seconds_of(partial(step, *side, each)) for each in batches]
    mine, theirs = (
        nn.utils.parameters_to_vector(n.parameters()).detach() - first for n, _ in sides
    )
    worker.close()
    error = float((mine - theirs).abs().max() / theirs.abs().max())
    reply(len(first), error, *(statistics.median(own[STEPS:]) for own in seconds))


def compare(model: str, shared: bool) -> dict[str, Any]:
    with ExitStack() as stack:
        command = [*script("allreduce"), model, scratch_folder(stack) / "store"]
        job = {"WORLD_SIZE": str(RANKS), "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
        job |= {"MASTER_PORT": free_ports(1)[0], "SHARDLINE_SHARED_MEMORY": str(int(shared))}
        ranks = [Process(stack, command, job | {"RANK": str(rank)}) for rank in range(RANKS)]
        answers = [rank.answer() for rank in ranks]
    weights, error, ours, peer = map(max, *answers)
    if not error <= TOLERANCE:
        sys.exit(f"{model}: the two sides' changes to the weights differ by {error:.3g}")
    result = {"model": model, "shared_memory": shared, "weights": int(weights)}
    result |= {"error": float(f"{error:.2g}")}
    result |= {"ours_ms": round(1000 * ours, 2), "peer_ms": round(1000 * peer, 2)}
    return result | {"ratio": round(peer / ours, 2)}


def main() -> None:
    print("training on two ranks, against DistributedDataParallel (a few minutes)", file=sys.stderr)
    cases = [compare(model, shared) for shared in (True, False) for model in MODELS]
    ratio = min(case["ratio"] for case in cases)
    print(json.dumps({"name": "allreduce", "cases": cases, "ratio": ratio}))


if __name__ == "__main__":
    run_rank(*sys.argv[1:]) if len(sys.argv) > 1 else main()
