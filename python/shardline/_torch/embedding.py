"""The modules whose rows the job holds."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, Self

import torch
from torch import Tensor

from shardline._torch import devices, library, lookup
from shardline._torch.links import Link
from shardline._torch.row_gradient import Anchor


def dense_parameters(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """As `model.parameters()`, without those that stand for the rows of embeddings."""
    return (each for each in model.parameters() if not isinstance(each, Anchor))


class Rows(torch.nn.Module):
    def __init__(self, name: str, dim: int, init_range: float, padding_idx: int | None) -> None:
        super().__init__()
        self.name = name
        self.dim = dim
        self.init_range = init_range
        self.padding_idx = padding_idx
        self._adopt()

    def prefetch(self, ids: Tensor) -> None:
        """Starts to fetch the rows for a later call with these ids.

        In async and stale mode they may then lack the steps that are taken in between. In the
        others it changes no result. Only the last eight prefetches are kept.
        """
        self._check(ids)
        if (table := self._link.table) is not None:
            table.model.prefetch(table.index, lookup.ids_on_host(ids), torch.is_grad_enabled())
        elif self._link.live() is None:
            raise ValueError(f"embedding {self.name}: call worker.distribute on its model first")

    def extra_repr(self) -> str:
        return f"{self.name!r}, dim={self.dim}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._adopt()

    def _adopt(self) -> None:
        """Pickling and some moves between devices leave a plain parameter, or a new one."""
        if "_link" not in vars(self):
            self._link = Link(self.name, self.padding_idx)
        if "rows" not in self._parameters:
            self.rows: Any = torch.nn.Parameter(torch.empty(1, 3, dtype=torch.float32))
        self.rows.__class__ = Anchor
        self._key = self._link.key
        if getattr(self._link, "anchor", None) is not self.rows:
            self._link.anchor = self.rows
            self._link.mark()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = self.rows.dtype
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._adopt()
        if self.rows.dtype != before:
            self._link.mark()
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)  # type: ignore[no-untyped-call]
        # Tracers ask for the tensors themselves, and expect no others.
        if not keep_vars:
            destination[prefix + "stamp"] = torch.tensor(self._link.stamp(), device="cpu")

    def _load_from_state_dict(
        self, state: Any, prefix: str, metadata: Any, strict: bool, missing: list[str], *rest: Any
    ) -> None:
        """Neither entry is needed: without them, a state says nothing of the rows."""
        marks, stamp = state.pop(prefix + "rows", None), state.pop(prefix + "stamp", None)
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, *rest)  # type: ignore[no-untyped-call]
        if prefix + "rows" in missing:
            missing.remove(prefix + "rows")
        self._link.load(marks, None if stamp is None else stamp.tolist())

    def _check(self, ids: Tensor) -> None:
        if not isinstance(ids, Tensor):
            raise TypeError(f"embedding {self.name}: expected a tensor, got {type(ids).__name__}")
        if ids.dtype not in (torch.int64, torch.uint64, torch.int32):
            raise TypeError(f"embedding {self.name}: expected ids of int64, got {ids.dtype}")
        if ids.layout != torch.strided:
            raise ValueError(f"embedding {self.name}: expected ids, got {library.describe(ids)}")
        devices.require_usable(ids.device, f"embedding {self.name}: its input")

    def _lookup(self, ids: Tensor) -> Tensor:
        self._check(ids)
        rows: Tensor = lookup.look_up(self.rows, ids, self._key, self.dim, torch.is_grad_enabled())[
            0
        ]
        return rows


class Embedding(Rows):
    """As torch.nn.Embedding, with a row for every 64-bit id.

    It works once a model that it is part of has been distributed. Modules of one `name` share their
    rows. A row starts out uniform within `init_range` of 0. The id `padding_idx` gives zeros.

    The parameter `rows` stands for the rows when PyTorch clips, unscales, clears or freezes. The
    rows themselves are in the job's checkpoints, and `state_dict` has only a `stamp` of them.
    """

    __module__ = "shardline.nn"

    def __init__(
        self, name: str, dim: int, *, init_range: float = 0.05, padding_idx: int | None = None
    ) -> None:
        super().__init__(name, dim, init_range, padding_idx)

    def forward(self, ids: Tensor) -> Tensor:
        """From ids of any shape to rows [..., dim] on the same device."""
        rows = self._lookup(ids)
        if self.padding_idx is None:
            return rows
        return rows.masked_fill_((ids == self.padding_idx).unsqueeze(-1), 0)


class EmbeddingBag(Rows):
    """As torch.nn.EmbeddingBag, with the rows of an `Embedding`. A bag leaves out `padding_idx`."""

    __module__ = "shardline.nn"

    def __init__(
        self,
        name: str,
        dim: int,
        *,
        mode: Literal["sum", "mean", "max"] = "mean",
        include_last_offset: bool = False,
        init_range: float = 0.05,
        padding_idx: int | None = None,
    ) -> None:
        super().__init__(name, dim, init_range, padding_idx)
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self, ids: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """To [bags, dim], from a matrix of ids, or a vector and where each bag starts in it."""
        rows = self._lookup(ids).view(-1, self.dim)
        places = torch.arange(rows.shape[0], device=ids.device).view(ids.shape)
        padding = None
        if self.padding_idx is not None:
            padding = rows.shape[0]
            places.masked_fill_(ids == self.padding_idx, padding)
            rows = torch.nn.functional.pad(rows, (0, 0, 0, 1))
        return torch.nn.functional.embedding_bag(
            places,
            rows,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )
