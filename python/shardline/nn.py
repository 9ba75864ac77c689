"""Embeddings whose rows the job holds, and the optimizer of a model that the job shares."""

from typing import Any, Literal

import torch
from torch import Tensor

from shardline import _core
from shardline._with_torch import native

__all__ = ["DistributedOptimizer", "Embedding", "EmbeddingBag"]


class _Rows(torch.nn.Module):
    def __init__(self, name: str, dim: int, init_range: float, padding_idx: int | None) -> None:
        super().__init__()
        self.name = name
        self.dim = dim
        self.init_range = init_range
        self.padding_idx = padding_idx
        self._model: native.Model | None = None

    def prefetch(self, ids: Tensor) -> None:
        """Starts to fetch the rows for a later call with these ids.

        In async and stale mode they may then lack the steps that are taken in between. In the
        others it changes no result. Only the last eight prefetches are kept.
        """
        self._shared(ids).prefetch(self.name, ids)

    def extra_repr(self) -> str:
        return f"{self.name!r}, dim={self.dim}"

    def __getstate__(self) -> dict[str, Any]:
        """A copy is not part of the distributed model."""
        return self.__dict__ | {"_model": None}

    def _shared(self, ids: Tensor) -> native.Model:
        if not isinstance(ids, Tensor):
            raise TypeError(f"embedding {self.name}: expected a tensor, got {type(ids).__name__}")
        if ids.dtype not in (torch.int64, torch.uint64, torch.int32):
            raise TypeError(f"embedding {self.name}: expected ids of int64, got {ids.dtype}")
        if self._model is None:
            raise ValueError(f"embedding {self.name}: call worker.distribute on its model first")
        return self._model

    def _lookup(self, ids: Tensor) -> Tensor:
        return self._shared(ids).lookup(self.name, ids)


class Embedding(_Rows):
    """As torch.nn.Embedding, with a row for every 64-bit id.

    It works once a model that it is part of has been distributed. The rows are in the job's
    checkpoints, and not in `state_dict`. Modules of one `name` share them. A row starts out uniform
    within `init_range` of 0. The id `padding_idx` gives zeros.
    """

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


class EmbeddingBag(_Rows):
    """As torch.nn.EmbeddingBag, with the rows of an `Embedding`. A bag leaves out `padding_idx`."""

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
        places = torch.arange(len(rows), device=ids.device).view(ids.shape)
        padding = None
        if self.padding_idx is not None:
            padding = len(rows)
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


class DistributedOptimizer:
    """Takes the steps of a model that the job shares. `Worker.distribute` makes it."""

    def __init__(
        self, worker: _core.Worker, model: torch.nn.Module, options: _core.DistributeOptions
    ) -> None:
        embeddings = [module for module in model.modules() if isinstance(module, _Rows)]
        persistent = model.state_dict().keys()
        self._model = native.Model(
            worker,
            list(model.named_parameters()),
            [(name, buffer) for name, buffer in model.named_buffers() if name in persistent],
            [(each.name, each.dim, each.init_range) for each in embeddings],
            options,
        )
        for each in embeddings:
            each._model = self._model

    def step(self, weight: float = 1) -> bool:
        """Applies and clears the gradients, and leaves the next step's weights in the model.

        In sync, allreduce and hybrid mode the update is the mean of the trainers' gradients by
        their `weight`, such as the batch size. Returns False if it skipped the update, because a
        gradient was not finite.
        """
        return self._model.step(weight)

    def zero_grad(self) -> None:
        """Clears the gradients, with the embeddings', which `Module.zero_grad` does not know of."""
        self._model.zero_grad()

    def join(self) -> None:
        """Every trainer calls it when it has run out of data, and takes empty steps until all have.

        They then have the same weights and the same step, and may evaluate, save or train on.
        """
        self._model.join()
