"""Sparse convolution in plain PyTorch: for each offset a gather, a product and a scatter."""

from typing import Any, TypeAlias

import torch
from torch import Tensor

# The rows that an offset reads and those that it adds to, or None if each row reads itself.
Pairs: TypeAlias = tuple[Tensor, Tensor] | None


def keys_of(cells: Tensor) -> Tensor:
    """Cells are z, y, x, from 0 to below 2^15."""
    return (cells * cells.new_tensor([1 << 32, 1 << 16, 1], dtype=torch.int64)).sum(1)


def submanifold_map(cells: Tensor, size: int) -> list[Pairs]:
    keys = keys_of(cells)
    ordered, rows = keys.sort()
    offsets = keys_of(
        torch.cartesian_prod(*[torch.arange(size, device=cells.device) - size // 2] * 3)
    )
    half = []
    for offset in offsets[: len(offsets) // 2]:
        wanted = ordered + offset
        at = torch.searchsorted(ordered, wanted).clamp_(max=len(keys) - 1)
        found = (ordered[at] == wanted).nonzero()[:, 0]
        half.append((rows[at[found]], rows[found]))
    return [*half, None, *((targets, sources) for sources, targets in reversed(half))]


def halving_map(cells: Tensor) -> tuple[Tensor, list[Pairs]]:
    """The coarser cells, and the map to them of a kernel of size and stride 2."""
    keys, parents = torch.unique(keys_of(cells // 2), return_inverse=True)
    corners = (cells % 2 * cells.new_tensor([4, 2, 1])).sum(1)
    children = [(corners == k).nonzero()[:, 0] for k in range(8)]
    coarse = torch.stack([keys >> 32, keys >> 16 & 0xFFFF, keys & 0xFFFF], 1)
    return coarse, [(rows, parents[rows]) for rows in children]


def reverse(pairs: list[Pairs]) -> list[Pairs]:
    return [each and (each[1], each[0]) for each in pairs]


def start(x: Tensor, weight: Tensor, pairs: list[Pairs], rows: int) -> Tensor:
    centre = len(pairs) // 2
    return x @ weight[centre] if pairs[centre] is None else x.new_zeros(rows, weight.shape[2])


class Convolution(torch.autograd.Function):
    """Its backward pass is written out, as autograd would fill a dense gradient for each offset."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, pairs: list[Pairs], rows: int) -> Tensor:
        context.save_for_backward(x, weight)
        context.pairs = pairs
        output = start(x, weight, pairs, rows)
        for matrix, each in zip(weight, pairs, strict=True):
            if each:
                output.index_add_(0, each[1], x.index_select(0, each[0]) @ matrix)
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        wanted = context.needs_input_grad[0]
        of_x = start(gradient, weight.mT, context.pairs, len(x)) if wanted else None
        of_weight = torch.empty_like(weight)
        for k, each in enumerate(context.pairs):
            gathered = gradient.index_select(0, each[1]) if each else gradient
            torch.mm((x.index_select(0, each[0]) if each else x).T, gathered, out=of_weight[k])
            if each and of_x is not None:
                of_x.index_add_(0, each[0], gathered @ weight[k].T)
        return of_x, of_weight, None, None


def convolve(x: Tensor, weight: Tensor, pairs: list[Pairs], rows: int) -> Tensor:
    if torch.is_autocast_enabled(x.device.type):
        x, weight = (each.to(torch.get_autocast_dtype(x.device.type)) for each in (x, weight))
    apply: Any = Convolution.apply
    output: Tensor = apply(x, weight, pairs, rows)
    return output
