"""Batch norm over the batches of all trainers."""

from typing import Any

import torch
from torch import Tensor

from shardline import _core
from shardline._torch import library


class SyncBatchNorm(torch.nn.modules.batchnorm._BatchNorm):
    """As torch.nn.SyncBatchNorm, on the CPU too, and for trainers with unequal numbers of batches.

    In sync, allreduce and hybrid mode it trains on the statistics of all trainers' batches
    together. The trainers that have run it in a step must give that step the same `weight`.
    Anywhere else it is plain batch norm over dimension 1.
    """

    __module__ = "shardline.nn"
    _model: _core.Model | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy is not part of the distributed model."""
        return self.__dict__ | {"_model": None}

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self._model is None:
            return super().forward(input)
        return self._normalize_jointly(self._model, input)

    @library.eager
    def _normalize_jointly(self, model: _core.Model, input: Tensor) -> Tensor:
        if not model.synchronizes():
            return super().forward(input)
        self._check_input_dim(input)
        momentum = count_batch(self)
        x = input.float()
        mean, variance, count = _measure(model, x.detach())
        if count > 1 and self.running_mean is not None and self.running_var is not None:
            self.running_mean.lerp_(mean, momentum)
            self.running_var.lerp_(variance * (count / (count - 1)), momentum)
        weight = self.weight if self.affine else x.new_ones(self.num_features)
        bias = self.bias if self.affine else x.new_zeros(self.num_features)
        moments = model, mean, variance, count, self.eps
        output: Tensor = _Normalize.apply(x, weight, bias, moments)  # type: ignore[no-untyped-call]
        return output.to(input.dtype)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2 or input.shape[1] != self.num_features:
            raise ValueError(
                f"batch norm: expected [N, {self.num_features}, ...], got {input.shape}"
            )


def count_batch(norm: torch.nn.modules.batchnorm._BatchNorm) -> float:
    """For a training pass. Returns its share in the running statistics."""
    if norm.num_batches_tracked is not None:
        norm.num_batches_tracked += 1
        if norm.momentum is None:
            return 1 / int(norm.num_batches_tracked)
    return norm.momentum or 0.0


def sum_over_trainers(
    model: _core.Model, values: Tensor, counts: list[int]
) -> tuple[Tensor, list[float]]:
    """Both over the trainers, the values as [2, channels] of float64."""
    sums = values.double().flatten()
    on_host = torch.tensor(counts, dtype=torch.float64, device="cpu")
    if model.sums_on_device():
        model.sum(on_host, sums)
        return sums.view(2, -1), on_host.tolist()
    on_host = torch.cat([sums.cpu(), on_host])
    if model.synchronizes():
        model.sum(on_host, None)
    return on_host[: len(sums)].to(values.device).view(2, -1), on_host[len(sums) :].tolist()


def _all_but_channels(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _measure(model: _core.Model, x: Tensor) -> tuple[Tensor, Tensor, float]:
    """Each trainer centres its own values, so that a large mean does not swamp the variance."""
    rows = x.numel() // x.shape[1]
    sums = x.new_zeros((2, x.shape[1]))
    if rows > 0:
        variance, mean = torch.var_mean(x, _all_but_channels(x), correction=0)
        sums = torch.stack([mean.double(), variance + mean.double().square()]) * rows
    sums, (count,) = sum_over_trainers(model, sums, [rows])
    mean, square = sums / max(count, 1)
    return mean.float(), (square - mean.square()).clamp_min(0).float(), count


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, moments: Any) -> Tensor:
        ctx.save_for_backward(x, weight)
        _, mean, variance, _, epsilon = ctx.moments = moments
        if x.numel() == 0:
            return torch.empty_like(x)
        # The function in torch.nn refuses an epsilon of 0.
        return torch.batch_norm(x, weight, bias, mean, variance, False, 0, epsilon, True)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        """The gradients of weight and bias are this trainer's own, to be averaged later."""
        (dy,), (x, weight) = gradients, ctx.saved_tensors
        model, mean, variance, count, epsilon = ctx.moments
        shape = (1, -1, *[1] * (x.dim() - 2))
        scale = (variance + epsilon).rsqrt()
        normal = (x - mean.view(shape)).mul_(scale.view(shape))
        of_bias, of_weight = dy.sum(_all_but_channels(x)), (dy * normal).sum(_all_but_channels(x))
        sums, _ = sum_over_trainers(model, torch.stack([of_bias, of_weight]), [])
        means = (sums / max(count, 1)).float()
        dx = normal.mul_(-means[1].view(shape)).sub_(means[0].view(shape)).add_(dy)
        return dx.mul_((weight * scale).view(shape)), of_weight, of_bias, None
