"""The operator `sparse_conv`: the arithmetic of every sparse convolution, given its kernel map."""

import itertools
import weakref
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


def _allows_tf32() -> bool:
    """As PyTorch's matrix products do. From 2.9 on, the older setting may refuse to be read."""
    matmul = torch.backends.cuda.matmul
    if hasattr(matmul, "fp32_precision"):
        return bool(matmul.fp32_precision == "tf32")
    return bool(matmul.allow_tf32)


def _has_outputs_first(weight: Tensor) -> bool:
    """Whether it lies in memory as spconv's do, and the kernels can take it so."""
    takes_it = not weight.is_cpu and weight.dtype != torch.float64
    return takes_it and not weight.is_contiguous() and weight.permute(2, 0, 1).is_contiguous()


def _as_stored(weight: Tensor) -> tuple[_core.ConvolutionOptions, Tensor]:
    outputs_first = _has_outputs_first(weight)
    options = _core.ConvolutionOptions(not weight.is_cpu and _allows_tf32(), outputs_first)
    return options, weight.permute(2, 0, 1) if outputs_first else weight.contiguous()


def _empty_output(input: Tensor, weight: Tensor, handle: Tensor, rows: int) -> Tensor:
    devices.require_one(NAME, input, weight)
    fits = input.dim() == 2 and weight.dim() == 3 and input.shape[1] == weight.shape[1]
    # A GPU's kernels narrow a float32 weight as they read it.
    narrowed = not input.is_cpu and input.dtype in library.NARROW and weight.dtype == torch.float32
    if not fits or not (narrowed or input.dtype == weight.dtype) or weight.numel() == 0:
        raise RuntimeError(
            f"{NAME}: the input {library.describe(input)} does not suit the weight "
            + library.describe(weight)
        )
    return input.new_empty((rows, weight.shape[2]))


def _convolve(input: Tensor, weight: Tensor, handle: Tensor, rows: int) -> Tensor:
    output = _empty_output(input, weight, handle, rows)
    kernel_map = _map_of(handle, input, weight, rows)
    if weight.is_cpu:
        library.require_float(NAME, weight)
    options, stored = _as_stored(weight)
    with devices.kernels_for(NAME, input) as kernels:
        kernels.convolve(kernel_map, options, input.contiguous(), stored, output)
    return output


def _empty_gradient(
    _: Tensor, input: Tensor, weight: Tensor, __: Tensor, of_weight: bool
) -> Tensor:
    if not of_weight:
        return input.new_empty(input.shape)
    return (
        torch.empty_like(weight) if _has_outputs_first(weight) else weight.new_empty(weight.shape)
    )


def _gradient(
    gradient: Tensor, input: Tensor, weight: Tensor, handle: Tensor, of_weight: bool
) -> Tensor:
    result = _empty_gradient(gradient, input, weight, handle, of_weight)
    kernel_map = _map_of(handle, input, weight, len(gradient))
    gradient = gradient.contiguous()
    options, stored = _as_stored(result if of_weight else weight)
    with devices.kernels_for(NAME, gradient) as kernels:
        if of_weight:
            kernels.weight_gradient(kernel_map, options, input.contiguous(), gradient, stored)
        else:
            kernels.input_gradient(kernel_map, options, gradient, stored, result)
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
