import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Self, TypeAlias

import torch
from torch import Tensor

from shardline import _core
from shardline._torch import convolution, devices, library, segments

Triple: TypeAlias = int | Sequence[int]
# Where a layer leads.
Link: TypeAlias = tuple[_core.Sites, _core.KernelMap]
Follow: TypeAlias = Callable[[_core.Sites], Link]


def by_axis(value: Triple) -> tuple[int, int, int]:
    numbers = [
        operator.index(each) for each in (value if isinstance(value, Iterable) else [value] * 3)
    ]
    if len(numbers) != 3 or any(abs(each) >= 2**31 for each in numbers):
        raise ValueError(f"expected a 32-bit number, or one for each of x, y and z, got {value}")
    return numbers[0], numbers[1], numbers[2]


def make_sites(
    features: Tensor, coordinates: Tensor, stride: Triple, shape: Triple | None, merge: bool
) -> _core.Sites:
    """Coordinates that repeat are an error, unless they are to `merge`."""
    name = "sparse tensor"
    if torch._subclasses.fake_tensor.is_fake(coordinates):
        raise RuntimeError(f"a {name} cannot be traced, as its sites depend on the values")
    device = devices.kernels_for(name, features, coordinates)
    whole = not (coordinates.is_floating_point() or coordinates.is_complex())
    if coordinates.shape[1:] != (4,) or not whole or coordinates.dtype == torch.bool:
        raise RuntimeError(
            f"{name}: expected coordinates of [rows, 4] integers, got "
            + library.describe(coordinates)
        )
    narrow = coordinates.int().contiguous()
    if narrow.dtype != coordinates.dtype and not narrow.to(coordinates.dtype).equal(coordinates):
        raise RuntimeError(f"{name}: a coordinate is out of range for 32 bits")
    with device as kernels:
        return kernels.make_sites(
            narrow, by_axis(stride), None if shape is None else by_axis(shape), merge
        )


class SparseTensor:
    """A row of `features` for each row of `coordinates`, which are distinct multiples of `stride`.

    Only the `Regular` layers need the `shape` of the grid, which begins at 0. Tensors that come
    from one input share its kernel maps, so use them from one thread at a time.
    """

    @library.eager
    def __init__(
        self, features: Tensor, coordinates: Tensor, stride: Triple = 1, shape: Triple | None = None
    ) -> None:
        self._place(features, make_sites(features, coordinates, stride, shape, merge=False))

    @property
    def features(self) -> Tensor:
        """[rows, channels]"""
        return self._features

    @property
    def coordinates(self) -> Tensor:
        """A copy, as [rows, 4] of int32."""
        with devices.of(self._features.device):
            return self._sites.coordinates().clone()

    @property
    def stride(self) -> tuple[int, int, int]:
        return by_axis(self._sites.stride())

    @property
    def shape(self) -> tuple[int, int, int] | None:
        """That of the grid, if it has one."""
        shape = self._sites.shape()
        return None if shape is None else by_axis(shape)

    def with_features(self, features: Tensor) -> Self:
        """Other features on the same sites, as from any layer that treats rows alike."""
        return self._on(features, self._sites)

    @library.eager
    def prune(self, keep: Tensor) -> Self:
        """The rows at which `keep`, a vector of bool, is true. It is MinkowskiPruning."""
        devices.require_one("pruning", self._features, keep)
        if keep.dtype != torch.bool or keep.shape != self._features.shape[:1]:
            raise RuntimeError(
                f"pruning: expected torch.bool [{len(self._features)}], got "
                + library.describe(keep)
            )
        rows = keep.nonzero()[:, 0]
        sites = self._branch(self.coordinates.index_select(0, rows))
        return self._on(self._features.index_select(0, rows), sites)

    def global_max(self, samples: int) -> Tensor:
        """[samples, channels], with zeros for a sample that has no sites."""
        return self._pool_globally(segments.segment_max, samples)

    def global_mean(self, samples: int) -> Tensor:
        """As `global_max`."""
        return self._pool_globally(segments.segment_mean, samples)

    @library.eager
    def dense(self, samples: int, shape: Triple, origin: Triple = 0) -> Tensor:
        """[samples, channels, x, y, z], with a cell for each stride. Every site must be inside."""
        sites, shape, origin = self.coordinates, by_axis(shape), by_axis(origin)
        outside = f"to dense: a site is not a cell of the {shape} grid at {origin}"
        places = _samples_of("to dense", sites, samples)
        for axis, stride in enumerate(self.stride):
            distance = sites[:, axis + 1].long() - origin[axis]
            cell = distance // stride
            _require(
                (cell >= 0) & (cell < shape[axis]) & (cell * stride == distance), sites, outside
            )
            places = places * shape[axis] + cell
        grid = self._features.new_zeros((samples, *shape, self._features.shape[1]))
        grid.flatten(0, 3).index_copy_(0, places, self._features)
        return grid.permute(0, 4, 1, 2, 3)

    @library.eager
    def __add__(self, other: "SparseTensor") -> Self:
        """At the sites of either: first this one's, and then those that only `other` has."""
        name = "sparse addition"
        devices.require_one(name, self._features, checked(other)._features)
        if self._sites.is_same(other._sites):
            return self.with_features(self._features + other._features)
        ours, theirs = (
            f"{each._features.shape[1]} channels, stride {each.stride} and shape {each.shape}"
            for each in (self, other)
        )
        if ours != theirs:
            raise RuntimeError(f"{name}: one tensor has {ours}, and the other {theirs}")
        sites = self._branch(torch.cat([self.coordinates, other.coordinates]))
        rows = sites.merging()[1][len(self._features) :]
        dtype = torch.result_type(self._features, other._features)
        room = 0, 0, 0, sites.size() - len(self._features)
        sums = torch.nn.functional.pad(self._features.to(dtype), room)
        return self._on(sums.index_add(0, rows, other._features.to(dtype)), sites)

    def __repr__(self) -> str:
        rows, channels = self.features.shape
        return f"SparseTensor({rows} sites, {channels} channels, stride={self.stride})"

    def _place(self, features: Tensor, sites: _core.Sites) -> Self:
        if features.dim() != 2 or features.shape[0] != sites.size():
            raise RuntimeError(
                f"sparse tensor: expected features of [{sites.size()}, channels], got "
                f"{list(features.shape)}"
            )
        self._features, self._sites = features, sites
        return self

    @library.eager
    def _on(self, features: Tensor, sites: _core.Sites) -> Self:
        devices.require_one("sparse tensor", self._features, features)
        return self._of(features, sites)

    @classmethod
    def _of(cls, features: Tensor, sites: _core.Sites) -> Self:
        return cls.__new__(cls)._place(features, sites)

    def _branch(self, coordinates: Tensor) -> _core.Sites:
        """Sites in the place of these, from which a decoder still finds its encoder's."""
        with devices.of(coordinates.device):
            return self._sites.branch(coordinates)

    @library.eager
    def _beside(self, operation: str, other: "SparseTensor") -> Tensor:
        devices.require_one(operation, self._features, checked(other)._features)
        if not self._sites.is_same(other._sites):
            raise RuntimeError(
                f"{operation}: expected tensors that share their sites, got separate sets of "
                f"{len(self._features)} and {len(other._features)}"
            )
        return other._features

    @library.eager
    def _link(self, follow: Follow) -> Link:
        with devices.of(self._features.device):
            return follow(self._sites)

    @library.eager
    def _convolve(self, weight: Tensor, bias: Tensor | None, link: Link) -> Self:
        devices.require_one(convolution.NAME, self._features, weight)
        sites, kernel_map = link
        volume, channels = kernel_map.shape()[0], self._features.shape[1]
        leading = [(volume, channels), *([(channels,)] if volume == 1 else [])]
        if weight.shape[:-1] not in leading or weight.numel() == 0:
            raise RuntimeError(
                f"{convolution.NAME}: expected a weight of [{volume}, {channels}, out_channels], "
                f"got {list(weight.shape)}"
            )
        dtype, kind = weight.dtype, weight.device.type
        # The CPU has no 16-bit kernels.
        if not weight.is_cpu and dtype == torch.float32 and torch.is_autocast_enabled(kind):
            dtype = torch.get_autocast_dtype(kind)
        output = convolution.sparse_conv(
            self._features.to(dtype),
            weight.reshape(volume, channels, -1),
            convolution.handle_of(kernel_map, weight.device),
            sites.size(),
        )
        return self._on(output if bias is None else output + bias.to(dtype), sites)

    @library.eager
    def _pool(self, reduce: library.Function, link: Link) -> Self:
        sites, kernel_map = link
        with devices.of(self._features.device) as kernels:
            feeders = kernels.feeders(kernel_map)
        return self._on(self._reduce(reduce, *feeders), sites)

    def _reduce(self, reduce: library.Function, sources: Tensor, offsets: Tensor) -> Tensor:
        reduced: Tensor = reduce(self._features, sources, offsets)
        return reduced.to(self._features.dtype)

    @library.eager
    def _pool_globally(self, reduce: library.Function, samples: int) -> Tensor:
        ascending, rows = _samples_of("global pooling", self.coordinates, samples).sort(stable=True)
        starts = torch.searchsorted(ascending, torch.arange(samples + 1, device=rows.device))
        return self._reduce(reduce, rows, starts)


def _require(passed: Tensor, sites: Tensor, message: str) -> None:
    """The CPU names the first site that failed. A GPU is not waited for, and stops instead."""
    if not passed.is_cpu:
        torch._assert_async(passed.all(), message)
    elif not passed.all():
        raise RuntimeError(f"{message}: {tuple(sites[~passed][0].tolist())}")


def _samples_of(operation: str, sites: Tensor, samples: int) -> Tensor:
    of_row = sites[:, 0].long()
    _require(
        of_row < samples,
        sites,
        f"{operation}: expected {samples} samples, got a site of a later one",
    )
    return of_row


def checked(tensor: SparseTensor) -> SparseTensor:
    if not isinstance(tensor, SparseTensor):
        raise TypeError(f"expected a shardline.sparse.SparseTensor, got {type(tensor).__name__}")
    return tensor


def cat(first: SparseTensor, *others: SparseTensor) -> SparseTensor:
    """Joins the channels of tensors that have the very same sites, as a skip connection does."""
    parts = [checked(first)._beside("sparse concatenation", each) for each in (first, *others)]
    return first.with_features(torch.cat(parts, 1))


def collate(cells: Sequence[Tensor]) -> Tensor:
    """The coordinates of a batch, from each sample's [voxels, 3]."""
    pad = torch.nn.functional.pad
    return torch.cat([pad(own, (1, 0), value=sample) for sample, own in enumerate(cells)])
