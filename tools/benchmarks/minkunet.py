"""`tools/compare minkunet`: a training step of MinkUNet34C on a real scan.

    minkunet.py PROGRAM SCAN

Our side is `shardline train`, which also reads and voxelizes the scan. The peers have its voxels
at hand. They run the same network on spconv and on plain PyTorch, from the same weights, and all
build their kernel maps in every step.
"""

import json
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import spconv.pytorch as spconv
import torch
from minkunet_peers import (
    LR,
    OnPyTorch,
    OnSpconv,
    first_weights,
    our_flags,
    read_voxels,
    stepper,
)
from our_training import Training
from sizes import sized
from timing import DEVICE, seconds_of

ROUNDS, STEPS = sized((3, 3), (1, 1))
TOLERANCE = 1e-3

# Its backward pass asks for a CUDA stream even on the CPU, where it does not use it.
spconv.ops.get_current_stream = lambda: 0


def compare(program: str, scan: str, folder: Path) -> dict[str, Any]:
    flags = [*our_flags(scan), f"--device={DEVICE}"]
    first = first_weights(program, folder, flags)
    voxels = read_voxels(scan)
    kinds: dict[str, Any] = {"pytorch": OnPyTorch}
    if DEVICE == "cpu":
        kinds["spconv"] = partial(OnSpconv, spconv)
    losses: dict[str, list[float]] = {name: [] for name in kinds}
    steps = {}
    for name, kind in kinds.items():
        steps[name] = stepper(kind("34C", first()), voxels, losses[name])
        steps[name]()

    seconds: dict[str, list[float]] = {name: [] for name in ["ours", *steps]}
    for _ in range(ROUNDS):
        run = Training(program, folder, *flags, f"--steps={1 + STEPS}", f"--lr={LR}")
        seconds["ours"] += run.seconds[1:]
        for name, step in steps.items():
            seconds[name] += [seconds_of(step) for _ in range(STEPS)]
    # The second loss checks the first step's gradients too.
    errors = {
        name: float(f"{np.abs(np.divide(run.losses[:2], own[:2]) - 1).max():.2g}")
        for name, own in losses.items()
    }
    if not errors["pytorch"] <= TOLERANCE:
        sys.exit(f"our losses are {run.losses}, and the peers' {losses}")
    medians = {name: round(statistics.median(each), 3) for name, each in seconds.items()}
    ratio = round(min(medians[name] for name in steps) / medians["ours"], 2)
    return {"voxels": len(voxels[0]), "seconds": medians, "errors": errors, "ratio": ratio}


def main() -> None:
    program, scan = sys.argv[1], str(Path(sys.argv[2]).resolve())
    threads = torch.get_num_threads()
    print(
        f"training on {threads} threads, against spconv and PyTorch (some minutes)", file=sys.stderr
    )
    torch.set_default_device(DEVICE)
    with tempfile.TemporaryDirectory() as folder:
        result = compare(program, scan, Path(folder))
    print(json.dumps({"name": "minkunet", "device": DEVICE, "threads": threads} | result))


if __name__ == "__main__":
    main()
