"""MinkUNet on plain PyTorch and on spconv, with the input and the weights that ours has."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gather_scatter
import numpy as np
import torch
from our_training import Training, shardline
from safetensors.torch import load_file
from timing import DEVICE
from torch import Tensor

from tests.reference import minkunet_twin

VOXEL_SIZE, LR = 0.05, 0.1
IGNORED = -100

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
    def __init__(self, spconv: Any, variant: str, weights: dict[str, Tensor]) -> None:
        """`spconv` is spconv.pytorch, or a module with its names."""
        super().__init__(variant, weights)
        self.spconv = spconv
        self.layers: dict[str, Any] = {}

    def begin(self, cells: Tensor) -> None:
        shape = (cells.amax(0) // 16 + 1) * 16
        sites = torch.nn.functional.pad(cells, (1, 0)).int()
        self.last = self.spconv.SparseConvTensor(
            torch.empty(len(cells), 0, device=cells.device), sites, shape.tolist(), 1
        )

    def make(self, name: str, size: int, t_in: int, t_out: int) -> Any:
        kernel = self.weights[f"{name}.kernel"].detach()
        shape = *kernel.shape[1:], size
        options = {"bias": False, "indice_key": f"{size} {min(t_in, t_out)}"}
        if t_in < t_out:
            layer = self.spconv.SparseConv3d(*shape, stride=2, **options)
        else:
            kind = self.spconv.SparseInverseConv3d if t_in > t_out else self.spconv.SubMConv3d
            layer = kind(*shape, **options)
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


def our_flags(scan: str) -> list[str]:
    data = [f"--data={scan}_points.npy", f"--voxel_size={VOXEL_SIZE}"]
    return ["minkunet", *data, "--batch_size=1", "--augment=false"]


def first_weights(program: str, folder: Path, flags: list[str]) -> Callable[[], dict[str, Tensor]]:
    """Each call of the result gives a new copy of those that ours starts from."""
    untrained = Training(program, folder, *flags, "--steps=1", "--lr=0")
    shardline(program, untrained.folder, "export", "checkpoints", "--output=first.safetensors")
    first = load_file(untrained.folder / "first.safetensors", DEVICE)
    return lambda: {k: v.clone().requires_grad_() for k, v in first.items() if "running" not in k}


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


def stepper(
    network: Any, voxels: list[Tensor], losses: list[float], float16: bool = False
) -> Callable[[], None]:
    cells, features, labels = voxels
    network.begin(cells)
    with torch.no_grad():
        network(features)
    optimizer = torch.optim.SGD(network.weights.values(), LR, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        network.begin(cells)
        with torch.autocast(DEVICE, torch.float16, enabled=float16):
            loss = torch.nn.functional.cross_entropy(
                network(features), labels, ignore_index=IGNORED
            )
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())

    return step
