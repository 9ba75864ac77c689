"""The operator that looks rows up, and whose backward pass collects their gradient."""

from typing import Any

import torch
from torch import Tensor

from shardline._torch import library
from shardline._torch.links import BY_KEY, Link


def ids_on_host(ids: Tensor) -> Tensor:
    """A contiguous copy, as int64."""
    signed = ids.view(torch.int64) if ids.dtype == torch.uint64 else ids
    return signed.to("cpu", torch.int64, copy=True, memory_format=torch.contiguous_format)


def _find(key: str) -> Link:
    if key not in BY_KEY:
        raise ValueError(
            "this program looks up rows in an embedding that no longer exists, or is another "
            "process's; `shardline export` writes rows for use elsewhere"
        )
    return BY_KEY[key]


def _look_up(
    anchor: Tensor, ids: Tensor, key: str, dim: int, training: bool
) -> tuple[Tensor, Tensor]:
    """Also returns the ids, on the host."""
    on_host = ids_on_host(ids)
    rows = _find(key).pull(on_host, training, pinned=not ids.is_cpu)
    return rows.to(ids.device, non_blocking=True), on_host


def _empty_rows(
    anchor: Tensor, ids: Tensor, key: str, dim: int, training: bool
) -> tuple[Tensor, Tensor]:
    rows = ids.new_empty((*ids.shape, dim), dtype=torch.float32)
    return rows, ids.new_empty(ids.shape, dtype=torch.int64, device="cpu")


def _collect(gradient: Tensor, ids: Tensor, key: str) -> Tensor:
    """Its result is the anchor's own gradient, which makes a compiler keep the call."""
    link = BY_KEY.get(key)
    if link is None:
        return gradient.new_zeros((1, 3))
    if link.table is None:
        raise ValueError(
            f"embedding {link.name}: a copy of a distributed embedding cannot be trained; run it "
            "under torch.no_grad(), or freeze it"
        )
    rows, ids = gradient.reshape(-1, gradient.shape[-1]), ids.flatten()
    if link.padding is None:
        link.table.gradient.receive(ids.clone(), rows.clone())
    else:
        kept = (ids != (link.padding + 2**63) % 2**64 - 2**63).nonzero().flatten()
        link.table.gradient.receive(ids[kept], rows.index_select(0, kept.to(rows.device)))
    return gradient.new_zeros((1, 3))


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1])
    ctx.key, ctx.anchor_device = inputs[2], inputs[0].device


def _backward(ctx: Any, gradient: Tensor, _: object) -> tuple[Tensor | None, ...]:
    zeros = _collect_gradient(gradient.detach(), *ctx.saved_tensors, ctx.key)
    return zeros.to(ctx.anchor_device), None, None, None, None


look_up = library.define(
    "_look_up(Tensor anchor, Tensor ids, str key, int dim, bool training) -> (Tensor, Tensor)",
    _look_up,
    _empty_rows,
    (_keep, _backward),
)
_collect_gradient = library.define(
    "_collect(Tensor gradient, Tensor ids, str key) -> Tensor",
    _collect,
    lambda gradient, ids, key: gradient.new_empty((1, 3)),
)
