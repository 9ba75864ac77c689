"""The operator `sparse_conv`: the arithmetic of every sparse convolution, given its kernel map."""

import itertools
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from shardline import _core
from shardline._torch import devices, library

NAME = "sparse convolution"

_maps: dict[int, tuple[_core.KernelMap, torch.device]] = {}
_numbers = itertools.count()


def handle_of(kernel_map: _core.KernelMap, device: torch.device) -> Tensor:
    """The map as an argument that PyTorch can carry. It is kept while the result's memory lives."""
    _maps[number := next(_numbers)] = kernel_map, device
    handle = torch.tensor([number], device="cpu")
    weakref.finalize(handle.untyped_storage(), _maps.pop, number)
    return handle


def _map_of(handle: Tensor, input: Tensor, weight: Tensor, rows: int) -> _core.KernelMap:
    kernel_map, device = _maps.get(int(handle), (None, None))
    if kernel_map is None or device != input.device:
        raise RuntimeError(f"{NAME}: there is no such kernel map on {input.device}")
    if kernel_map.shape() != (len(weight), len(input), rows):
        raise RuntimeError(f"{NAME}: the kernel map is for other sizes")
    return kernel_map


def _is_fused(kernels: _core.Kernels, weight: Tensor) -> bool:
    if weight.is_cpu:
        library.require_float(NAME, weight)
    return weight.element_size() > 2 and kernels.fuses(*weight.shape[1:])


def _by_offset(
    kernels: _core.Kernels, kernel_map: _core.KernelMap
) -> Iterator[tuple[int, Tensor, Tensor]]:
    sources, targets, starts = kernels.pairs(kernel_map)
    for offset, (begin, end) in enumerate(itertools.pairwise(starts)):
        if begin < end:
            yield offset, sources[begin:end], targets[begin:end]


def _gather_multiply_scatter(
    kernels: _core.Kernels, kernel_map: _core.KernelMap, input: Tensor, weight: Tensor
) -> Tensor:
    """One offset at a time, so that no row is added to twice at once. Sums have 32 bits or more."""
    sums = library.widen(input.new_zeros((kernel_map.shape()[2], weight.shape[2])))
    for offset, sources, targets in _by_offset(kernels, kernel_map):
        products = input.index_select(0, sources).mm(weight[offset])
        sums.index_add_(0, targets, products.to(sums.dtype))
    return sums.to(input.dtype)


def _empty_output(input: Tensor, weight: Tensor, handle: Tensor, rows: int) -> Tensor:
    devices.require_one(NAME, input, weight)
    fits = input.dim() == 2 and weight.dim() == 3 and input.shape[1] == weight.shape[1]
    if not fits or input.dtype != weight.dtype or weight.numel() == 0:
        raise RuntimeError(
            f"{NAME}: the input {library.describe(input)} does not suit the weight "
            + library.describe(weight)
        )
    return input.new_empty((rows, weight.shape[2]))


def _convolve(input: Tensor, weight: Tensor, handle: Tensor, rows: int) -> Tensor:
    output = _empty_output(input, weight, handle, rows)
    kernel_map = _map_of(handle, input, weight, rows)
    with devices.kernels_for(NAME, input) as kernels:
        if not _is_fused(kernels, weight):
            return _gather_multiply_scatter(kernels, kernel_map, input, weight)
        kernels.convolve(kernel_map, input.contiguous(), weight.contiguous(), output)
    return output


def _empty_gradient(
    _: Tensor, input: Tensor, weight: Tensor, __: Tensor, of_weight: bool
) -> Tensor:
    return input.new_empty((weight if of_weight else input).shape)


def _gradient(
    gradient: Tensor, input: Tensor, weight: Tensor, handle: Tensor, of_weight: bool
) -> Tensor:
    result = _empty_gradient(gradient, input, weight, handle, of_weight)
    kernel_map = _map_of(handle, input, weight, len(gradient))
    gradient = gradient.contiguous()
    with devices.kernels_for(NAME, gradient) as kernels:
        if _is_fused(kernels, weight) and of_weight:
            kernels.weight_gradient(kernel_map, input.contiguous(), gradient, result)
        elif _is_fused(kernels, weight):
            kernels.input_gradient(kernel_map, gradient, weight.contiguous(), result)
        elif of_weight:
            result.zero_()
            for offset, sources, targets in _by_offset(kernels, kernel_map):
                result[offset] = input.index_select(0, sources).T @ gradient.index_select(
                    0, targets
                )
        else:
            return _gather_multiply_scatter(kernels, kernel_map.transposed(), gradient, weight.mT)
    return result


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    # The handle is not saved with the others, as a hook might swap it for a copy.
    input, weight, ctx.handle, _ = inputs
    ctx.save_for_backward(input, weight)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    library.refuse_second_derivative(NAME, torch.is_grad_enabled())
    arguments = gradient.contiguous(), *ctx.saved_tensors, ctx.handle
    wanted = ctx.needs_input_grad
    return *(_conv_backward(*arguments, i == 1) if wanted[i] else None for i in (0, 1)), None, None


sparse_conv = library.define(
    "sparse_conv(Tensor input, Tensor weight, Tensor map, SymInt rows) -> Tensor",
    _convolve,
    _empty_output,
    (_keep, _backward),
)
_conv_backward = library.define(
    "_sparse_conv_backward(Tensor gradient, Tensor input, Tensor weight, Tensor map, "
    "bool of_weight) -> Tensor",
    _gradient,
    _empty_gradient,
)
