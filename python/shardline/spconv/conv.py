"""Convolutions. A weight is [out_channels, *kernel_size, in_channels], as from spconv 2.2 on."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from shardline import _core
from shardline._torch import library
from shardline.sparse._tensor import Link
from shardline.spconv._layout import Sizes, expand, triple
from shardline.spconv._windowed import Windowed
from shardline.spconv.core import ConvAlgo, SparseConvTensor


class SparseConvolution(Windowed):
    """`algo`, `fp32_accum` and `large_kernel_fast_algo` do nothing. Sums never have 16 bits."""

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = 3,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Sizes = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        *,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(
            ndim, window, subm, indice_key, algo, record_voxel_count and not inverse, name
        )
        if groups != 1:
            raise ValueError("a sparse convolution cannot have groups")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.transposed, self.inverse = transposed, inverse
        self.output_padding = expand(ndim, output_padding)
        self.conv1x1 = math.prod(self.kernel_size) == 1 and (subm or math.prod(self.stride) == 1)
        if self.conv1x1 and not subm and any(self.padding):
            raise ValueError("a pointwise convolution cannot have padding")

        def parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

        self.weight = parameter(out_channels, *self.kernel_size, in_channels)
        self.bias: nn.Parameter | None
        self.register_parameter("bias", parameter(out_channels) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = (self.in_channels * math.prod(self.kernel_size)) ** -0.5
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                nn.init.uniform_(parameter, -bound, bound)

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        self._check(input)
        if input.features.shape[1] != self.in_channels:
            raise ValueError(f"expected {self.in_channels} channels, got {input.features.shape[1]}")
        if self.conv1x1:
            # spconv reads a pointwise layer's memory as [in, out], whatever its shape says.
            matrix = self.weight.reshape(self.in_channels, self.out_channels)
            output = input.replace_feature(_product(input.features, matrix, self.bias))
        else:
            output = self._invert(input) if self.inverse else self._convolve(input)
        return output if add_input is None else output + add_input

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}"

    def _by_offset(self) -> Tensor:
        return self.weight.flatten(1, -2).permute(1, 2, 0)

    def _follow(self, sites: _core.Sites) -> Link:
        if not self.transposed:
            return super()._follow(sites)
        # spconv's output grid has the size that it would have without dilation.
        axes = zip(self.output_padding, self.kernel_size, self.dilation, strict=True)
        extra = [padding - (size - 1) * (dilation - 1) for padding, size, dilation in axes]
        return sites.regular_transposed(self._window(), triple(self.padding, 0), triple(extra, 0))

    @library.eager
    def _convolve(self, input: SparseConvTensor) -> SparseConvTensor:
        tensor, weight = input._sparse(), self._by_offset()
        link = tensor._link(self._follow)
        output = self._finish(input, tensor._convolve(weight, self.bias, link), link)
        if not (self.subm and input._layout().has_repeats):
            return output
        # At the centre, each row reads itself rather than the first row of its site.
        own = _product(
            input.features - input._layout().spread(tensor), weight[len(weight) // 2], None
        )
        return output + own.to(output.features.dtype)

    @library.eager
    def _invert(self, input: SparseConvTensor) -> SparseConvTensor:
        what = f"the inverse convolution of indice_key {self.indice_key}"
        kept = input.find_indice_pair(self.indice_key)
        if kept is None or kept.is_subm:
            raise ValueError(f"{what} needs an earlier SparseConv or pool with that key")
        if kept.ksize != self.kernel_size:
            raise ValueError(f"{what} needs the kernel size {kept.ksize}, not {self.kernel_size}")
        unchanged = all(
            each.describes(each.indices, each.shape) for each in (kept.input, kept.output)
        )
        if not (unchanged and kept.output.has_rows_of(input._layout())):
            raise ValueError(f"{what} needs the very indices that the earlier layer had and gave")
        link = kept.input.sites, kept.map.transposed()
        output = kept.output.gather(input.features)._convolve(self._by_offset(), self.bias, link)
        return input._moved(kept.input.spread(output), kept.input)


def _product(features: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    return nn.functional.linear(features, matrix.T, bias)


class _Plain(SparseConvolution):
    subm = transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        **options: Any,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        options |= {"indice_key": indice_key, "algo": algo}
        options |= {"subm": self.subm, "transposed": self.transposed}
        super().__init__(self.ndim, in_channels, out_channels, *window, groups, bias, **options)


class _Submanifold(_Plain):
    subm = True


class _Transposed(_Plain):
    transposed = True


class _Inverse(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        indice_key: str,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        **options: Any,
    ) -> None:
        options |= {"indice_key": indice_key, "algo": algo, "bias": bias, "inverse": True}
        super().__init__(self.ndim, in_channels, out_channels, kernel_size, **options)


class SparseConv1d(_Plain):
    ndim = 1


class SparseConv2d(_Plain):
    ndim = 2


class SparseConv3d(_Plain):
    ndim = 3


class SubMConv1d(_Submanifold):
    ndim = 1


class SubMConv2d(_Submanifold):
    ndim = 2


class SubMConv3d(_Submanifold):
    ndim = 3


class SparseConvTranspose1d(_Transposed):
    ndim = 1


class SparseConvTranspose2d(_Transposed):
    ndim = 2


class SparseConvTranspose3d(_Transposed):
    ndim = 3


class SparseInverseConv1d(_Inverse):
    ndim = 1


class SparseInverseConv2d(_Inverse):
    ndim = 2


class SparseInverseConv3d(_Inverse):
    ndim = 3


# MMDetection3D imports these two, whether or not a model uses them. Making one raises an error.
class SparseConv4d(_Plain):
    ndim = 4


class SubMConv4d(_Submanifold):
    ndim = 4
