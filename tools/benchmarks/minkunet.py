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
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gather_scatter
import numpy as np
import spconv.pytorch as spconv
import torch
from our_training import Training, shardline
from safetensors.torch import load_file
from timing import DEVICE, seconds_of
from torch import Tensor

from tests.reference import minkunet_twin

VOXEL_SIZE, LR = 0.05, 0.1
ROUNDS, STEPS = 3, 3
TOLERANCE = 1e-3
IGNORED = -100

# Its backward pass asks for a CUDA stream even on the CPU, where it does not use it.
spconv.ops.get_current_stream = lambda: 0
Twin: Any = minkunet_twin.MinkUNet


class OnPyTorch(Twin):  # type: ignore[misc]
    def begin(self, cells: Tensor) -> None:
        self.cells = {1: cells}
        self.maps: dict[tuple[int, int], list[gather_scatter.Pairs]] = {}

    def conv(self, name: str, x: Tensor, width: int, size: int, t_in: int, t_out: int) -> Tensor:
        kernel: Tensor = self.weights[f"{name}.kernel"]
        if size == 1:
            return x @ kernel
        key = size, min(t_in, t_out)
        if t_in < t_out:
            self.cells[t_out], self.maps[key] = gather_scatter.halving_map(self.cells[t_in])
        elif key not in self.maps:
            self.maps[key] = gather_scatter.submanifold_map(self.cells[t_in], size)
        pairs = gather_scatter.reverse(self.maps[key]) if t_in > t_out else self.maps[key]
        return gather_scatter.convolve(x, kernel, pairs, len(self.cells[t_out]))


class OnSpconv(Twin):  # type: ignore[misc]
    def __init__(self, variant: str, weights: dict[str, Tensor]) -> None:
        super().__init__(variant, weights)
        self.layers: dict[str, Any] = {}

    def begin(self, cells: Tensor) -> None:
        shape = (cells.amax(0) // 16 + 1) * 16
        sites = torch.nn.functional.pad(cells, (1, 0)).int()
        self.last = spconv.SparseConvTensor(torch.empty(len(cells), 0), sites, shape.tolist(), 1)

    def make(self, name: str, size: int, t_in: int, t_out: int) -> Any:
        kernel = self.weights[f"{name}.kernel"].detach()
        shape = *kernel.shape[1:], size
        options = {"bias": False, "indice_key": f"{size} {min(t_in, t_out)}"}
        if t_in < t_out:
            layer = spconv.SparseConv3d(*shape, stride=2, **options)
        else:
            layer = (spconv.SparseInverseConv3d if t_in > t_out else spconv.SubMConv3d)(
                *shape, **options
            )
        layer.weight.data = kernel.permute(2, 0, 1).reshape(layer.weight.shape).contiguous()
        self.weights[f"{name}.kernel"] = layer.weight
        return layer

    def conv(self, name: str, x: Tensor, width: int, size: int, t_in: int, t_out: int) -> Any:
        if size == 1:
            return x @ self.weights[f"{name}.kernel"]
        if name not in self.layers:
            self.layers[name] = self.make(name, size, t_in, t_out)
        self.last = self.layers[name](self.last.replace_feature(x))
        return self.last.features


def read_voxels(scan: str) -> list[Tensor]:
    """The cells as z, y, x, and the features and labels that docs/minkunet.md describes."""
    points = np.load(f"{scan}_points.npy").astype(np.float64)
    labels = np.load(f"{scan}_labels.npy").ravel().astype(np.int64)
    cells, first, voxels = np.unique(
        np.floor(points / VOXEL_SIZE).astype(np.int64)[:, ::-1], True, True, axis=0
    )
    agreed = labels[first]
    agreed[voxels[labels != agreed[voxels]]] = IGNORED
    x, y, z = (points[first] - np.sort(points, 0)[len(points) // 2]).T / VOXEL_SIZE
    features = np.stack([np.ones_like(z), z / 32, np.hypot(x, y) / 256], 1).astype(np.float32)
    return [torch.tensor(each) for each in (cells - cells.min(0) // 16 * 16, features, agreed)]


def stepper(network: Any, voxels: list[Tensor], losses: list[float]) -> Callable[[], None]:
    cells, features, labels = voxels
    network.begin(cells)
    with torch.no_grad():
        network(features)
    optimizer = torch.optim.SGD(network.weights.values(), LR, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        network.begin(cells)
        loss = torch.nn.functional.cross_entropy(network(features), labels, ignore_index=IGNORED)
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())

    return step


def compare(program: str, scan: str, folder: Path) -> dict[str, Any]:
    flags = [
        "minkunet",
        f"--data={scan}_points.npy",
        f"--voxel_size={VOXEL_SIZE}",
        "--batch_size=1",
    ]
    flags += ["--augment=false", f"--device={DEVICE}"]
    untrained = Training(program, folder, *flags, "--steps=1", "--lr=0")
    shardline(program, untrained.folder, "export", "checkpoints", "--output=first.safetensors")
    first = load_file(untrained.folder / "first.safetensors", DEVICE)
    voxels = read_voxels(scan)
    kinds = {"pytorch": OnPyTorch} | ({"spconv": OnSpconv} if DEVICE == "cpu" else {})
    losses: dict[str, list[float]] = {name: [] for name in kinds}
    steps = {}
    for name, kind in kinds.items():
        weights = {k: v.clone().requires_grad_() for k, v in first.items() if "running" not in k}
        steps[name] = stepper(kind("34C", weights), voxels, losses[name])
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
