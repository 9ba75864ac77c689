"""Lays the inputs of embeddings end to end for one lookup, and takes its output apart."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from shardline._torch import devices, library
from shardline._torch.lookup import FIELDS, UNPOOLED, Call


class Feature(NamedTuple):
    """One module's input. The ids are a vector of int64."""

    module: Any
    ids: Tensor
    offsets: Tensor | None
    weights: Tensor | None
    bags: int
    pooling: int


def as_vector(ids: Tensor, name: str) -> Tensor:
    if not isinstance(ids, Tensor):
        raise TypeError(f"embedding {name}: expected a tensor, got {type(ids).__name__}")
    if ids.layout != torch.strided:
        raise ValueError(f"embedding {name}: expected ids, got {library.describe(ids)}")
    if ids.dtype != torch.int64:
        if ids.dtype not in (torch.uint64, torch.int32):
            raise TypeError(f"embedding {name}: expected ids of int64, got {ids.dtype}")
        ids = ids.view(torch.int64) if ids.dtype == torch.uint64 else ids.long()
    if not ids.is_cpu:
        devices.require_usable(ids.device, f"embedding {name}: its input")
    return ids if ids.dim() == 1 else ids.reshape(-1)


def unpooled(module: Any, ids: Tensor) -> Feature:
    vector = as_vector(ids, module.name)
    return Feature(module, vector, None, None, vector.shape[0], UNPOOLED)


def gather(features: Sequence[Feature]) -> Call:
    sizes = [
        (
            each.ids.shape[0],
            each.bags,
            0 if each.offsets is None else each.offsets.shape[0],
            each.pooling,
            int(each.weights is not None),
        )
        for each in features
    ]
    offsets = [each.offsets for each in features if each.offsets is not None]
    weights = [each.weights.detach().reshape(-1) for each in features if each.weights is not None]
    return call_of(
        [each.module for each in features],
        sizes,
        _join([each.ids for each in features]),
        _join(offsets) if offsets else None,
        _join(weights) if weights else None,
        joint=False,
    )


def call_of(
    modules: Sequence[Any],
    sizes: Sequence[Sequence[int]],
    ids: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    joint: bool,
) -> Call:
    """`sizes` has each module's part of a layout from `ids` on."""
    # Modules of one name share their distinct ids, unless only one of them is to have a gradient.
    tables: dict[tuple[str, bool], int] = {}
    anchors = [module._parameters["rows"] for module in modules]
    layout: list[int] = []
    for module, anchor, own in zip(modules, anchors, sizes, strict=True):
        table = tables.setdefault((module.name, anchor.requires_grad), len(tables))
        layout += [table, module.dim, *own]
    side_by_side = all(own[1] == sizes[0][1] for own in sizes)
    return Call(
        anchors[0] if len(anchors) == 1 else torch.cat(anchors),
        ids.contiguous(),
        None if offsets is None else offsets.long().contiguous(),
        None if weights is None else weights.contiguous(),
        ",".join([module._key for module in modules]),
        [*layout, int(joint), 1 if side_by_side else 0],
        torch.is_grad_enabled(),
    )


def split(output: Tensor, layout: list[int], whole: bool) -> list[Tensor]:
    """Into [bags, dim] for each feature, or if `whole` and they are side by side, into one matrix.

    The backward pass joins their gradients in one launch.
    """
    dims, bags = layout[1:-2:FIELDS], layout[3:-2:FIELDS]
    if layout[-1]:
        matrix = output.view(bags[0], sum(dims))
        return [matrix] if whole or len(dims) == 1 else list(matrix.split_with_sizes(dims, 1))
    shapes = list(zip(bags, dims, strict=True))
    parts = output.split_with_sizes([count * dim for count, dim in shapes])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


def _join(vectors: list[Tensor]) -> Tensor:
    return vectors[0] if len(vectors) == 1 else torch.cat(vectors)
