"""A tensor's indices as `shardline.sparse` sees them.

spconv's kernels have their last axis fastest and ours their first, so the axes are reversed. Axes
that a tensor lacks have one cell.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from shardline import _core
from shardline.sparse._tensor import SparseTensor, make_sites

Sizes: TypeAlias = int | Sequence[int]


def expand(ndim: int, sizes: Sizes) -> list[int]:
    if not 1 <= ndim <= 3:
        raise NotImplementedError(f"shardline.spconv has 1 to 3 spatial axes, not {ndim}")
    numbers = (
        [int(each) for each in sizes]
        if isinstance(sizes, Iterable)
        else [operator.index(sizes)] * ndim
    )
    if len(numbers) != ndim:
        raise ValueError(f"expected one number or {ndim}, got {sizes}")
    return numbers


def triple(sizes: Sequence[int], absent: int) -> list[int]:
    return [*reversed(sizes), *[absent] * (3 - len(sizes))]


def trackable(indices: Tensor) -> Tensor:
    """A tensor of inference mode would not show that it has been changed in place."""
    if not indices.is_inference():
        return indices
    with torch.inference_mode(False):
        return indices.clone()


def _reverse_axes(places: Tensor, ndim: int) -> Tensor:
    return torch.cat([places[:, :1], places[:, 1 : ndim + 1].flip(1)], 1)


class Layout:
    """The sites of some indices, which are found when a layer first needs them.

    Rows may repeat a site. Only the first of them is then among the sites' rows.
    """

    def __init__(self, indices: Tensor, shape: Sequence[int]) -> None:
        self.indices, self.shape = trackable(indices), list(shape)
        self._version = self.indices._version

    @classmethod
    def of(cls, tensor: SparseTensor, ndim: int) -> "Layout":
        assert tensor.shape is not None
        layout = cls(_reverse_axes(tensor.coordinates, ndim), tensor.shape[:ndim][::-1])
        layout.sites = tensor._sites
        return layout

    def __reduce__(self) -> tuple[object, ...]:
        return Layout, (self.indices, self.shape)

    def describes(self, indices: Tensor, shape: Sequence[int]) -> bool:
        """Programs change both in place, or assign new ones."""
        return (
            indices is self.indices
            and indices._version == self._version
            and self.shape == list(shape)
        )

    def has_rows_of(self, other: "Layout") -> bool:
        return self is other or (self.shape == other.shape and self.indices.equal(other.indices))

    @functools.cached_property
    def sites(self) -> _core.Sites:
        ndim = len(self.shape)
        coordinates = torch.nn.functional.pad(_reverse_axes(self.indices, ndim), (0, 3 - ndim))
        return make_sites(coordinates, coordinates, 1, triple(self.shape, 1), merge=True)

    @property
    def has_repeats(self) -> bool:
        return self.sites.size() < len(self.indices)

    def gather(self, features: Tensor) -> SparseTensor:
        """From features with a row for each of the indices."""
        if len(features) != len(self.indices) or features.device != self.indices.device:
            raise ValueError(
                f"a SparseConvTensor has {len(features)} rows of features on {features.device}, "
                f"but {len(self.indices)} of indices on {self.indices.device}"
            )
        if self.has_repeats:
            features = features.index_select(0, self.sites.merging()[0])
        return SparseTensor._of(features, self.sites)

    def spread(self, tensor: SparseTensor) -> Tensor:
        """The reverse of `gather`."""
        if not self.has_repeats:
            return tensor.features
        return tensor.features.index_select(0, self.sites.merging()[1])
