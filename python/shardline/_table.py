import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardline import _core


class Table:
    """A row of `dim` floats for every 64-bit id. `Worker.open_table` makes it.

    Ids are an int64 or uint64 array of any shape, and may repeat. Their rows are a float32 array of
    that shape and one more axis. Contiguous arrays are read and filled where they are.
    """

    def __init__(self, worker: _core.Worker, native: _core.Table, name: str, dim: int) -> None:
        self._worker = worker
        self._native = native
        self._name = name
        self._dim = dim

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
        self._worker.assign([self._part(ids, rows)])

    def __repr__(self) -> str:
        return f"Table({self.name!r}, dim={self.dim})"

    def _ids(self, ids: ArrayLike) -> NDArray[np.uint64]:
        array = np.asarray(ids)
        if array.size == 0:
            return np.empty(array.shape, np.uint64)
        if array.dtype not in (np.int64, np.uint64):
            raise TypeError(
                f"table {self.name}: expected ids of int64 or uint64, got {array.dtype}"
            )
        return np.require(array, requirements=("C", "A")).view(np.uint64)

    def _part(self, ids: ArrayLike, values: ArrayLike) -> "_core.Part":
        keys, rows = self._ids(ids), np.asarray(values)
        if rows.dtype != np.float32:
            raise TypeError(f"table {self.name}: expected rows of float32, got {rows.dtype}")
        if rows.shape != (shape := (*keys.shape, self.dim)):
            raise ValueError(f"table {self.name}: expected rows of shape {shape}, got {rows.shape}")
        return self._native, keys, np.require(rows, requirements=("C", "A"))

    def _room(self, ids: ArrayLike) -> "_core.Part":
        keys = self._ids(ids)
        return self._native, keys, np.empty((*keys.shape, self.dim), np.float32)
