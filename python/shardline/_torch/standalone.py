"""Copies a model into one that has only PyTorch's own operators."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor

from shardline._table import Table
from shardline._torch import embedding
from shardline._torch.batch_norm import SyncBatchNorm
from shardline._torch.collection import EmbeddingCollection, Inputs, KeyedModules
from shardline._torch.embedding import Embedding, EmbeddingBag, Rows

_Model = TypeVar("_Model", bound=torch.nn.Module)
_ROWS_PER_PULL = 65536


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


# Those of common/random.h, in the signed integers that PyTorch computes with.
_GAMMA = _signed(0x9E3779B97F4A7C15)
_FACTORS = _signed(0xBF58476D1CE4E5B9), _signed(0x94D049BB133111EB)


def _shift(x: Tensor, bits: int) -> Tensor:
    return (x >> bits) & ((1 << (64 - bits)) - 1)


def _mix(x: Tensor) -> Tensor:
    x = (x ^ _shift(x, 30)) * _FACTORS[0]
    x = (x ^ _shift(x, 27)) * _FACTORS[1]
    return x ^ _shift(x, 31)


class StoredRows(torch.nn.Module):
    """A table's rows by ascending id. It computes the initial row of any other id."""

    ids: Tensor
    rows: Tensor
    key: Tensor
    steps: Tensor

    def __init__(self, module: Rows) -> None:
        super().__init__()
        link = module._link
        link.check_before_lookup(module.rows.tolist()[0])
        source = link.require_live().table
        if source is None or not isinstance(table := source.public, Table):
            raise ValueError(f"embedding {module.name}: its rows are served, and cannot be listed")
        _, key, self.init_range, wire = table._worker.summarize(table._native)
        self.wire: torch.dtype = getattr(torch, wire)
        # Id 0 keeps the table from being empty.
        found = [torch.from_numpy(ids) for ids, _ in table.scan()]
        ids = torch.unique(torch.cat([*found, link.ids_of_copy(), link.ids_of_copy().new_zeros(1)]))
        rows = torch.empty((len(ids), table.dim), dtype=torch.float32, device="cpu")
        for first in range(0, len(ids), _ROWS_PER_PULL):
            part = slice(first, first + _ROWS_PER_PULL)
            rows[part] = link.rows_of_copy(ids[part])
        self.register_buffer("ids", ids)
        self.register_buffer("rows", rows)
        self.register_buffer("key", _mix(ids.new_tensor([_signed(key + _GAMMA)])))
        self.register_buffer("steps", ids.new_tensor(range(1, table.dim + 1)) * _GAMMA)
        self.to(module.rows.device)

    def forward(self, ids: Tensor) -> Tensor:
        """From a vector of int64."""
        places = torch.searchsorted(self.ids, ids.contiguous()).clamp(max=self.ids.shape[0] - 1)
        bits = _shift(_mix(_mix(ids ^ self.key)[:, None] + self.steps), 40)
        initial = ((bits.float() * 2.0**-23 - 1) * self.init_range).to(self.wire)
        stored = (self.ids[places] == ids)[:, None]
        return torch.where(stored, self.rows[places], initial.to(self.rows.dtype))


class PlainEmbedding(torch.nn.Module):
    def __init__(self, module: Rows, table: StoredRows) -> None:
        super().__init__()
        self.name, self.dim, self.table = module.name, module.dim, table
        self.padding_idx = None if module.padding_idx is None else _signed(module.padding_idx)
        self.train(module.training)

    def forward(self, ids: Tensor) -> Tensor:
        vector = self._as_int64(ids).reshape(-1)
        rows: Tensor = self.table(vector)
        if self.padding_idx is not None:
            rows = rows.masked_fill((vector == self.padding_idx)[:, None], 0)
        return rows.view(*ids.shape, self.dim)

    def prefetch(self, ids: Tensor) -> None:
        """The rows are here already."""

    def _as_int64(self, ids: Tensor) -> Tensor:
        if ids.dtype not in (torch.int64, torch.uint64, torch.int32):
            raise TypeError(f"embedding {self.name}: expected ids of int64, got {ids.dtype}")
        return ids.long()


class PlainEmbeddingBag(PlainEmbedding):
    def __init__(self, module: EmbeddingBag, table: StoredRows) -> None:
        super().__init__(module, table)
        self.mode, self.include_last_offset = module.mode, module.include_last_offset

    def forward(
        self, ids: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        ids = self._as_int64(ids)
        return embedding.pool_in_pytorch(
            self, self.table(ids.reshape(-1)), ids, offsets, per_sample_weights
        )


class PlainCollection(KeyedModules):
    def forward(self, inputs: Inputs, concatenate: bool = False) -> Any:
        keys, modules, arguments = self._arguments(inputs)
        found = [module(*own) for module, own in zip(modules, arguments, strict=True)]
        if concatenate:
            return torch.cat([each.flatten(1) for each in found], 1)
        return dict(zip(keys, found, strict=True))

    def prefetch(self, inputs: Inputs) -> None:
        """The rows are here already."""


class PlainBatchNorm(torch.nn.modules.batchnorm._BatchNorm):
    def _check_input_dim(self, input: Tensor) -> None:
        """It takes any number of dimensions."""


def _check(name: str, module: torch.nn.Module) -> None:
    if not any(each.__module__.partition(".")[0] == "shardline" for each in type(module).__mro__):
        return
    what = f"to_torch: {name or 'the model'}, a {type(module).__name__},"
    known = Embedding, EmbeddingBag, EmbeddingCollection, SyncBatchNorm
    if type(module).__module__ == __name__:
        return
    if not isinstance(module, known):
        raise TypeError(f"{what} has no equivalent among PyTorch's operators")
    own_forward = all(type(module).forward is not each.forward for each in known)
    if own_forward or module._forward_hooks or module._forward_pre_hooks:
        raise TypeError(
            f"{what} has a forward or a hook of its own, which the copy would lose; "
            "move that into a module around it"
        )


def to_torch(model: _Model) -> _Model:
    """Returns a copy of a distributed model that has its rows, and only PyTorch's own operators.

    It gives the model's outputs, also for ids that training has not seen. What `torch.export` or
    `torch.jit.trace` makes of it runs where Shardline is not installed. The rows must fit in this
    process's memory. Sparse convolutions cannot be copied in this way.
    """
    for name, module in model.named_modules():
        _check(name, module)
    twins: dict[int, Any] = {}
    tables: dict[object, StoredRows] = {}
    for module in model.modules():
        if isinstance(module, Rows):
            # A copy that follows the model, as a moving average does, has rows of its own.
            if (shared := module._link.table or module) not in tables:
                tables[shared] = StoredRows(module)
            twins[id(module)] = (
                PlainEmbeddingBag(module, tables[shared])
                if isinstance(module, EmbeddingBag)
                else PlainEmbedding(module, tables[shared])
            )
    for module in model.modules():
        if isinstance(module, EmbeddingCollection):
            members = {key: twins[id(each)] for key, each in module.items()}
            twins[id(module)] = PlainCollection(members).train(module.training)
    twin = copy.deepcopy(model, twins)
    for module in twin.modules():
        if isinstance(module, SyncBatchNorm):
            module.__class__ = PlainBatchNorm  # type: ignore[assignment]
    return twin
