"""The client of `shardline serve`."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardline import _core
from shardline._table import as_ids

if TYPE_CHECKING:
    import torch

_T = TypeVar("_T")
_Model = TypeVar("_Model", bound="torch.nn.Module")


class Version(NamedTuple):
    """A checkpoint: the name of its folder, its step, and what tells it from any other."""

    name: str
    step: int
    id: str


class Lookup(NamedTuple):
    """The rows by table, and the checkpoint that each pserver used, or None if it was not asked."""

    rows: dict[str, NDArray[np.float32]]
    versions: list[Version | None]


class ServedTable:
    """One table of `ServedTables`. Ids and rows are as in `Table`."""

    def __init__(self, served: "ServedTables", name: str, dim: int) -> None:
        self._served, self.name, self.dim = served, name, dim

    def pull(self, ids: ArrayLike) -> NDArray[np.float32]:
        """An id that the checkpoint lacks has the row that a trainer would start it with."""
        return self._served.lookup({self.name: ids}).rows[self.name]

    def __len__(self) -> int:
        """How many rows the checkpoint stores."""
        return self._served._describe(self.name)[1]

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"ServedTable({self.name!r}, dim={self.dim})"


class ServedTables:
    """Read-only pservers. `shardline.connect` makes it, and any number of threads may use it."""

    def __init__(self, connect: Callable[[], _core.Served]) -> None:
        self._connect = connect
        self._native: _core.Served | None = connect()
        self._dims: dict[str, int] = {}

    def names(self) -> list[str]:
        """Those of the tables that are being served."""
        return list(self._call(_core.Served.describe)[1])

    def versions(self) -> list[Version]:
        """The checkpoint that each pserver is serving."""
        return [Version(*each) for each in self._call(_core.Served.describe)[0]]

    def table(self, name: str) -> ServedTable:
        self._dims[name] = self._describe(name)[0]
        return ServedTable(self, name, self._dims[name])

    def lookup(self, ids: Mapping[str, ArrayLike]) -> Lookup:
        """Reads rows of several tables, with one call to each pserver.

        All the rows from one pserver are of one checkpoint, but each moves to the next by itself.
        """
        parts = []
        for name, own in ids.items():
            keys, dim = as_ids(name, own), self._dims.get(name) or self.table(name).dim
            parts.append((name, keys, np.empty((*keys.shape, dim), np.float32)))
        versions = [each and Version(*each) for each in self._call(_core.Served.pull, parts)]
        return Lookup({name: rows for name, _, rows in parts}, versions)

    def bind(self, model: _Model) -> _Model:
        """Has the embeddings of a model look their rows up here, freezes them, and returns it.

        The model must not be distributed. Its other weights are yours to load.
        """
        from shardline._torch import served

        served.bind(model, self)
        return model

    def _call(self, method: Callable[..., _T], *arguments: object) -> _T:
        native = self._native = self._native or self._connect()
        try:
            return method(native, *arguments)
        except KeyboardInterrupt:
            # It has closed the connections.
            self._native = None
            raise

    def _describe(self, name: str) -> tuple[int, int]:
        versions, tables = self._call(_core.Served.describe)
        if name not in tables:
            raise ValueError(f"{versions[0][0]} has no table {name}; it has {', '.join(tables)}")
        return tables[name]


def connect(addresses: str | Sequence[str], *, timeout: float = 30) -> ServedTables:
    """Connects to the pservers of `shardline serve`, and waits until all have a checkpoint.

    `addresses` has the "host:port" of every one, in any order, as a list or between commas. The
    token and the certificates come from the variables that a trainer uses. A call that a pserver
    has not answered within `timeout` seconds raises JobError, and later calls try it afresh.
    """
    every = [addresses] if isinstance(addresses, str) else list(addresses)
    return ServedTables(lambda: _core.Served(every, timeout))
