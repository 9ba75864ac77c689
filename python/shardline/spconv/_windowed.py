"""What convolutions and pools share: a window, and the sites that it leads to."""

import torch
from torch import Tensor

from shardline import _core
from shardline.sparse import SparseTensor
from shardline.sparse._tensor import Link
from shardline.spconv._layout import Layout, Sizes, expand, triple
from shardline.spconv.core import ConvAlgo, IndiceData, SparseConvTensor, checked
from shardline.spconv.modules import SparseModule

_MOST_VOXELS = "max_num_voxels_during_training"


class Windowed(SparseModule):
    def __init__(
        self,
        ndim: int,
        window: tuple[Sizes, Sizes, Sizes, Sizes],
        subm: bool,
        indice_key: str | None,
        algo: ConvAlgo | None,
        record_voxel_count: bool,
        name: str | None,
    ) -> None:
        """`window` has the kernel size, stride, padding and dilation."""
        super().__init__(name)
        self.ndim, self.subm, self.indice_key, self.algo = ndim, subm, indice_key, algo
        self.kernel_size, self.stride, self.padding, self.dilation = (
            expand(ndim, each) for each in window
        )
        if subm and any(size % 2 == 0 for size in self.kernel_size):
            raise ValueError(f"a submanifold kernel must have odd sizes, not {self.kernel_size}")
        if record_voxel_count and not subm:
            self.register_buffer(_MOST_VOXELS, torch.zeros(1, dtype=torch.int32))

    def get_max_num_voxels(self) -> Tensor | None:
        return self._buffers.get(_MOST_VOXELS)

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation", "indice_key"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _check(self, input: SparseConvTensor) -> None:
        if len(checked(input).spatial_shape) != self.ndim:
            raise ValueError(
                f"a {type(self).__name__} got a tensor of spatial shape {input.spatial_shape}"
            )

    def _window(self) -> _core.Window:
        stride = [1] if self.subm else self.stride
        return _core.Window(
            *(triple(each, 1) for each in (self.kernel_size, stride, self.dilation))
        )

    def _follow(self, sites: _core.Sites) -> Link:
        if self.subm:
            return sites.convolution(self._window())
        return sites.regular(self._window(), triple(self.padding, 0))

    def _finish(
        self, input: SparseConvTensor, output: SparseTensor, link: Link
    ) -> SparseConvTensor:
        source = input._layout()
        layout = source if self.subm else Layout.of(output, self.ndim)
        result = input._moved(layout.spread(output), layout)
        if (most := self.get_max_num_voxels()) is not None:
            most.clamp_(min=len(layout.indices))
        if self.indice_key is None:
            return result
        earlier = input.find_indice_pair(self.indice_key)
        if earlier is not None and not (self.subm and earlier.is_subm):
            raise ValueError(f"only submanifold layers can share the indice_key {self.indice_key}")
        kept = IndiceData(source, layout, link[1], self.kernel_size, self.subm)
        result.indice_dict = input.indice_dict | {self.indice_key: kept}
        return result
