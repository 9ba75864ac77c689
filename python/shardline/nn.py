"""Layers that work through the job, and the optimizer of a model that the job shares."""

from typing import Any, Literal

import torch
from torch import Tensor

from shardline import _core
from shardline._with_torch import native

__all__ = ["DistributedOptimizer", "Embedding", "EmbeddingBag", "SyncBatchNorm"]


class _InJob(torch.nn.Module):
    _model: native.Model | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy is not part of the distributed model."""
        return self.__dict__ | {"_model": None}


class _Rows(_InJob):
    def __init__(self, name: str, dim: int, init_range: float, padding_idx: int | None) -> None:
        super().__init__()
        self.name = name
        self.dim = dim
        self.init_range = init_range
        self.padding_idx = padding_idx

    def prefetch(self, ids: Tensor) -> None:
        """Starts to fetch the rows for a later call with these ids.

        In async and stale mode they may then lack the steps that are taken in between. In the
        others it changes no result. Only the last eight prefetches are kept.
        """
        self._shared(ids).prefetch(self.name, ids)

    def extra_repr(self) -> str:
        return f"{self.name!r}, dim={self.dim}"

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


class SyncBatchNorm(_InJob, torch.nn.modules.batchnorm._BatchNorm):
    """As torch.nn.SyncBatchNorm, on the CPU too, and for trainers with unequal numbers of batches.

    In sync, allreduce and hybrid mode it trains on the statistics of all trainers' batches
    together. The trainers that have run it in a step must give that step the same `weight`.
    Anywhere else it is plain batch norm over dimension 1.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self._model is not None and self._model.synchronizes()):
            return super().forward(input)
        self._check_input_dim(input)
        momentum = self.momentum or 0.0
        if self.num_batches_tracked is not None:
            self.num_batches_tracked += 1
            if self.momentum is None:
                momentum = 1 / int(self.num_batches_tracked)
        x = input.float()
        weight = self.weight if self.affine else x.new_ones(self.num_features)
        bias = self.bias if self.affine else x.new_zeros(self.num_features)
        statistics = self.running_mean, self.running_var
        return self._model.batch_norm(x, weight, bias, *statistics, momentum, self.eps).to(
            input.dtype
        )

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2 or input.shape[1] != self.num_features:
            raise ValueError(
                f"batch norm: expected [N, {self.num_features}, ...], got {input.shape}"
            )


class DistributedOptimizer:
    """Takes the steps of a model that the job shares. `Worker.distribute` makes it."""

    def __init__(
        self, worker: _core.Worker, model: torch.nn.Module, options: _core.DistributeOptions
    ) -> None:
        self._network = model
        self._persistent: dict[str, bool] = {}
        layers = [module for module in model.modules() if isinstance(module, _InJob)]
        self._model = native.Model(
            worker,
            self._tensors(),
            [(each.name, each.dim, each.init_range) for each in layers if isinstance(each, _Rows)],
            any(isinstance(each, SyncBatchNorm) for each in layers),
            options,
        )
        for each in layers:
            each._model = self._model
        self._synchronized = self._model.synchronizes()

    def step(self, weight: float = 1) -> bool:
        """Applies and clears the gradients, and leaves the next step's weights in the model.

        In sync, allreduce and hybrid mode the update is the mean of the trainers' gradients by
        their `weight`, such as the batch size. Returns False if it skipped the update, because a
        gradient was not finite.
        """
        self._rebind()
        return self._model.step(weight)

    def zero_grad(self) -> None:
        """Clears the gradients, with the embeddings', which `Module.zero_grad` does not know of."""
        self._rebind()
        self._model.zero_grad()

    def join(self) -> None:
        """Every trainer calls it when it has run out of data, and takes empty steps until all have.

        They then have the same weights and the same step, and may evaluate, save or train on.
        """
        self._rebind()
        self._model.join()

    def _rebind(self) -> None:
        """The program may have replaced tensors, or whole layers, since the last call."""
        self._model.rebind(self._tensors())
        if self._synchronized and any(
            isinstance(each, SyncBatchNorm) and each._model is None
            for each in self._network.modules()
        ):
            raise ValueError(
                "a SyncBatchNorm is new since the model was distributed, and is not synchronised"
            )

    def _tensors(self) -> "native.Tensors":
        buffers = dict(self._network.named_buffers(remove_duplicate=False))
        if buffers.keys() != self._persistent.keys():
            saved = self._network.state_dict()
            self._persistent = {name: name in saved for name in buffers}
        return (
            list(self._network.named_parameters(remove_duplicate=False)),
            [(name, buffer) for name, buffer in buffers.items() if self._persistent[name]],
        )
