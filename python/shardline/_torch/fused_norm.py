"""Batch norm on a matrix, a residual sum and a ReLU, in two passes over the rows each way."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor

from shardline import _core
from shardline._torch import batch_norm, devices, library

NAME = "batch norm"
Layer: TypeAlias = torch.nn.modules.batchnorm._BatchNorm


@library.eager
def normalize(norm: Layer, rows: Tensor, residual: Tensor | None, relu: bool) -> Tensor | None:
    """What `norm` and the other two would give. It is None if the kernels do not take these.

    PyTorch's own layer then either takes them, or says what is wrong.
    """
    model = norm._model if isinstance(norm, batch_norm.SyncBatchNorm) and norm.training else None
    if model is not None and not model.synchronizes():
        model = None
    measures = norm.training or norm.running_mean is None
    if not _suits(norm, rows, residual) or (measures and model is None and len(rows) < 2):
        return None
    tracks = norm.training and norm.track_running_stats
    running = (norm.running_mean, norm.running_var) if tracks or not measures else (None, None)
    momentum = batch_norm.count_batch(norm) if tracks else 0.0
    weight = norm.weight if norm.affine else rows.new_ones(rows.shape[1], dtype=_wide(rows))
    bias = norm.bias if norm.bias is not None else torch.zeros_like(weight)
    settings = _Settings(model, measures, relu, running, momentum, norm.eps)
    apply: Any = _Fused.apply
    output: Tensor = apply(
        rows.contiguous(),
        weight,
        bias,
        None if residual is None else residual.contiguous(),
        settings,
    )
    return output


def _wide(rows: Tensor) -> torch.dtype:
    return torch.float32 if rows.dtype in library.NARROW and not rows.is_cpu else rows.dtype


def _suits(norm: Layer, rows: Tensor, residual: Tensor | None) -> bool:
    def kind(tensor: Tensor) -> tuple[object, ...]:
        return tensor.shape, tensor.dtype, tensor.device

    wanted = rows.shape[1:], _wide(rows), rows.device
    vectors = norm.weight, norm.bias, norm.running_mean, norm.running_var
    return (
        rows.shape[1:] == (norm.num_features,)
        and _wide(rows) in (torch.float32, torch.float64)
        and (rows.is_cpu or rows.device.type in devices.LIBRARIES)
        and all(each is None or (kind(each) == wanted and each.is_contiguous()) for each in vectors)
        and (residual is None or kind(residual) == kind(rows))
    )


@dataclass
class _Settings:
    # Set if the statistics are those of all trainers.
    model: _core.Model | None
    measures: bool
    relu: bool
    running: tuple[Tensor | None, Tensor | None]
    momentum: float
    epsilon: float

    def joint(self, sums: Tensor, rows: list[int]) -> tuple[Tensor, list[float]]:
        if self.model is None:
            return sums, list(rows)
        total, counts = batch_norm.sum_over_trainers(self.model, sums.sum(0), rows)
        return total[None], counts


def _empty_sums(x: Tensor) -> Tensor:
    return x.new_empty((_core.norm_stripes(len(x)), 2, x.shape[1]), dtype=torch.float64)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, how: _Settings
    ) -> Tensor:
        sums, count = None, 0.0
        if how.measures:
            with devices.of(x.device) as kernels:
                kernels.sum_moments(x, own := _empty_sums(x))
            sums, (count,) = how.joint(own, [len(x)])
        moments, output = weight.new_empty((2, len(weight))), x.new_empty(x.shape)
        with devices.of(x.device) as kernels:
            kernels.normalize(
                _core.Norm(x, weight, moments, output, how.relu, count),
                _core.NormForward(bias, residual, sums, *how.running, how.momentum, how.epsilon),
            )
        ctx.save_for_backward(x, weight, moments, output if how.relu else None)
        ctx.how, ctx.count = how, count
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        """The gradients of weight and bias are this trainer's own, to be averaged later."""
        library.refuse_second_derivative(f"fused {NAME}", torch.is_grad_enabled())
        saved = [None if each is None else each.contiguous() for each in ctx.saved_tensors]
        gradient, (x, weight, _, _) = gradients[0].contiguous(), saved
        assert x is not None and weight is not None
        norm = _core.Norm(*saved, ctx.how.relu, ctx.count)
        with devices.of(x.device) as kernels:
            kernels.sum_norm_gradients(norm, gradient, own := _empty_sums(x))
        sums = ctx.how.joint(own, [])[0] if ctx.how.measures else None
        of_x, of_weight, of_bias = (torch.empty_like(each) for each in (x, weight, weight))
        of_residual = torch.empty_like(x) if ctx.needs_input_grad[3] else None
        with devices.of(x.device) as kernels:
            kernels.normalize_backward(
                norm, _core.NormBackward(gradient, own, sums, of_x, of_residual, of_weight, of_bias)
            )
        return of_x, of_weight, of_bias, of_residual, None
