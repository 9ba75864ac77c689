"""PSENet's `select_hard_examples` and `dice`, and BMN's `boundary_match`."""

from typing import Any

import torch
from torch import Tensor

from shardline import _core
from shardline._torch import devices, library


def _like(operation: str, logits: Tensor, other: Tensor) -> Tensor:
    devices.require_one(operation, logits, other)
    library.require_float(operation, logits)
    if other.shape != logits.shape:
        raise RuntimeError(
            f"{operation}: expected tensors of one shape, got {list(logits.shape)} and "
            f"{list(other.shape)}"
        )
    return other.detach().to(logits.dtype).contiguous()


def _empty_selection(logits: Tensor, *_: Tensor) -> Tensor:
    return logits.new_empty(logits.shape, dtype=torch.bool)


def _select(logits: Tensor, text: Tensor, mask: Tensor) -> Tensor:
    selected = _empty_selection(logits)
    with devices.kernels_for("select_hard_examples", logits) as kernels:
        kernels.select_hard_examples(logits, text, mask, selected)
    return selected


def _select_hard_examples(logits: Tensor, text: Tensor, mask: Tensor) -> Any:
    name = "select_hard_examples"
    if logits.dim() != 3:
        raise RuntimeError(f"{name}: expected [images, height, width], got {list(logits.shape)}")
    scores = library.widen(logits.detach()).contiguous()
    return _selection(scores, _like(name, scores, text), _like(name, scores, mask))


def _empty_dice(logits: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    maps = logits.shape[:2]
    return logits.new_empty(maps), logits.new_empty((*maps, 2), dtype=torch.float64)


def _sum_dice(logits: Tensor, targets: Tensor, selected: Tensor) -> tuple[Tensor, Tensor]:
    coefficients, sums = _empty_dice(logits)
    with devices.kernels_for("dice", logits, selected) as kernels:
        kernels.sum_dice(logits, targets, selected, sums)
    return coefficients.copy_(2 * sums[..., 0] / sums[..., 1]), sums


def _dice_gradient(logits: Tensor, *others: Tensor) -> Tensor:
    result = logits.new_empty(logits.shape)
    with devices.kernels_for("dice", logits) as kernels:
        kernels.dice_backward(logits, *(each.contiguous() for each in others), result)
    return result


def _dice_backward(ctx: Any, gradient: Tensor, _: object) -> tuple[Tensor | None, ...]:
    library.refuse_second_derivative("dice", gradient.requires_grad)
    return _spread_dice(*ctx.saved_tensors, gradient), None, None


def _dice(logits: Tensor, targets: Tensor, selected: Tensor) -> Any:
    if logits.dim() != 4:
        raise RuntimeError(
            f"dice: expected [images, maps, height, width], got {list(logits.shape)}"
        )
    shape = [logits.shape[0], *logits.shape[2:]]
    if selected.dtype != torch.bool or list(selected.shape) != shape:
        raise RuntimeError(
            f"dice: expected a selection {shape} of bool, got {library.describe(selected)}"
        )
    scores = library.widen(logits).contiguous()
    return _coefficients(scores, _like("dice", scores, targets), selected.contiguous())[0]


def _empty_samples(rows: Tensor, counts: list[int], margin: float, transposed: bool) -> Tensor:
    """`counts` are the steps, durations, bins and samples in a bin."""
    proposals = _core.valid_proposals(counts, margin)
    size = counts[0] * counts[2] if transposed else proposals
    return rows.new_empty((rows.shape[0], size, rows.shape[2]))


def _multiply(rows: Tensor, counts: list[int], margin: float, transposed: bool) -> Tensor:
    output = _empty_samples(rows, counts, margin, transposed)
    with devices.kernels_for("boundary_match", rows) as kernels:
        kernels.match(counts, margin, transposed, rows.contiguous(), output)
    return output


def _keep_shape(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.matching = inputs[1:3]


def _sample_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    library.refuse_second_derivative("boundary_match", gradient.requires_grad)
    return _sample(gradient, *ctx.matching, True), None, None, None


def _match(features: Tensor, weight: Tensor, durations: int, samples: int, margin: float) -> Any:
    devices.require_one("boundary_match", features, weight)
    if features.dim() != 3 or weight.dim() != 3 or features.shape[1] != weight.shape[1]:
        raise RuntimeError(
            "boundary_match: expected [videos, channels, steps] and [outputs, channels, bins], "
            f"got {list(features.shape)} and {list(weight.shape)}"
        )
    steps, bins = int(features.shape[2]), int(weight.shape[2])
    weighted = library.widen(features.mT @ weight.permute(1, 2, 0).flatten(1))
    rows = weighted.view(features.shape[0], steps * bins, weight.shape[0])
    return _sample(rows, [steps, durations, bins, samples], margin, False)


_selection = library.define(
    "_select(Tensor logits, Tensor text, Tensor mask) -> Tensor", _select, _empty_selection
)
_coefficients = library.define(
    "_dice(Tensor logits, Tensor targets, Tensor selected) -> (Tensor, Tensor)",
    _sum_dice,
    _empty_dice,
    (lambda ctx, inputs, output: ctx.save_for_backward(*inputs, output[1]), _dice_backward),
)
_spread_dice = library.define(
    "_dice_backward(Tensor logits, Tensor targets, Tensor selected, Tensor sums, Tensor gradient) "
    "-> Tensor",
    _dice_gradient,
    lambda logits, *_: logits.new_empty(logits.shape),
)
_sample = library.define(
    "_boundary_sample(Tensor rows, int[] counts, float margin, bool transposed) -> Tensor",
    _multiply,
    _empty_samples,
    (_keep_shape, _sample_backward),
)
library.compose(
    "select_hard_examples(Tensor logits, Tensor text, Tensor mask) -> Tensor", _select_hard_examples
)
library.compose("dice(Tensor logits, Tensor targets, Tensor selected) -> Tensor", _dice)
library.compose(
    "boundary_match(Tensor features, Tensor weight, int durations, int samples_per_bin, "
    "float margin) -> Tensor",
    _match,
)
