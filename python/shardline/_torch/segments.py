"""The operators `segment_mean` and `segment_max`."""

from typing import Any

import torch
from torch import Tensor

from shardline._torch import devices, library


def _name(highest: bool) -> str:
    return "segment_max" if highest else "segment_mean"


def _results(
    rows: Tensor, sources: Tensor, offsets: Tensor, highest: bool
) -> tuple[Tensor, Tensor]:
    """The second is for which source each maximum came from."""
    name = _name(highest)
    devices.require_one(name, rows, sources, offsets)
    library.require_float(name, rows)
    if rows.dim() != 2:
        raise RuntimeError(f"{name}: expected a matrix, got {list(rows.shape)}")
    for index in (sources, offsets):
        if index.dim() != 1 or index.dtype != torch.int64:
            raise RuntimeError(f"{name}: expected int64 vectors, got {library.describe(index)}")
    if offsets.shape[0] == 0:
        raise RuntimeError(f"{name}: expected at least one offset")
    count, channels = offsets.shape[0] - 1, rows.shape[1]
    as_wide = torch.int32 if rows.dtype == torch.float32 else torch.int64
    winners = rows.new_empty((count if highest else 0, channels), dtype=as_wide)
    return rows.new_empty((count, channels)), winners


def _reduce(rows: Tensor, sources: Tensor, offsets: Tensor, highest: bool) -> tuple[Tensor, Tensor]:
    output, winners = _results(rows, sources, offsets, highest)
    inputs = sources.contiguous(), offsets.contiguous(), rows.contiguous()
    with devices.kernels_for(_name(highest), rows) as kernels:
        kernels.reduce(_name(highest), *inputs, output, winners if highest else None)
    return output, winners


def _empty_gradient(gradient: Tensor, count: int, *_: object) -> Tensor:
    return gradient.new_empty((count, gradient.shape[1]))


def _spread(
    gradient: Tensor, count: int, sources: Tensor, offsets: Tensor, winners: Tensor, highest: bool
) -> Tensor:
    result = _empty_gradient(gradient, count)
    inputs = sources.contiguous(), offsets.contiguous(), gradient.contiguous()
    with devices.kernels_for(_name(highest), gradient) as kernels:
        kernels.reduce_backward(*inputs, winners.contiguous() if highest else None, result)
    return result


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    rows, sources, offsets, ctx.highest = inputs
    ctx.count = rows.shape[0]
    ctx.save_for_backward(sources, offsets, output[1])


def _backward(ctx: Any, gradient: Tensor, _: object) -> tuple[Tensor | None, ...]:
    library.refuse_second_derivative(_name(ctx.highest), gradient.requires_grad)
    return _segment_backward(gradient, ctx.count, *ctx.saved_tensors, ctx.highest), None, None, None


_segment = library.define(
    "_segment(Tensor input, Tensor sources, Tensor offsets, bool max) -> (Tensor, Tensor)",
    _reduce,
    _results,
    (_keep, _backward),
)
_segment_backward = library.define(
    "_segment_backward(Tensor gradient, SymInt rows, Tensor sources, Tensor offsets, "
    "Tensor winners, bool max) -> Tensor",
    _spread,
    _empty_gradient,
)
segment_mean = library.compose(
    "segment_mean(Tensor input, Tensor sources, Tensor offsets) -> Tensor",
    lambda rows, sources, offsets: _segment(library.widen(rows), sources, offsets, False)[0],
)
segment_max = library.compose(
    "segment_max(Tensor input, Tensor sources, Tensor offsets) -> Tensor",
    lambda rows, sources, offsets: _segment(library.widen(rows), sources, offsets, True)[0],
)
