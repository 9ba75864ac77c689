"""The tensor, and what it keeps under each `indice_key`."""

import copy
import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from shardline import _core
from shardline._torch import library
from shardline.sparse import SparseTensor
from shardline.spconv._layout import Layout, expand, trackable, triple


class ConvAlgo(enum.Enum):
    """Layers accept an `algo`, and all run the same kernels."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


@dataclass
class IndiceData:
    """What a layer with an `indice_key` leaves for the inverse convolution of that key."""

    input: Layout
    output: Layout
    map: _core.KernelMap
    ksize: list[int]
    is_subm: bool

    @property
    def indices(self) -> Tensor:
        return self.input.indices

    @property
    def out_indices(self) -> Tensor:
        return self.output.indices

    @property
    def spatial_shape(self) -> list[int]:
        return self.input.shape

    @property
    def out_spatial_shape(self) -> list[int]:
        return self.output.shape


class SparseConvTensor:
    """`features` [rows, channels] at `indices` [rows, 1 + axes], each a sample and then a cell.

    `grid` and the arguments after `indice_dict` tune or time spconv's kernels, and do nothing here.
    """

    @library.eager
    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[str, IndiceData] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        if features.dim() != 2 or indices.dim() != 2 or indices.shape[1] != len(spatial_shape) + 1:
            raise ValueError(
                "expected features of [rows, channels] and indices of "
                f"[rows, {len(spatial_shape) + 1}], "
                f"got {list(features.shape)} and {list(indices.shape)}"
            )
        self._features, self.indices = features, indices
        self.spatial_shape = expand(len(spatial_shape), spatial_shape)
        self.batch_size, self.grid, self.voxel_num = int(batch_size), grid, voxel_num
        self.indice_dict = {} if indice_dict is None else indice_dict
        self._known = Layout(self.indices, self.spatial_shape)

    @classmethod
    def from_dense(cls, x: Tensor) -> Self:
        """From [samples, *cells, channels], at the cells where a channel is not 0."""
        present = x.ne(0).any(-1)
        return cls(x[present], present.nonzero().int(), x.shape[1:-1], len(x))

    @property
    def features(self) -> Tensor:
        return self._features

    @features.setter
    def features(self, _: Tensor) -> None:
        raise ValueError("features cannot be assigned; use x = x.replace_feature(features)")

    @property
    def indices(self) -> Tensor:
        return self._indices

    @indices.setter
    def indices(self, indices: Tensor) -> None:
        self._indices = trackable(indices)

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    def shadow_copy(self) -> Self:
        """Another tensor with the very same members."""
        twin = copy.copy(self)
        twin.spatial_shape = list(self.spatial_shape)
        return twin

    def replace_feature(self, feature: Tensor) -> Self:
        twin = self.shadow_copy()
        twin._features = feature
        return twin

    def select_by_index(self, valid_indices: Tensor) -> Self:
        """The rows that a mask or a list of rows picks. It has no `indice_key`s."""
        rows = self._features[valid_indices], self.indices[valid_indices]
        return type(self)(*rows, self.spatial_shape, self.batch_size)

    def find_indice_pair(self, key: str | None) -> IndiceData | None:
        return None if key is None else self.indice_dict.get(key)

    @library.eager
    def dense(self, channels_first: bool = True) -> Tensor:
        """[samples, channels, *spatial_shape], or with the channels last."""
        grid = self._sparse().dense(self.batch_size, triple(self.spatial_shape, 1))
        grid = grid.permute(0, 1, 4, 3, 2).reshape(*grid.shape[:2], *self.spatial_shape)
        return (grid if channels_first else grid.movedim(1, -1)).contiguous()

    def minus(self) -> Self:
        return self.replace_feature(-self._features)

    def __add__(self, other: "SparseConvTensor | Tensor") -> Self:
        """Row by row. `functional.sparse_add` takes tensors whose indices differ."""
        added = self._beside(other) if isinstance(other, SparseConvTensor) else other
        return self.replace_feature(self._features + added)

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self._features.shape}]"

    def _layout(self) -> Layout:
        if not self._known.describes(self.indices, self.spatial_shape):
            self._known = Layout(self.indices, self.spatial_shape)
        return self._known

    def _sparse(self) -> SparseTensor:
        return self._layout().gather(self._features)

    def _moved(self, features: Tensor, layout: Layout) -> Self:
        twin = self.replace_feature(features)
        twin.indices, twin.spatial_shape, twin._known = layout.indices, list(layout.shape), layout
        return twin

    @library.eager
    def _beside(self, other: "SparseConvTensor") -> Tensor:
        if not self._layout().has_rows_of(other._layout()):
            raise ValueError(
                "tensors can be joined row by row only if they have the same indices; "
                "functional.sparse_add and AddTableMisaligned add any two"
            )
        return other._features


def checked(tensor: SparseConvTensor) -> SparseConvTensor:
    if not isinstance(tensor, SparseConvTensor):
        kind = f"{type(tensor).__module__}.{type(tensor).__name__}"
        raise TypeError(f"expected a shardline.spconv.SparseConvTensor, got a {kind}")
    return tensor
