"""The modules whose rows the job holds."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor

from shardline import optim
from shardline._table import Table
from shardline._torch import features, lookup
from shardline._torch.features import Feature
from shardline._torch.links import Link
from shardline._torch.row_gradient import Anchor


def dense_parameters(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """As `model.parameters()`, without those that stand for the rows of embeddings."""
    return (each for each in model.parameters() if not isinstance(each, Anchor))


class Rows(torch.nn.Module):
    # TorchScript's tracer reads every other property.
    __jit_unused_properties__: ClassVar[list[str]] = ["table"]

    def __init__(
        self,
        name: str,
        dim: int,
        init_range: float,
        padding_idx: int | None,
        optimizer: optim.Optimizer | None,
        admit_after: int | None,
        evict_after: int | None,
    ) -> None:
        super().__init__()
        if optimizer is not None:
            optim._rule_of(optimizer, dense=False)
        self.name = name
        self.dim = dim
        self.init_range = init_range
        self.padding_idx = padding_idx
        self.optimizer = optimizer
        self.admit_after = admit_after
        self.evict_after = evict_after
        self._adopt()

    @property
    def table(self) -> Table:
        """The job's table of these rows, to count, scan, assign or delete them."""
        if self._link.require_live() is not self._link or self._link.table is None:
            raise ValueError(f"embedding {self.name}: a copy has no table; use the model's own")
        public: Table = self._link.table.public
        return public

    def prefetch(self, ids: Tensor) -> None:
        """Starts to fetch the rows for a later call with these ids.

        In async and stale mode they may then lack the steps that are taken in between. In the
        others it changes no result. Only the last eight prefetches are kept.
        """
        lookup.prefetch(features.gather([features.unpooled(self, ids)]))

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
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # Tracers ask for the tensors themselves, and expect no others.
        if not keep_vars:
            destination[prefix + "stamp"] = torch.tensor(self._link.stamp(), device="cpu")

    def _load_from_state_dict(
        self, state: Any, prefix: str, metadata: Any, strict: bool, missing: list[str], *rest: Any
    ) -> None:
        """Neither entry is needed: without them, a state says nothing of the rows."""
        marks, stamp = state.pop(prefix + "rows", None), state.pop(prefix + "stamp", None)
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, *rest)
        if prefix + "rows" in missing:
            missing.remove(prefix + "rows")
        self._link.load(marks, None if stamp is None else stamp.tolist())

    def _settings(self) -> tuple[object, ...]:
        """What modules that share a table must agree on."""
        return self.dim, self.init_range, self.optimizer, self.admit_after, self.evict_after

    def _feature(
        self, ids: Tensor, offsets: Tensor | None = None, weights: Tensor | None = None
    ) -> Feature:
        if offsets is not None or weights is not None:
            raise ValueError(
                f"embedding {self.name}: only an EmbeddingBag takes offsets or weights"
            )
        return features.unpooled(self, ids)

    def _finish(self, rows: Tensor, ids: Tensor, *_: Tensor | None) -> Tensor:
        """From the rows of a feature that was not pooled to the module's result."""
        return rows.view(*ids.shape, self.dim)


class Embedding(Rows):
    """As torch.nn.Embedding, with a row for every 64-bit id.

    It works once a model that it is part of has been distributed. Modules of one `name` share their
    rows. A row starts out uniform within `init_range` of 0. The id `padding_idx` gives zeros.

    `optimizer`, `admit_after` and `evict_after` are for this table alone, in place of those that
    `distribute` is given.

    The parameter `rows` stands for the rows when PyTorch clips, unscales, clears or freezes. The
    rows themselves are in the job's checkpoints, and `state_dict` has only a `stamp` of them.
    """

    __module__ = "shardline.nn"

    def __init__(
        self,
        name: str,
        dim: int,
        *,
        init_range: float = 0.05,
        padding_idx: int | None = None,
        optimizer: optim.Optimizer | None = None,
        admit_after: int | None = None,
        evict_after: int | None = None,
    ) -> None:
        super().__init__(name, dim, init_range, padding_idx, optimizer, admit_after, evict_after)

    def forward(self, ids: Tensor) -> Tensor:
        """From ids of any shape to rows [..., dim] on the same device."""
        return look_up([self], [(ids,)])[0]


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
        optimizer: optim.Optimizer | None = None,
        admit_after: int | None = None,
        evict_after: int | None = None,
    ) -> None:
        super().__init__(name, dim, init_range, padding_idx, optimizer, admit_after, evict_after)
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self, ids: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """To [bags, dim], from a matrix of ids, or a vector and where each bag starts in it."""
        return look_up([self], [(ids, offsets, per_sample_weights)])[0]

    def _pooling(self, weights: Tensor | None) -> int:
        """What the operator can do. PyTorch does the rest, from a row for each id."""
        if weights is None:
            return {"sum": lookup.SUM, "mean": lookup.MEAN}.get(self.mode, lookup.UNPOOLED)
        learned = weights.requires_grad and torch.is_grad_enabled()
        plain = self.mode == "sum" and weights.dtype == torch.float32 and not learned
        return lookup.SUM if plain else lookup.UNPOOLED

    def _feature(
        self, ids: Tensor, offsets: Tensor | None = None, weights: Tensor | None = None
    ) -> Feature:
        feature, pooling = features.unpooled(self, ids), self._pooling(weights)
        # PyTorch also names what is wrong with bad arguments.
        if pooling == lookup.UNPOOLED or (weights is not None and weights.shape != ids.shape):
            return feature
        if offsets is None and ids.dim() == 2:
            return Feature(self, feature.ids, None, weights, ids.shape[0], pooling)
        if (
            offsets is None
            or ids.dim() != 1
            or offsets.dim() != 1
            or offsets.dtype not in (torch.int32, torch.int64)
        ):
            return feature
        bags = offsets.shape[0] - self.include_last_offset
        return feature if bags < 0 else Feature(self, feature.ids, offsets, weights, bags, pooling)

    def _finish(  # type: ignore[override]
        self,
        rows: Tensor,
        ids: Tensor,
        offsets: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        return pool_in_pytorch(self, rows, ids, offsets, weights)


def pool_in_pytorch(
    bag: Any, rows: Tensor, ids: Tensor, offsets: Tensor | None, weights: Tensor | None
) -> Tensor:
    """From a row for each id to the result of `bag`, which has an `EmbeddingBag`'s settings."""
    places = torch.arange(ids.numel(), device=ids.device).view(ids.shape)

    def pool(values: Tensor, mode: str, factors: Tensor | None = None) -> Tensor:
        return torch.nn.functional.embedding_bag(
            places,
            values,
            offsets,
            mode=mode,
            per_sample_weights=factors,
            include_last_offset=bag.include_last_offset,
        )

    if bag.padding_idx is None:
        return pool(rows, bag.mode, weights)
    # PyTorch's own `padding_idx` would fix the batch size of an exported program.
    real = (ids != bag.padding_idx).reshape(-1, 1)
    if bag.mode == "sum" or weights is not None:
        return pool(rows.where(real, 0), bag.mode, weights)
    counts = pool(real.to(rows.dtype), "sum")
    if bag.mode == "mean":
        return pool(rows.where(real, 0), "sum") / counts.clamp(min=1)
    return pool(rows.where(real, -torch.inf), bag.mode).where(counts > 0, 0)


def look_up(
    modules: Sequence[Rows], arguments: Sequence[Sequence[Any]], may_join: bool = False
) -> list[Tensor]:
    """What each module gives for its arguments, with one lookup for all.

    If `may_join`, there may be one matrix instead, with their results side by side.
    """
    wanted = [module._feature(*own) for module, own in zip(modules, arguments, strict=True)]
    call = features.gather(wanted)
    final = [
        feature.pooling != lookup.UNPOOLED or (isinstance(module, Embedding) and own[0].dim() == 1)
        for module, own, feature in zip(modules, arguments, wanted, strict=True)
    ]
    found = features.split(lookup.look_up(*call)[0], call.layout, may_join and all(final))
    if all(final):
        return found
    return [
        rows if done else module._finish(rows, *own)
        for module, own, done, rows in zip(modules, arguments, final, found, strict=True)
    ]
