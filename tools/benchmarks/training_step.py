"""`tools/compare bmn` and `psenet`: a training step, against the tests' PyTorch twin.

    training_step.py MODEL PROGRAM

Our side is `shardline train` on generated data, so its time includes loading, augmentation and the
loop. PyTorch's batch is random and already in memory, and it gets the fastest of its
memory layouts, eager or with `torch.compile`.
"""

import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import torch
from our_training import Training
from sizes import sized
from timing import DEVICE, seconds_of
from torch import Tensor, nn

from tests.reference import bmn_twin, psenet_twin

BATCH = 4
ROUNDS, WARM_UP, STEPS = sized((3, 1, 2), (1, 1, 1)) if DEVICE == "cpu" else (3, 4, 8)
FLAGS = {"bmn": [], "psenet": ["--train_size=640", "--augment=true"]}

Step: TypeAlias = Callable[[], None]


def stepper(optimizer: torch.optim.Optimizer, loss: Callable[[], Tensor]) -> Step:
    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(loss())
        optimizer.step()

    return step


def arrange(network: nn.Module, layout: torch.memory_format) -> None:
    for weight in network.parameters():
        if weight.dim() == 4:
            weight.data = weight.data.to(memory_format=layout)


def bmn_step(layout: torch.memory_format, steps: int = 100, compiled: bool = False) -> Step:
    network = bmn_twin.Bmn(steps, steps).to(DEVICE)
    arrange(network, layout)
    if compiled:
        network.compile()
    features, draws = torch.randn(BATCH, 400, steps), torch.rand(2, steps, steps)
    targets = [torch.stack([each] * BATCH) for each in bmn_twin.labels([(0.2, 0.7)], steps, steps)]
    optimizer = torch.optim.Adam(network.parameters(), 1e-3, weight_decay=1e-4, fused=True)
    return stepper(optimizer, lambda: bmn_twin.losses(network(features), targets, draws)["total"])


def psenet_step(layout: torch.memory_format, side: int = 640, compiled: bool = False) -> Step:
    network = psenet_twin.PseNet()
    arrange(network, layout)
    if compiled:
        network.compile()
    images = torch.randn(BATCH, 3, side, side).to(memory_format=layout)
    targets, mask = torch.zeros(BATCH, 7, side, side), torch.ones(BATCH, side, side)
    targets[..., side // 6 : side // 3, side // 6 : -side // 5] = 1
    optimizer = torch.optim.SGD(network.parameters(), 2e-3, 0.99, weight_decay=5e-4, fused=True)
    return stepper(optimizer, lambda: psenet_twin.losses(network(images), targets, mask)["total"])


PEERS: dict[str, Callable[..., Step]] = {"bmn": bmn_step, "psenet": psenet_step}


def our_seconds(program: str, model: str) -> list[float]:
    flags = ["--data=demo", f"--batch_size={BATCH}", f"--steps={WARM_UP + STEPS}", *FLAGS[model]]
    with tempfile.TemporaryDirectory() as folder:
        return Training(program, Path(folder), model, *flags, f"--device={DEVICE}").seconds[
            WARM_UP:
        ]


def best_seconds(step: Step) -> float:
    return round(min(seconds_of(step) for _ in range(WARM_UP + 2)), 3)


def main() -> None:
    model, program = sys.argv[1:]
    threads = torch.get_num_threads()
    print(f"training {model} on {threads} threads, against PyTorch (some minutes)", file=sys.stderr)
    torch.manual_seed(0)
    torch.set_default_device(DEVICE)
    make = PEERS[model]
    layouts = (torch.contiguous_format, torch.channels_last)
    peers = {f"{layout}, eager": make(layout) for layout in layouts}
    trials = {name: best_seconds(step) for name, step in peers.items()}
    layout = layouts[list(trials.values()).index(min(trials.values()))]
    peers[f"{layout}, compiled"] = compiled = make(layout, compiled=True)
    trials[f"{layout}, compiled"] = best_seconds(compiled)
    peer = peers[min(trials, key=trials.__getitem__)]
    ours: list[float] = []
    theirs: list[float] = []
    for _ in range(ROUNDS):
        ours += our_seconds(program, model)
        theirs += [seconds_of(peer) for _ in range(STEPS)]
    our_median, their_median = statistics.median(ours), statistics.median(theirs)
    result = {"name": model, "device": DEVICE, "threads": threads, "batch": BATCH}
    result |= {"peer_trials_s": trials}
    result |= {"ours_s": round(our_median, 3), "peer_s": round(their_median, 3)}
    print(json.dumps(result | {"ratio": round(their_median / our_median, 2)}))


if __name__ == "__main__":
    main()
