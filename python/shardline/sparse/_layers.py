import math

import torch

from shardline import _core, nn
from shardline._torch import segments
from shardline.sparse._tensor import SparseTensor, Triple, by_axis, checked


class Windowed(torch.nn.Module):
    def __init__(self, kernel_size: Triple, stride: Triple = 1, dilation: Triple = 1) -> None:
        super().__init__()
        self.kernel_size = by_axis(kernel_size)
        self.stride = by_axis(stride)
        self.dilation = by_axis(dilation)

    def _window(self) -> _core.Window:
        return _core.Window(self.kernel_size, self.stride, self.dilation)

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
        output = checked(tensor)._convolve(self.weight, self._follow)
        return output if self.bias is None else output.with_features(output.features + self.bias)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]}, {self.weight.shape[2]}, {super().extra_repr()}"

    def _follow(self, sites: _core.Sites) -> tuple[_core.Sites, _core.KernelMap]:
        raise NotImplementedError


class Conv(Convolution):
    """MinkowskiConvolution. With stride 1 it keeps the sites, and so is spconv's SubMConv3d too.

    With another stride the outputs are the inputs rounded down to it. An odd kernel is centred on
    the output site, and an even one begins there.
    """

    def _follow(self, sites: _core.Sites) -> tuple[_core.Sites, _core.KernelMap]:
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

    def _follow(self, sites: _core.Sites) -> tuple[_core.Sites, _core.KernelMap]:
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

    def _follow(self, sites: _core.Sites) -> tuple[_core.Sites, _core.KernelMap]:
        return sites.regular(self._window(), self.padding)


class InverseConv(Convolution):
    """spconv's SparseInverseConv3d: the reverse of the `RegularConv` that made its input."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Triple, *, bias: bool = False
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, bias=bias)

    def _follow(self, sites: _core.Sites) -> tuple[_core.Sites, _core.KernelMap]:
        return sites.inverse(self.kernel_size)


class MaxPool(Windowed):
    """Over the inputs that are present in each window, at the sites that `Conv` would lead to."""

    def forward(self, tensor: SparseTensor) -> SparseTensor:
        return checked(tensor)._pool(segments.segment_max, self._window())


class AvgPool(Windowed):
    """As `MaxPool`, with the mean."""

    def forward(self, tensor: SparseTensor) -> SparseTensor:
        return checked(tensor)._pool(segments.segment_mean, self._window())


class BatchNorm(torch.nn.BatchNorm1d):
    """torch.nn.BatchNorm1d on the features."""

    def forward(self, tensor: SparseTensor) -> SparseTensor:  # type: ignore[override]
        return tensor.with_features(super().forward(tensor.features))


class SyncBatchNorm(BatchNorm, nn.SyncBatchNorm):  # type: ignore[misc]
    """shardline.nn.SyncBatchNorm on the features."""


class ReLU(torch.nn.Module):
    """max(0, x) on the features."""

    def forward(self, tensor: SparseTensor) -> SparseTensor:
        return tensor.with_features(tensor.features.relu())
