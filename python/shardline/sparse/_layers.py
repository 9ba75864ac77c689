import math
from typing import Any

import torch

from shardline import _core, nn
from shardline._torch import fused_norm, library, segments
from shardline.sparse._tensor import Link, SparseTensor, Triple, by_axis, checked


class Windowed(torch.nn.Module):
    def __init__(self, kernel_size: Triple, stride: Triple = 1, dilation: Triple = 1) -> None:
        super().__init__()
        self.kernel_size = by_axis(kernel_size)
        self.stride = by_axis(stride)
        self.dilation = by_axis(dilation)

    def _window(self) -> _core.Window:
        return _core.Window(self.kernel_size, self.stride, self.dilation)

    def _follow(self, sites: _core.Sites) -> Link:
        raise NotImplementedError

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, dilation={self.dilation}"


class Convolution(Windowed):
    """Its `weight` is [offsets, in, out], with x the fastest axis of the offsets."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Triple,
        stride: Triple = 1,
        *,
        dilation: Triple = 1,
        bias: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, dilation)
        offsets = math.prod(self.kernel_size)
        if min(in_channels, out_channels, *self.kernel_size) < 1:
            raise ValueError("a convolution needs channels and a kernel size from 1")
        bound = (offsets * in_channels) ** -0.5

        def uniform(*shape: int) -> torch.nn.Parameter:
            return torch.nn.Parameter(torch.empty(shape).uniform_(-bound, bound))

        self.weight = uniform(offsets, in_channels, out_channels)
        self.bias = uniform(out_channels) if bias else None

    def forward(self, tensor: SparseTensor) -> SparseTensor:
        return checked(tensor)._convolve(self.weight, self.bias, tensor._link(self._follow))

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]}, {self.weight.shape[2]}, {super().extra_repr()}"


class Conv(Convolution):
    """MinkowskiConvolution. With stride 1 it keeps the sites, and so is spconv's SubMConv3d too.

    With another stride the outputs are the inputs rounded down to it. An odd kernel is centred on
    the output site, and an even one begins there.
    """

    def _follow(self, sites: _core.Sites) -> Link:
        return sites.convolution(self._window())


class ConvTranspose(Convolution):
    """MinkowskiConvolutionTranspose: the reverse of a `Conv`, to the sites that came before it.

    If there are none, or if `generative`, it leads to every site that the kernel reaches.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Triple,
        stride: Triple = 1,
        *,
        dilation: Triple = 1,
        bias: bool = False,
        generative: bool = False,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, dilation=dilation, bias=bias
        )
        self.generative = generative

    def _follow(self, sites: _core.Sites) -> Link:
        return sites.transposed(self._window(), self.generative)


class RegularConv(Convolution):
    """spconv's SparseConv3d: a dense convolution, at every site whose window holds an input.

    Its input needs a `shape`, and its output's coordinates are divided by the stride.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Triple,
        stride: Triple = 1,
        padding: Triple = 0,
        *,
        dilation: Triple = 1,
        bias: bool = False,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, dilation=dilation, bias=bias
        )
        self.padding = by_axis(padding)

    def _follow(self, sites: _core.Sites) -> Link:
        return sites.regular(self._window(), self.padding)


class RegularConvTranspose(RegularConv):
    """spconv's SparseConvTranspose3d: a dense transposed convolution, wherever it reaches.

    Its input needs a `shape`. The output's is that of torch.nn.ConvTranspose3d.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Triple,
        stride: Triple = 1,
        padding: Triple = 0,
        output_padding: Triple = 0,
        *,
        dilation: Triple = 1,
        bias: bool = False,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation=dilation, bias=bias
        )
        self.output_padding = by_axis(output_padding)

    def _follow(self, sites: _core.Sites) -> Link:
        return sites.regular_transposed(self._window(), self.padding, self.output_padding)


class InverseConv(Convolution):
    """spconv's SparseInverseConv3d: the reverse of the `RegularConv` that made its input."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Triple, *, bias: bool = False
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, bias=bias)

    def _follow(self, sites: _core.Sites) -> Link:
        return sites.inverse(self.kernel_size)


class Pool(Windowed):
    _reduce: library.Function

    def forward(self, tensor: SparseTensor) -> SparseTensor:
        return checked(tensor)._pool(type(self)._reduce, tensor._link(self._follow))

    def _follow(self, sites: _core.Sites) -> Link:
        return sites.pooling(self._window())


class MaxPool(Pool):
    """Over the inputs that are present in each window, at the sites that `Conv` would lead to."""

    _reduce = segments.segment_max


class AvgPool(Pool):
    """As `MaxPool`, with the mean."""

    _reduce = segments.segment_mean


class RegularPool(Pool):
    """As in PyTorch and spconv, the stride is the kernel's size unless it is given."""

    def __init__(
        self,
        kernel_size: Triple,
        stride: Triple | None = None,
        padding: Triple = 0,
        *,
        dilation: Triple = 1,
    ) -> None:
        super().__init__(kernel_size, kernel_size if stride is None else stride, dilation)
        self.padding = by_axis(padding)

    def _follow(self, sites: _core.Sites) -> Link:
        return sites.regular(self._window(), self.padding)


class RegularMaxPool(RegularPool):
    """spconv's SparseMaxPool3d: as `MaxPool`, at the sites that `RegularConv` would lead to."""

    _reduce = segments.segment_max


class RegularAvgPool(RegularPool):
    """As `RegularMaxPool`, with the mean."""

    _reduce = segments.segment_mean


class BatchNorm(torch.nn.BatchNorm1d):
    """torch.nn.BatchNorm1d on the features, then the sum with a `residual`, then a ReLU if `relu`.

    The three are fused, and have no second derivative.
    """

    relu = False

    def __init__(
        self, num_features: int, *arguments: Any, relu: bool = False, **options: Any
    ) -> None:
        super().__init__(num_features, *arguments, **options)
        self.relu = relu

    def forward(  # type: ignore[override]
        self, tensor: SparseTensor, residual: SparseTensor | None = None
    ) -> SparseTensor:
        """`residual` must have the very same sites, as a block and its shortcut do."""
        rows = checked(tensor).features
        added = None if residual is None else tensor._beside("residual sum", residual)
        output = fused_norm.normalize(self, rows, added, self.relu)
        if output is None:
            output = super().forward(rows)
            output = output if added is None else output + added
            output = output.relu() if self.relu else output
        return tensor.with_features(output)

    def extra_repr(self) -> str:
        plain: str = super().extra_repr()  # type: ignore[no-untyped-call]
        return f"{plain}, relu={self.relu}"


class SyncBatchNorm(BatchNorm, nn.SyncBatchNorm):  # type: ignore[misc]
    """As `BatchNorm`, with the statistics of shardline.nn.SyncBatchNorm."""


class ReLU(torch.nn.Module):
    """max(0, x) on the features."""

    def forward(self, tensor: SparseTensor) -> SparseTensor:
        return tensor.with_features(tensor.features.relu())
