from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardline import _core


def as_ids(table: str, ids: ArrayLike) -> NDArray[np.uint64]:
    array = np.asarray(ids)
    if array.size == 0:
        return np.empty(array.shape, np.uint64)
    if array.dtype not in (np.int64, np.uint64):
        raise TypeError(f"table {table}: expected ids of int64 or uint64, got {array.dtype}")
    return np.require(array, requirements=("C", "A")).view(np.uint64)


class Table:
    """A row of `dim` floats for every 64-bit id. `Worker.open_table` makes it.

    An embedding module has one too, as its `table`.

    Ids are an int64 or uint64 array of any shape, and may repeat. Their rows are a float32 array of
    that shape and one more axis. Contiguous arrays are read and filled where they are.
    """

    def __init__(
        self,
        worker: _core.Worker,
        native: _core.Table,
        name: str,
        dim: int,
        before_change: Callable[[NDArray[np.uint64], bool], None] | None = None,
    ) -> None:
        self._worker = worker
        self._native = native
        self._name = name
        self._dim = dim
        self._before_change = before_change

    @property
    def name(self) -> str:
        return self._name

    @property
    def dim(self) -> int:
        return self._dim

    def pull(self, ids: ArrayLike, out: NDArray[np.float32] | None = None) -> NDArray[np.float32]:
        """Returns the rows of `ids`, in `out` if that is given. It stores no new row."""
        if out is None:
            self._worker.pull([room := self._room(ids)])
            return room[2]
        if not (isinstance(out, np.ndarray) and out.flags.carray):
            raise ValueError(f"table {self.name}: out must be a contiguous, writable NumPy array")
        self._worker.pull([self._part(ids, out)])
        return out

    def push(
        self, ids: ArrayLike, gradients: ArrayLike, *, joint: bool = False, wait: bool = True
    ) -> None:
        """As `Worker.push`, for this table alone."""
        self._worker.push([self._part(ids, gradients)], joint, wait)

    def assign(self, ids: ArrayLike, rows: ArrayLike) -> None:
        """Replaces rows, and keeps the optimizer's state. Ids must not repeat."""
        part = self._part(ids, rows)
        if self._before_change:
            self._before_change(part[1], False)
        self._worker.assign([part])

    def delete(self, ids: ArrayLike) -> None:
        """Forgets rows, with their optimizer state and their counts toward admission.

        They have their initial values again, and no later checkpoint has them unless they are
        trained anew. Ids may repeat, and need not be stored. In allreduce mode each trainer has its
        own copy of an embedding, so every trainer must call this, and all of their ids are deleted.
        """
        keys = as_ids(self.name, ids)
        if self._before_change:
            self._before_change(keys, True)
        self._worker.delete(self._native, keys)

    def scan(
        self, batch_rows: int = 65536
    ) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float32]]]:
        """Yields the stored rows as (ids, rows), in batches of at most `batch_rows` and 8 MB.

        They come in no useful order. Training may go on meanwhile: a row that is stored throughout
        comes exactly once. An id of 2**63 or more comes as the int64 that has the same bits.
        """
        position: int | None = 0
        while position is not None:
            ids, rows, position = self._worker.scan(self._native, batch_rows, position)
            if len(ids) > 0:
                yield ids.view(np.int64), rows.reshape(-1, self.dim)

    def __len__(self) -> int:
        """How many rows are stored: those that have been updated or assigned, and not removed."""
        return self._worker.summarize(self._native)[0]

    def __bool__(self) -> bool:
        """Even an empty table has a row for every id."""
        return True

    def __repr__(self) -> str:
        return f"Table({self.name!r}, dim={self.dim})"

    def _part(self, ids: ArrayLike, values: ArrayLike) -> "_core.Part":
        keys, rows = as_ids(self.name, ids), np.asarray(values)
        if rows.dtype != np.float32:
            raise TypeError(f"table {self.name}: expected rows of float32, got {rows.dtype}")
        if rows.shape != (shape := (*keys.shape, self.dim)):
            raise ValueError(f"table {self.name}: expected rows of shape {shape}, got {rows.shape}")
        return self._native, keys, np.require(rows, requirements=("C", "A"))

    def _room(self, ids: ArrayLike) -> "_core.Part":
        keys = as_ids(self.name, ids)
        return self._native, keys, np.empty((*keys.shape, self.dim), np.float32)
