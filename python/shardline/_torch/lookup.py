"""The operator that looks rows up in any number of tables, and collects their gradient."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from shardline import _core
from shardline._torch import devices, library
from shardline._torch.links import BY_KEY, Link

# As Pooling in ops/embedding/embedding.h, which explains the rest of this file's words too.
UNPOOLED, SUM, MEAN = range(3)
# A layout has these for each feature: table, dim, ids, bags, offsets, pooling and weighted. After
# the last come whether it is joint and whether it is side by side.
FIELDS = 7


class Call(NamedTuple):
    """The operator's arguments, with the ids, offsets and weights of all features end to end."""

    anchors: Tensor
    ids: Tensor
    offsets: Tensor | None
    weights: Tensor | None
    # Those of the features' links, with commas between.
    keys: str
    layout: list[int]
    training: bool


class Plan:
    """What follows from a call's keys and layout."""

    def __init__(self, keys: str, layout: Sequence[int]) -> None:
        self.links = [BY_KEY.get(key) for key in keys.split(",")]
        # By table: the link of its first feature, and its width.
        self.tables: list[Link | None] = []
        self.dims: list[int] = []
        self.values = 0
        features = []
        for at, link in zip(range(0, len(layout), FIELDS), self.links, strict=False):
            table, dim, ids, bags, *rest = layout[at : at + FIELDS]
            if table == len(self.tables):
                self.tables.append(link)
                self.dims.append(dim)
            padding = None if link is None or link.padding is None else link.padding % 2**64
            features.append((table, ids, bags, *rest, padding))
            self.values += bags * dim
        self.native = _core.Lookup(features, self.dims, bool(layout[-2]), bool(layout[-1]))

    def live_links(self) -> list[Link]:
        links = [each for each in self.links if each is not None]
        if len(links) < len(self.links):
            raise ValueError(
                "this program looks up rows in an embedding that no longer exists, or is another "
                "process's; for use elsewhere, export `shardline.nn.to_torch(model)`"
            )
        return links

    def find_distinct(self, call: Call) -> tuple[Tensor, Tensor]:
        """Returns the plan, and what is distinct, on the ids' device."""
        arrays = [each for each in (call.offsets, call.weights) if each is not None]
        plan, distinct = _room_for_plan(call.ids, len(self.tables))
        with devices.kernels_for("embedding", call.ids, *arrays) as kernels:
            kernels.find_distinct(
                self.native, (call.offsets, call.weights, plan), call.ids, distinct
            )
        return plan, distinct

    def note_rows(self, distinct: Tensor) -> None:
        self.native.note_rows(distinct)
        starts = distinct[: len(self.tables) + 1].tolist()
        self.counts = [end - begin for begin, end in itertools.pairwise(starts)]
        self.floats = [count * dim for count, dim in zip(self.counts, self.dims, strict=True)]

    def by_table(self, distinct: Tensor, rows: Tensor) -> list[tuple[Link, Tensor, Tensor]]:
        """The ids and rows of each table that still exists."""
        ids = distinct[len(self.tables) + 1 :][: sum(self.counts)].split_with_sizes(self.counts)
        parts = zip(self.tables, ids, rows.split_with_sizes(self.floats), self.dims, strict=True)
        return [(link, own, flat.view(-1, dim)) for link, own, flat, dim in parts if link]

    def fetch(self, distinct: Tensor, training: bool, rows: Tensor | None) -> None:
        """Those of the distributed tables, in one call. Without `rows`, it is a prefetch."""
        tables = [link and link.table for link in self.tables]
        if models := {table.model for table in tables if table}:
            if len(models) > 1:
                raise ValueError("these embeddings were distributed by different workers")
            numbers = [table.index if table else -1 for table in tables]
            models.pop().fetch(self.native, numbers, distinct, training, rows)


def _room_for_plan(ids: Tensor, tables: int) -> tuple[Tensor, Tensor]:
    count = ids.shape[0]
    return ids.new_empty(count if ids.is_cpu else 3 * count + 1), ids.new_empty(tables + 1 + count)


def _to_host(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """With one wait, if they are on one GPU."""
    if first.device == second.device and not first.is_cpu:
        first = torch.empty_like(first, device="cpu", pin_memory=True).copy_(first, True)
    return first.cpu(), second.cpu()


@library.eager
def prefetch(call: Call) -> None:
    plan = Plan(call.keys, call.layout)
    for link in plan.live_links():
        link.require_live()
    plan.note_rows(distinct := plan.find_distinct(call)[1].cpu())
    plan.fetch(distinct, call.training, None)


def _look_up(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Also returns what the backward pass needs: the plan, and on the host what is distinct."""
    call = Call(*arguments)
    plan, device = Plan(call.keys, call.layout), call.ids.device
    links = plan.live_links()
    places, distinct = plan.find_distinct(call)
    anchors, distinct = _to_host(call.anchors.detach(), distinct)
    for link, values in zip(links, anchors.tolist(), strict=True):
        link.check_before_lookup(values)
    plan.note_rows(distinct)
    pinned = device.type != "cpu"
    rows = torch.empty(sum(plan.floats), dtype=torch.float32, device="cpu", pin_memory=pinned)
    plan.fetch(distinct, call.training, rows)
    if copies := [link for link in links if link.table is None]:
        if len(copies) < len(links):
            raise ValueError("a collection cannot have both distributed embeddings and copies")
        for link, ids, own in plan.by_table(distinct, rows):
            own.copy_(link.rows_of_copy(ids))
    rows = rows.to(device, non_blocking=True)
    output = rows.new_empty(plan.values)
    with devices.of(device) as kernels:
        kernels.pool(plan.native, (call.offsets, call.weights, places), rows, output)
    return output, places, distinct


def _empty_rows(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    call = Call(*arguments)
    tables, dims, _, bags = (call.layout[field:-2:FIELDS] for field in range(4))
    values = sum(count * dim for count, dim in zip(bags, dims, strict=True))
    plan, distinct = _room_for_plan(call.ids, max(tables) + 1)
    return call.ids.new_empty(values, dtype=torch.float32), plan, distinct.to("cpu")


def _collect(
    gradient: Tensor,
    places: Tensor,
    distinct: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    keys: str,
    layout: list[int],
) -> Tensor:
    """Its result is the anchors' own gradient, which makes a compiler keep the call."""
    plan = Plan(keys, layout)
    plan.note_rows(distinct)
    gradient = gradient.float().contiguous()
    sums = gradient.new_empty(sum(plan.floats))
    with devices.of(gradient.device) as kernels:
        kernels.sum_gradients(plan.native, (offsets, weights, places), gradient, sums)
    for link, ids, rows in plan.by_table(distinct, sums):
        if not link.anchor.requires_grad:
            continue
        if link.table is None:
            raise ValueError(
                f"embedding {link.name}: a copy of a distributed embedding cannot be trained; run "
                "it under torch.no_grad(), or freeze it"
            )
        link.table.gradient.receive(ids, rows)
    return gradient.new_zeros((len(plan.links), 3))


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    call = Call(*inputs)
    ctx.save_for_backward(*output[1:], call.offsets, call.weights)
    ctx.description, ctx.anchor_device = (call.keys, call.layout), call.anchors.device


def _backward(ctx: Any, gradient: Tensor, *_: object) -> tuple[Tensor | None, ...]:
    zeros = _collect_gradient(gradient.detach(), *ctx.saved_tensors, *ctx.description)
    return zeros.to(ctx.anchor_device), *[None] * (len(Call._fields) - 1)


look_up = library.define(
    "_look_up(Tensor anchors, Tensor ids, Tensor? offsets, Tensor? weights, str keys, "
    "SymInt[] layout, bool training) -> (Tensor, Tensor, Tensor)",
    _look_up,
    _empty_rows,
    (_keep, _backward),
)
_collect_gradient = library.define(
    "_collect(Tensor gradient, Tensor places, Tensor distinct, Tensor? offsets, Tensor? weights, "
    "str keys, SymInt[] layout) -> Tensor",
    _collect,
    lambda gradient, *rest: gradient.new_empty((len(rest[-1]) // FIELDS, 3), dtype=torch.float32),
)
