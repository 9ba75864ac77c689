"""`tools/compare sparse_conv`: a submanifold 3x3x3 convolution, forward and backward.

    sparse_conv.py CLOUD PEAK_PROGRAM

Shardline, spconv and plain PyTorch take turns in one process, on the same threads and tensors. Each
is timed with its kernel map at hand, as all but the first layer at a resolution have it, and from
bare coordinates. spconv's CPU build sits out on a GPU.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import spconv.pytorch as spconv
import torch
from convolution_sides import OnCells, both_passes, error, of_spconv, ours, pytorch
from sizes import sized
from spconv.pytorch.utils import PointToVoxel
from timing import DEVICE, seconds_of
from torch import Tensor
from voxelize import MAX_VOXELS, RANGE, SIZE

ROUNDS = sized(9, 1)
TOLERANCE = 1e-4

# Its backward pass asks for a CUDA stream even on the CPU, where it does not use it.
spconv.ops.get_current_stream = lambda: 0


def race(work: dict[str, Callable[[], object]]) -> dict[str, float]:
    seconds: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(ROUNDS):
        for name, run in work.items():
            seconds[name].append(seconds_of(run))
    ms = {name: round(1000 * float(np.median(each)), 1) for name, each in seconds.items()}
    return ms | {"ratio": round(min(ms[name] for name in ms if name != "ours") / ms["ours"], 2)}


def beside_peak(work: Callable[[], object], gflop: float, program: str) -> dict[str, float]:
    """They take turns, because the cores' clock drifts."""
    rates = []
    for _ in range(ROUNDS):
        # Until PyTorch's threads have stopped spinning.
        time.sleep(0.3)
        peak = float(subprocess.check_output([program, str(torch.get_num_threads())], timeout=60))
        rates.append([peak, gflop / seconds_of(work) / peak])
    peak, share = np.median(rates, 0)
    return {"peak_gflops": round(peak), "share_of_peak": round(share, 3)}


def compare(cells: Tensor, channels: int, peak_program: str) -> dict[str, Any]:
    x, gradient = (torch.randn(len(cells), channels) for _ in range(2))
    weight = torch.randn(27, channels, channels, requires_grad=True)
    run = partial(both_passes, x=x.requires_grad_(), gradient=gradient)
    sides: dict[str, OnCells] = {"ours": ours(weight), "pytorch": pytorch(weight)}
    if DEVICE == "cpu":
        sides["spconv"] = of_spconv(spconv, weight)
    layers = {name: side(cells) for name, side in sides.items()}
    expected = run(layers["pytorch"])
    errors = {name: error(run(layers[name]), expected) for name in sides if name != "pytorch"}
    if not errors["ours"] <= TOLERANCE:
        sys.exit(f"with {channels} channels, our results differ by {errors['ours']:.3g}")

    def from_coordinates(side: OnCells) -> object:
        return run(side(cells))

    result = {
        "channels": channels,
        "errors": errors,
        "map_at_hand": race({name: partial(run, layer) for name, layer in layers.items()}),
        "with_map": race({name: partial(from_coordinates, side) for name, side in sides.items()}),
    }
    if DEVICE != "cpu":
        return result
    pairs = float(pytorch(torch.ones(27, 1, 1))(cells)(torch.ones(len(cells), 1))[0].sum())
    # A multiplication and an addition, in each of the three products.
    gflop = 6e-9 * pairs * channels**2
    return result | beside_peak(partial(run, layers["ours"]), gflop, peak_program)


def main() -> None:
    path, peak_program = sys.argv[1:]
    torch.manual_seed(0)
    cloud = torch.from_numpy(np.load(path)["pc"])
    cells = torch.nn.functional.pad(PointToVoxel(SIZE, RANGE, 3, MAX_VOXELS, 1)(cloud)[1], (1, 0))
    threads = torch.get_num_threads()
    print(
        f"convolving {len(cells):,} voxels on {threads} threads, against spconv and PyTorch "
        "(a minute or two)",
        file=sys.stderr,
    )
    torch.set_default_device(DEVICE)
    cases = [compare(cells.to(DEVICE), channels, peak_program) for channels in (32, 64, 128)]
    ratio = min(case[kind]["ratio"] for case in cases for kind in ("map_at_hand", "with_map"))
    setting = {"name": "sparse_conv", "device": DEVICE, "threads": threads}
    print(json.dumps(setting | {"cases": cases, "ratio": ratio}))


if __name__ == "__main__":
    main()
