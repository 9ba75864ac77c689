"""Pools. Each reduces the rows that are present in its window."""

from torch import Tensor

from shardline._torch import library, segments
from shardline.spconv._layout import Sizes
from shardline.spconv._windowed import Windowed
from shardline.spconv.core import ConvAlgo, SparseConvTensor, checked
from shardline.spconv.modules import SparseModule


class _Pool(Windowed):
    _reduce: library.Function

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, kernel_size if stride is None else stride, padding, dilation
        super().__init__(self.ndim, window, False, indice_key, algo, record_voxel_count, name)

    @library.eager
    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        self._check(input)
        tensor = input._sparse()
        link = tensor._link(self._follow)
        return self._finish(input, tensor._pool(type(self)._reduce, link), link)


class SparseMaxPool(_Pool):
    _reduce = segments.segment_max


class SparseAvgPool(_Pool):
    _reduce = segments.segment_mean


class SparseMaxPool1d(SparseMaxPool):
    ndim = 1


class SparseMaxPool2d(SparseMaxPool):
    ndim = 2


class SparseMaxPool3d(SparseMaxPool):
    ndim = 3


class SparseAvgPool1d(SparseAvgPool):
    ndim = 1


class SparseAvgPool2d(SparseAvgPool):
    ndim = 2


class SparseAvgPool3d(SparseAvgPool):
    ndim = 3


class SparseGlobalMaxPool(SparseModule):
    """Gives [samples, channels], with zeros for a sample that has no rows."""

    def forward(self, input: SparseConvTensor) -> Tensor:
        return checked(input)._sparse().global_max(input.batch_size)


class SparseGlobalAvgPool(SparseModule):
    """As `SparseGlobalMaxPool`, with the mean."""

    def forward(self, input: SparseConvTensor) -> Tensor:
        return checked(input)._sparse().global_mean(input.batch_size)
