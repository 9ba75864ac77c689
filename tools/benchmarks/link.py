"""`tools/compare link`: a training step whose rows cross a slow link.

    link.py PROGRAMS            in a network namespace of its own
    link.py --trainer WIRE      a trainer, which answers "PREFETCH STEPS" with a step's seconds

A step looks up generated ids in async mode, waits as it would for a GPU, and pushes the gradients.
"""

import json
import socket
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import slow_link
from processes import Process, reply, script
from sizes import sized

DELAY, BITS_PER_SECOND = 0.001, 1e9
ROWS, DIM, BATCH = 100_000, 64, 4096
COMPUTE_SECONDS = 0.01
ROUNDS, STEPS_PER_ROUND = sized(5, 1), 40


def train(wire: Any) -> None:
    import torch

    import shardline

    torch.set_num_threads(1)
    model = shardline.nn.Embedding("rows", DIM)
    optimizer = shardline.init().distribute(model, shardline.optim.Adam(), mode="async", wire=wire)
    batches = [torch.randperm(ROWS)[:BATCH] for _ in range(STEPS_PER_ROUND)]
    for line in sys.stdin:
        prefetch, steps = map(int, line.split())
        began = time.perf_counter()
        for step in range(steps):
            rows = model(batches[step])
            if prefetch and step + 1 < steps:
                model.prefetch(batches[step + 1])
            time.sleep(COMPUTE_SECONDS)
            rows.square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        reply((time.perf_counter() - began) / steps)


def round_trip_ms() -> float:
    """By how long the far end takes to refuse a connection."""
    seconds = []
    for _ in range(50):
        with socket.socket() as probe:
            probe.settimeout(5)
            began = time.perf_counter()
            probe.connect_ex((slow_link.FAR, 1))
            seconds.append(time.perf_counter() - began)
    return round(1000 * float(np.median(seconds)), 2)


def main(programs: Path) -> None:
    slow_link.connect(DELAY, BITS_PER_SECOND)
    result: dict[str, Any] = {"name": "link", "round_trip_ms": round_trip_ms(), "step_ms": {}}
    with ExitStack() as stack:
        trainers = {}
        for port, wire in enumerate(("float32", "bfloat16"), 6174):
            job = {
                "PADDLE_PSERVERS": slow_link.FAR,
                "PADDLE_PORT": str(port),
                "PADDLE_TRAINERS_NUM": "1",
                "SHARDLINE_SHARED_MEMORY": "0",
            }
            server = [*slow_link.FAR_END, str(programs / "shardline-pserver")]
            Process(stack, server, job | {"TRAINING_ROLE": "PSERVER"})
            trainers[wire] = Process(stack, [*script("link"), "--trainer", wire], job)
        seconds: dict[str, list[float]] = {}
        for _ in range(ROUNDS + 1):
            for wire, trainer in trainers.items():
                for prefetch, suffix in enumerate(("", "_prefetch")):
                    seconds.setdefault(wire + suffix, []).extend(
                        trainer.ask(f"{prefetch} {STEPS_PER_ROUND}")
                    )
    for name, own in seconds.items():
        result["step_ms"][name] = round(1000 * float(np.median(own[1:])), 1)
    print(json.dumps(result))


if __name__ == "__main__":
    if sys.argv[1] == "--trainer":
        train(sys.argv[2])
    else:
        main(Path(sys.argv[1]))
