"""Voxelization, neighbour sampling and reductions over neighbours.

All run on their tensors' device. The first two also take NumPy arrays, and on the CPU suit a
DataLoader's workers. A bad tensor raises RuntimeError, as it does in PyTorch.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shardline._torch import devices, library, model_operators, segments  # noqa: F401

__all__ = [
    "NeighborSampler",
    "Quantized",
    "Subgraph",
    "Voxels",
    "quantize",
    "segment_max",
    "segment_mean",
    "voxelize",
    "voxelize_mean",
]

Array: TypeAlias = Tensor | NDArray[np.generic]
_SAMPLING = "neighbour sampling"


class Voxels(NamedTuple):
    """`cells` are [voxels, 3] as z, y, x. `voxel_of_point` is -1 for a point that is in none."""

    values: Tensor
    cells: Tensor
    counts: Tensor
    voxel_of_point: Tensor


class Quantized(NamedTuple):
    """`cells` are [voxels, 3] as x, y, z. `voxel_of_point` is -1 for a point that is not finite."""

    cells: Tensor
    first_point: Tensor
    voxel_of_point: Tensor


class Subgraph(NamedTuple):
    """`nodes` has the seeds and then each hop's finds, the first `within_hops[h]` within h hops.

    The sampled in-edges of `nodes[v]` come from `nodes[sources[offsets[v] : offsets[v + 1]]]`.
    `offsets` ends before the nodes of the last hop.
    """

    nodes: Tensor
    sources: Tensor
    offsets: Tensor
    within_hops: list[int]

    @property
    def edge_index(self) -> Tensor:
        """The edges as PyTorch Geometric takes them: sources above targets, by place in `nodes`."""
        targets = torch.repeat_interleave(self.offsets.diff(), output_size=len(self.sources))
        return torch.stack([self.sources, targets])


def _tensor(array: Array) -> Tensor:
    """On the device where it is, whatever PyTorch's default one."""
    return torch.as_tensor(array, device=array.device if isinstance(array, Tensor) else "cpu")


def _cloud(operation: str, points: Array) -> Tensor:
    cloud = _tensor(points)
    if cloud.dim() != 2 or cloud.shape[1] < 3 or cloud.dtype not in (torch.float32, torch.float64):
        raise RuntimeError(
            f"{operation}: expected [points, 3 or more] of float32 or float64, got "
            + library.describe(cloud)
        )
    return cloud.contiguous()


def _require_indices(what: str, tensor: Tensor) -> None:
    if tensor.dim() != 1 or tensor.dtype not in (torch.int32, torch.int64):
        raise RuntimeError(
            f"{_SAMPLING}: expected {what} as a vector of int32 or int64, got "
            + library.describe(tensor)
        )


def _by_axis(size: float | Sequence[float]) -> list[float]:
    sizes: list[float] = np.ravel(size).tolist()
    if len(sizes) not in (1, 3):
        raise ValueError(f"expected one voxel size, or one for each of x, y and z, got {size}")
    return sizes * (3 // len(sizes))


def _voxelize(
    points: Array,
    size: float | Sequence[float],
    bounds: Sequence[float],
    max_points: int | None,
    max_voxels: int | None,
) -> Voxels:
    if len(bounds) != 6:
        raise ValueError(f"expected the lowest x, y and z and then the highest, got {bounds}")
    cloud = _cloud("voxelize", points)
    with devices.kernels_for("voxelize", cloud) as kernels:
        values, cells, counts, of_point = kernels.voxelize(
            cloud, _by_axis(size), bounds, max_points, max_voxels
        )
    slots = () if max_points is None else (max_points,)
    return Voxels(
        values.view(len(counts), *slots, cloud.shape[1]), cells.view(-1, 3), counts, of_point
    )


def voxelize(
    points: Array,
    voxel_size: float | Sequence[float],
    point_range: Sequence[float],
    max_points: int,
    max_voxels: int | None = None,
) -> Voxels:
    """As spconv's PointToVoxel. `values` are [voxels, max_points, columns], padded with zeros.

    `points` is a float matrix whose first columns are x, y and z. `point_range` has their lowest
    values and then their highest. Voxels come in the order of their first points.
    """
    return _voxelize(points, voxel_size, point_range, max_points, max_voxels)


def voxelize_mean(
    points: Array, voxel_size: float | Sequence[float], point_range: Sequence[float]
) -> Voxels:
    """As `voxelize`, with the mean of all of a voxel's points. Voxels ascend by x, y and z."""
    return _voxelize(points, voxel_size, point_range, None, None)


def quantize(points: Array, voxel_size: float | Sequence[float]) -> Quantized:
    """As MinkowskiEngine's sparse_quantize, on a grid without bounds."""
    cloud = _cloud("quantize", points)
    with devices.kernels_for("quantize", cloud) as kernels:
        cells, first_point, of_point = kernels.quantize(cloud, _by_axis(voxel_size))
    return Quantized(cells.view(-1, 3), first_point, of_point)


class NeighborSampler:
    """GraphSAGE's sampling: uniform, without replacement, with relabelling.

    The in-edges of node v come from `neighbors[offsets[v] : offsets[v + 1]]`, as in `io.Graph`.
    Offsets of int64 and neighbors of int32 are used where they are, and must not change.
    """

    def __init__(self, offsets: Array, neighbors: Array) -> None:
        starts, sources = self._graph = _tensor(offsets), _tensor(neighbors)
        _require_indices("offsets", starts)
        _require_indices("neighbors", sources)
        device = devices.kernels_for(_SAMPLING, starts, sources)
        nodes = len(starts) - 1
        if (
            nodes < 0
            or starts[0] != 0
            or starts[-1] != len(sources)
            or (starts[1:] < starts[:-1]).any()
        ):
            raise RuntimeError(
                f"{_SAMPLING}: the offsets must ascend from 0 to the number of neighbors, "
                f"{len(sources)}"
            )
        if nodes >= 2**31:
            raise RuntimeError(f"{_SAMPLING}: too many nodes, {nodes}")
        if len(sources) > 0 and not (sources.min() >= 0 and sources.max() < nodes):
            raise RuntimeError(f"{_SAMPLING}: a neighbor is not one of the {nodes} nodes")
        with device as kernels:
            self._native = kernels.sampler(starts.long().contiguous(), sources.int().contiguous())

    def __call__(self, seeds: Array, fanouts: Sequence[int], key: int | None = None) -> Subgraph:
        """In hop h each node keeps at most `fanouts[h]` in-edges. The seeds must be distinct.

        Which ones depends on (key, node, fan-out) alone. PyTorch's generator draws a missing `key`.
        """
        if key is None:
            key = int(torch.randint(2**62, (), device="cpu"))
        seeds = torch.as_tensor(seeds, device=self._graph[0].device)
        _require_indices("seeds", seeds)
        with devices.kernels_for(_SAMPLING, seeds):
            return Subgraph(*self._native.sample(seeds.long().contiguous(), fanouts, key))

    def __reduce__(self) -> tuple[type["NeighborSampler"], tuple[Tensor, Tensor]]:
        # Sending a tensor to another process would move its memory from under the sampler.
        return NeighborSampler, (self._graph[0].clone(), self._graph[1].clone())


def segment_mean(rows: Tensor, sources: Tensor, offsets: Tensor) -> Tensor:
    """Row s is the mean of `rows[sources[offsets[s] : offsets[s + 1]]]`, or zeros for none."""
    return cast(Tensor, segments.segment_mean(rows, sources, offsets))


def segment_max(rows: Tensor, sources: Tensor, offsets: Tensor) -> Tensor:
    """As `segment_mean`, with the maximum."""
    return cast(Tensor, segments.segment_max(rows, sources, offsets))
