import bisect
import contextlib
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Self, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardline import _core, _sums, optim
from shardline._table import Table

if TYPE_CHECKING:
    import torch

    from shardline._graph import Graph
    from shardline.nn import DistributedOptimizer

Mode: TypeAlias = Literal["async", "stale", "sync", "geo", "allreduce", "hybrid"]
Wire: TypeAlias = Literal["float32", "bfloat16", "float16"]
_T = TypeVar("_T")


def _choose(what: str, name: str, choices: Mapping[str, _T]) -> _T:
    if name not in choices:
        raise ValueError(f"{what} must be one of {', '.join(choices)}, not {name!r}")
    return choices[name]


def _options(
    mode: Mode | None,
    seed: int,
    admit_after: int,
    evict_after: int,
    wire: Wire,
    staleness: int,
    clip_norm: float = 0,
    geo_steps: int = 10,
    merge_steps: int = 1,
    bucket_mb: float = 4,
) -> tuple[Callable[[_core.UpdateRule, _core.UpdateRule], _core.DistributeOptions], str]:
    """What makes them from the two rules, and why rows may change between steps, if they may."""
    chosen = None if mode is None else _choose("mode", mode, _core.Mode.__members__)
    sent_as = _choose("wire", wire, _core.Wire.__members__)
    retention = _core.Retention(admit_after, evict_after)
    rest = seed, retention, clip_norm, staleness, geo_steps, sent_as, merge_steps, bucket_mb
    unseen = "evict_after or merge_steps changes them unseen" * (evict_after > 0 or merge_steps > 1)
    return lambda dense, rows: _core.DistributeOptions(chosen, dense, rows, *rest), unseen


class LoadReport(NamedTuple):
    """The names of tables and tensors. One whose shape has changed is both missing and unexpected.

    The job has the `missing` ones and the checkpoint does not, so they are as they were. The
    checkpoint has the `unexpected` ones and the job does not.
    """

    loaded: list[str]
    missing: list[str]
    unexpected: list[str]


class Worker:
    """A trainer's place in its job. `shardline.init` makes it.

    It opens tables, distributes one model, or both. Calls take effect in the order they are made,
    release the GIL, and never wait without a deadline. Ctrl-C ends a call that is blocked, and the
    job with it. A bad argument raises TypeError or ValueError, and a failure of the job JobError.
    """

    def __init__(self, native: _core.Worker) -> None:
        self._native = native
        self._closed = False
        self._optimizer: DistributedOptimizer | None = None

    @property
    def rank(self) -> int:
        return self._native.rank()

    @property
    def trainers(self) -> int:
        return self._native.trainers()

    @property
    def step(self) -> int:
        """The steps that this trainer has taken, counting those of a loaded checkpoint."""
        return self._native.step()

    @property
    def restarted(self) -> bool:
        """Whether an earlier process was this trainer. `step` goes on from its last push."""
        return self._native.restarted()

    @property
    def stop_requested(self) -> bool:
        """Whether a process of the job has had SIGTERM, after which all should save and close.

        Once this has been read, SIGTERM only sets it, unless the program has a handler of its own.
        The trainers of a model in lockstep all see it after the same step.
        """
        return self._native.stop_requested()

    @property
    def closed(self) -> bool:
        return self._closed

    def open_table(
        self,
        name: str,
        dim: int,
        optimizer: optim.Optimizer,
        *,
        init_range: float = 0.05,
        seed: int = 0,
        admit_after: int = 0,
        evict_after: int = 0,
        wire: Wire = "float32",
    ) -> Table:
        """Opens a table. Every trainer that uses it gives the same settings.

        A row starts out uniform within `init_range` of 0, fixed by (seed, name, id). It is stored
        once `admit_after` updates have named it, and forgotten when `evict_after` have passed it
        over. 0 turns either rule off. Rows are pulled and gradients pushed as `wire`, and stored as
        float32.
        """
        rule = optim._rule_of(optimizer, dense=False)
        retention = _core.Retention(admit_after, evict_after)
        sent_as = _choose("wire", wire, _core.Wire.__members__)
        native = self._native.open_table(name, dim, rule, init_range, seed, retention, sent_as)
        return Table(self._native, native, name, dim)

    def open_graph(
        self, path: str | os.PathLike[str] = "", *, seed: int = 0, **options: object
    ) -> "Graph":
        """Has the pservers read a graph, each its own part. Every trainer opens the same one.

        The arguments are those of `io.read_graph`. With `normalize=True` the features are
        standardised by the training nodes. The files must be where the pservers may read, as with
        `init(pserver={"read_from": folder})`.
        """
        from shardline._graph import Graph

        return Graph(
            _core.Graph(self._native, os.fsencode(path), _core.GraphSource(**options), seed)
        )

    def pull(self, ids: Mapping[Table, ArrayLike]) -> dict[Table, NDArray[np.float32]]:
        """Reads rows of several tables, with one call to each pserver."""
        parts = [self._own(table)._room(own) for table, own in ids.items()]
        self._native.pull(parts)
        return {table: rows for table, (_, _, rows) in zip(ids, parts, strict=True)}

    def push(
        self,
        gradients: Mapping[Table, tuple[ArrayLike, ArrayLike]],
        *,
        joint: bool = False,
        wait: bool = True,
    ) -> None:
        """Takes one step, with the ids and gradients of each table. Those of equal ids are summed.

        A `joint` push is summed with every other trainer's of this step into one update. Without
        `wait` it returns once the gradients are copied, and a later call reports any failure. A
        value that is not finite refuses the whole push.

        Beside a distributed model it takes no step, and the optimizer's next step applies it.
        """
        parts = [self._own(table)._part(*own) for table, own in gradients.items()]
        self._native.push(parts, joint, wait)

    def distribute(
        self,
        model: "torch.nn.Module",
        optimizer: "optim.Optimizer | torch.optim.Optimizer",
        *,
        embedding_optimizer: optim.Optimizer | None = None,
        mode: Mode | None = None,
        seed: int = 0,
        clip_norm: float = 0,
        staleness: int = 4,
        geo_steps: int = 10,
        admit_after: int = 0,
        evict_after: int = 0,
        wire: Wire = "float32",
        merge_steps: int = 1,
        bucket_mb: float = 4,
    ) -> "DistributedOptimizer":
        """Has the job share a model's weights, and returns what takes its steps.

        Every trainer calls it once, with the model on its device. All then have trainer 0's
        weights. Parameters must be float32, unless they are frozen. Buffers of finite float32
        values, such as batch norm's statistics, are averaged, and a checkpoint has every buffer.

        `optimizer` is a rule of `shardline.optim`, which works in every mode, or any optimizer of
        PyTorch's. That works in a process that is alone and in the modes allreduce and hybrid, and
        gradients are then averaged as each backward pass ends, as in DistributedDataParallel.
        Embeddings without an `optimizer` of their own follow `embedding_optimizer`, or else the
        same rule or their parameter group.

        A step starts from any change that the program has made to the weights, which trainers in
        lockstep must all make alike. Only where pservers apply the optimizer, in async, stale and
        sync mode, is a change to a parameter refused with ValueError.

        `mode` is by default async, or allreduce for several trainers that have no pservers. With an
        optimizer of PyTorch's and pservers it is hybrid. `seed` is that of the embeddings. The rest
        are as the flags of `shardline train`.
        """
        from shardline.nn import DistributedOptimizer

        if optimizer is None:
            raise TypeError(
                "expected an optimizer; distribute_embeddings leaves the dense part out"
            )
        options = _options(
            mode,
            seed,
            admit_after,
            evict_after,
            wire,
            staleness,
            clip_norm,
            geo_steps,
            merge_steps,
            bucket_mb,
        )
        self._optimizer = DistributedOptimizer(
            self._native, model, optimizer, embedding_optimizer, True, *options
        )
        return self._optimizer

    def distribute_embeddings(
        self,
        model: "torch.nn.Module",
        optimizer: optim.Optimizer,
        *,
        dense_optimizer: "torch.optim.Optimizer | None" = None,
        mode: Mode | None = None,
        seed: int = 0,
        staleness: int = 4,
        admit_after: int = 0,
        evict_after: int = 0,
        wire: Wire = "float32",
    ) -> "DistributedOptimizer":
        """Has the job share only a model's embeddings. DDP, Lightning or you keep the rest in step.

        The result updates the rows by `optimizer`. If it is given a `dense_optimizer`, it steps
        that too, so that a loop needs only one. A checkpoint has the rest of the model as the
        trainer that saves it has it.

        By default a step applies the mean of all trainers' gradients: the mode is hybrid, or
        allreduce without pservers. The other arguments are as for `distribute`.
        """
        import torch

        from shardline.nn import DistributedOptimizer

        optim._rule_of(optimizer, dense=False)
        if not isinstance(dense_optimizer, torch.optim.Optimizer | None):
            raise TypeError(f"expected a dense_optimizer of PyTorch's, got {dense_optimizer!r}")
        options = _options(mode, seed, admit_after, evict_after, wire, staleness)
        self._optimizer = DistributedOptimizer(
            self._native, model, dense_optimizer, optimizer, False, *options
        )
        return self._optimizer

    def flush(self) -> None:
        """Waits until the job's weights include all of this trainer's steps."""
        self._native.flush()

    def all_gather(self, value: bytes) -> list[bytes]:
        """Flushes, waits for every trainer to call it, and returns their values by rank."""
        return self._native.all_gather(value)

    def all_reduce(self, value: _T) -> _T:
        """As `all_gather`, for the sum of a number, a list or array of them, or a tensor.

        It is meant for metrics. Floats are added as float64, and every trainer gets the same bits.
        """
        total: _T = _sums.over_trainers(value, self.all_gather)
        return total

    def barrier(self) -> None:
        """Flushes, and waits for every trainer to call it."""
        self.all_gather(b"")

    def save(
        self, folder: str | os.PathLike[str], *, reuse: bool = False, increments: int = 0
    ) -> Path | None:
        """Adds a checkpoint to a folder that all processes share, and returns it on trainer 0.

        Trainers that call it wait for each other. When it returns, the folder's latest has all that
        the caller has pushed. It may also be called on one trainer alone.

        If the folder's latest is from a run with other tables or another command line, and was not
        loaded, the checkpoint is written but is not made the latest, and this raises ValueError,
        unless `reuse`.

        Up to `increments` checkpoints in a row have only the rows that changed since the one
        before, which must stay beside them.
        """
        if self._optimizer is not None:
            self._optimizer._before_save()
        path = self._native.save(folder, reuse, increments)
        return path if self.rank == 0 else None

    @overload
    def load(
        self, path: str | os.PathLike[str], *, weights_only: bool = ..., strict: Literal[True] = ...
    ) -> None: ...
    @overload
    def load(
        self, path: str | os.PathLike[str], *, weights_only: bool = ..., strict: Literal[False]
    ) -> LoadReport: ...
    def load(
        self, path: str | os.PathLike[str], *, weights_only: bool = False, strict: bool = True
    ) -> LoadReport | None:
        """Loads a checkpoint, or a folder's latest, wholly or not at all. Every trainer calls it.

        The tables must be open, or the model distributed. Unless `weights_only`, it restores the
        optimizer's state and `step` too. If the number of trainers has changed, all get the lowest
        step that was saved.

        With `strict=False` it takes the tables and tensors whose name and shape match, and returns
        what it took and left. Of one whose optimizer has changed it takes only the weights.
        """
        optimizer = self._optimizer
        with optimizer._loading(weights_only, strict) if optimizer else contextlib.nullcontext():
            if strict:
                self._native.load(path, weights_only)
                return None
            report = LoadReport(*self._native.load_matching(path, weights_only))
        if optimizer and optimizer._model.kept_own_state:
            report.loaded.remove(_core.OWN_OPTIMIZER_STATE)
            for names in report.missing, report.unexpected:
                bisect.insort(names, _core.OWN_OPTIMIZER_STATE)
        return report

    def close(self, error: BaseException | None = None) -> None:
        """Flushes and leaves the job. Given an `error`, ends the job for all, with its text.

        In a `finally` or `except` block, the exception in hand is the error, unless it is
        KeyboardInterrupt or StopIteration.
        """
        if error is None and not isinstance(sys.exception(), (KeyboardInterrupt, StopIteration)):
            error = sys.exception()
        self._close(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._close(error)

    def _close(self, error: BaseException | None) -> None:
        text = None
        if error is not None and not (isinstance(error, SystemExit) and error.code in (None, 0)):
            text = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
        self._closed = True
        if self._optimizer is not None:
            self._optimizer._disconnect()
        self._optimizer = None
        self._native.close(text)

    def _own(self, table: Table) -> Table:
        if not isinstance(table, Table) or table._worker is not self._native:
            raise ValueError(f"{table!r} is not a table of this worker")
        return table
