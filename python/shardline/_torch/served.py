"""Embeddings whose rows come from `shardline serve`."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shardline import _core
from shardline._torch.embedding import Rows
from shardline._torch.links import Table
from shardline._torch.row_gradient import RowGradient
from shardline._torch.stamps import History


class _Source:
    """Stands where a distributed model's links have the core."""

    def __init__(self, pull: Callable[[list[Any]], object], tables: list[Table]) -> None:
        self._pull, self._tables = pull, tables

    def pull(self, embedding: int, ids: Tensor, rows: Tensor) -> None:
        self._pull([(self._tables[embedding].name, ids.numpy().view(np.uint64), rows.numpy())])

    def fetch(
        self,
        lookup: _core.Lookup,
        embeddings: Sequence[int],
        distinct: Tensor,
        training: bool,
        rows: Tensor | None,
    ) -> None:
        if rows is None:
            return
        starts, ids = np.split(distinct.numpy().view(np.uint64), [len(embeddings) + 1])
        rest, parts = rows.numpy(), []
        for number, (begin, end) in zip(
            embeddings, itertools.pairwise(starts.tolist()), strict=True
        ):
            table = self._tables[number]
            own, rest = np.split(rest, [(end - begin) * table.dim])
            parts.append((table.name, ids[begin:end], own))
        self._pull(parts)


def bind(model: torch.nn.Module, served: Any) -> None:
    modules = [each for each in model.modules() if isinstance(each, Rows)]
    if not modules:
        raise ValueError("the model has no embedding of shardline.nn")
    tables: dict[str, Table] = {}
    for each in modules:
        if each._link.table is not None and not isinstance(each._link.table.model, _Source):
            raise ValueError(f"embedding {each.name}: it is being trained; bind a new model")
        if (found := served.table(each.name)).dim != each.dim:
            raise ValueError(
                f"embedding {each.name}: rows of {each.dim} floats, but {found.dim} are served"
            )
        if each.name not in tables:
            tables[each.name] = Table(each.name, each.dim, len(tables), RowGradient(lambda: None))
            tables[each.name].public = found
    source = _Source(functools.partial(served._call, _core.Served.pull), list(tables.values()))
    for table in tables.values():
        # The rows move on by themselves, so any `state_dict` goes with them.
        table.attach(source, History(lambda: 0, number=1, step=0, loaded=True))
    for each in modules:
        each.requires_grad_(False)
        each._link.distribute(tables[each.name])
