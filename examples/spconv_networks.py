"""A detection backbone and a U-Net, written against spconv's API.

    python examples/spconv_networks.py SCAN.bin

The scan has KITTI's four floats for each point. To run on spconv itself, change the two imports
that name Shardline to `spconv.pytorch`.
"""

import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import shardline.spconv as spconv
from shardline.spconv.utils import PointToVoxel

VOXEL_SIZE = [0.1, 0.1, 0.1]
POINT_RANGE = [0, -40, -3, 70.4, 40, 1]
# By z, y and x. As in SECOND, z has a spare cell.
GRID = [41, 800, 704]


def voxelize(scans: list[Tensor]) -> spconv.SparseConvTensor:
    """Each voxel has the mean of its first five points."""
    to_voxels = PointToVoxel(VOXEL_SIZE, POINT_RANGE, 4, 40_000, 5)
    features, indices = [], []
    for sample, scan in enumerate(scans):
        points, cells, counts = to_voxels(scan)
        features.append(points.sum(1) / counts[:, None])
        indices.append(nn.functional.pad(cells, (1, 0), value=sample))
    return spconv.SparseConvTensor(torch.cat(features), torch.cat(indices), GRID, len(scans))


def unit(conv: Any) -> spconv.SparseSequential:
    return spconv.SparseSequential(conv, nn.BatchNorm1d(conv.out_channels, eps=1e-3), nn.ReLU())


class Residual(spconv.SparseModule):
    def __init__(self, inputs: int, width: int, key: str) -> None:
        super().__init__()
        self.first = unit(spconv.SubMConv3d(inputs, width, 3, padding=1, indice_key=key))
        self.conv = spconv.SubMConv3d(width, width, 3, bias=False, indice_key=key)
        self.norm = nn.BatchNorm1d(width)
        self.shortcut = spconv.SparseSequential(
            spconv.Identity() if inputs == width else spconv.SubMConv3d(inputs, width, 1)
        )

    def forward(self, x: spconv.SparseConvTensor) -> spconv.SparseConvTensor:
        y: spconv.SparseConvTensor = self.conv(self.first(x))
        return y.replace_feature((self.norm(y.features) + self.shortcut(x).features).relu())


class Backbone(nn.Module):
    """From voxels to a dense bird's-eye view, with a quarter of their resolution."""

    def __init__(self) -> None:
        super().__init__()
        self.stages = spconv.SparseSequential(
            unit(spconv.SubMConv3d(4, 16, 3, padding=1, bias=False, indice_key="level1")),
            Residual(16, 16, "level1"),
            unit(spconv.SparseConv3d(16, 32, 3, stride=2, padding=1, bias=False)),
            Residual(32, 32, "level2"),
            unit(spconv.SparseConv3d(32, 64, 3, stride=2, padding=1, bias=False)),
            Residual(64, 64, "level3"),
            unit(spconv.SparseConv3d(64, 64, 3, stride=2, padding=(0, 1, 1), bias=False)),
            unit(spconv.SparseConv3d(64, 24, (3, 1, 1), stride=(2, 1, 1), bias=False)),
        )
        self.neck = spconv.SparseSequential(
            unit(spconv.SubMConv2d(48, 32, 3, dilation=2, padding=2)),
            spconv.SparseMaxPool2d(3, stride=2, padding=1),
            unit(spconv.SparseConvTranspose2d(32, 16, 4, stride=4)),
            spconv.SparseConv2d(16, 7, 3, padding=1),
        )

    def forward(self, voxels: spconv.SparseConvTensor) -> Tensor:
        columns = self.stages(voxels).dense().flatten(1, 2).permute(0, 2, 3, 1)
        view: Tensor = self.neck(spconv.SparseConvTensor.from_dense(columns.contiguous())).dense()
        return view


class UNet(nn.Module):
    """From voxels to the logits of each."""

    def __init__(self, widths: tuple[int, ...] = (16, 24, 48), classes: int = 13) -> None:
        super().__init__()
        self.stem = unit(spconv.SubMConv3d(4, widths[0], 5, bias=False, indice_key="stem"))
        self.down, self.up, self.decode = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for level in range(1, len(widths)):
            fine, coarse, key = widths[level - 1], widths[level], f"down{level}"
            size, padding = (2, 0) if level == 1 else (3, 1)
            conv = spconv.SparseConv3d(fine, coarse, size, 2, padding, indice_key=key)
            self.down.append(
                spconv.SparseSequential(unit(conv), Residual(coarse, coarse, f"level{level}"))
            )
            self.up.append(unit(spconv.SparseInverseConv3d(coarse, fine, size, indice_key=key)))
            self.decode.append(Residual(2 * fine, fine, f"level{level - 1}"))
        self.head = spconv.SubMConv3d(widths[0], classes, 1, padding=1)

    def forward(self, voxels: spconv.SparseConvTensor) -> Tensor:
        x, skips = self.stem(voxels), []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for level in reversed(range(len(skips))):
            x = self.up[level](x)
            x = self.decode[level](
                x.replace_feature(torch.cat([x.features, skips[level].features], 1))
            )
        logits: Tensor = self.head(x).features
        return logits


def read_scan(path: str) -> Tensor:
    return torch.from_numpy(np.fromfile(path, np.float32).reshape(-1, 4))


if __name__ == "__main__":
    voxels = voxelize([read_scan(sys.argv[1])])
    for network in (Backbone(), UNet()):
        print(type(network).__name__, list(network(voxels).shape))
