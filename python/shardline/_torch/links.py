"""What lies behind an embedding module: a table of the job, or for a copy what differs from one."""

import functools
import random
import uuid
import weakref
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shardline import _core
from shardline._torch.row_gradient import Anchor, RowGradient
from shardline._torch.stamps import UNTOUCHED, History, Stamp

# An anchor's values are multiples of this, which is too little to show in a loss or a norm.
UNIT = 2.0**-40
# It leaves the program's own random numbers alone.
_RANDOM = random.SystemRandom()


class RowSource(Protocol):
    """A distributed model's core, or read-only pservers."""

    def pull(self, embedding: int, ids: Tensor, rows: Tensor) -> None: ...

    def fetch(
        self,
        lookup: _core.Lookup,
        embeddings: Sequence[int],
        distinct: Tensor,
        training: bool,
        rows: Tensor | None,
    ) -> None: ...


class Table:
    """One table of a distributed model, or of one that is bound to read-only pservers."""

    # What `Embedding.table` is.
    public: Any

    def __init__(self, name: str, dim: int, index: int, gradient: RowGradient) -> None:
        self.name, self.dim, self.index, self.gradient = name, dim, index, gradient
        self.links: list[Link] = []
        self.changed_at = 0

    def attach(self, model: RowSource, history: History) -> None:
        self.model, self.history = model, history

    def pull(self, ids: Tensor) -> Tensor:
        rows = torch.empty((len(ids), self.dim), dtype=torch.float32, device="cpu")
        self.model.pull(self.index, ids, rows)
        return rows

    def warn_copies(self, ids: NDArray[np.uint64], deleting: bool) -> None:
        """Before the program assigns or deletes rows. A deletion is meant for the copies too."""
        vector = torch.from_numpy(ids.view(np.int64).flatten())
        for copy in self.copies():
            if deleting:
                copy.drop_rows(vector)
            else:
                copy.keep_rows(self, vector)

    def copies(self) -> list["Link"]:
        return [copy for link in self.links for copy in link.copies if copy.live() is link]


class Link:
    """That of one module.

    PyTorch's habits write to parameters, and the anchor's three values show what they meant for
    the rows. A distributed module has (0, 1, t), where t changes with every step, and any other
    value is an error. A copy has (1, 0, s). If that becomes (a, b, a s + b t), as in a moving
    average, the copy's rows are to become a times its own plus b times the table's. A copy stores
    only the rows that the job has changed since it was made.
    """

    anchor: Anchor
    _places: dict[int, int]
    _rows: Tensor

    def __init__(self, name: str, padding: int | None, expected: Stamp | None = None) -> None:
        self.name, self.padding = name, padding
        self.key = uuid.uuid4().hex
        BY_KEY[self.key] = self
        self.table: Table | None = None
        # That of a `state_dict` that was loaded, until the rows are found to match it.
        self.expected = expected
        self.copies: weakref.WeakSet[Link] = weakref.WeakSet()
        self._ticks = 0
        self._source: Link | None = None
        self._signature = _RANDOM.randrange(128, 256) / 64
        self._forget(UNTOUCHED)

    def __reduce__(self) -> tuple[Any, ...]:
        return Link, (self.name, self.padding, self.stamp())

    def __deepcopy__(self, memo: object) -> "Link":
        copy = Link(self.name, self.padding, self.stamp())
        copy._source = ancestor = self
        if self.table is None and (live := self.live()) is not None:
            self._blend(live)
            copy._places, copy._rows, copy._fault = (
                dict(self._places),
                self._rows.clone(),
                self._fault,
            )
        copy._stamp = self.stamp()
        while ancestor is not None:
            ancestor.copies.add(copy)
            ancestor = ancestor._source  # type: ignore[assignment]
        return copy

    def live(self) -> "Link | None":
        """The distributed link that this is, or is a copy of."""
        if self.table is not None:
            return self
        return None if self._source is None else self._source.live()

    def distribute(self, table: Table) -> None:
        if self.table is not None and self.expected is None:
            self.expected = self.stamp()
        if self.expected is not None and not any(self.expected[:2]):
            self.expected = None
        self.table, self._source = table, None
        self._forget(UNTOUCHED)
        table.links.append(self)
        self.mark()

    def mark(self) -> None:
        if not self.anchor.is_meta:
            self.anchor.data.copy_(UNIT * torch.tensor([self._marks()], device="cpu"))

    def tick(self) -> float:
        """Counts a step, and returns what to add to the anchor's last mark."""
        before = self._marks()[2]
        self._ticks += 1
        return self._marks()[2] - before

    def stamp(self) -> Stamp:
        if self.table is not None:
            return self.expected or self.table.history.stamp(self.table.changed_at)
        if self.live() is None:
            return self.expected or UNTOUCHED
        return self._stamp if self._found() == self._marks() else _new_stamp()

    def load(self, marks: Tensor | None, stamp: Stamp | None) -> None:
        self.expected = stamp
        live = self.live()
        if live is None or live is self or marks is None or stamp is None:
            return
        own = float(marks[0, 0]) / UNIT
        if own == 0 and live._accepts(stamp):
            self._forget(stamp)
            self.mark()
        elif 0 < own < 1:
            self.anchor.data.copy_(marks)
        elif tuple(stamp) != tuple(self.stamp()):
            self._fault = "it was given a state_dict with other rows, which a state_dict lacks"

    def check_expected(self) -> None:
        if self.expected is not None and not self._accepts(self.expected):
            raise ValueError(
                f"embedding {self.name}: the model was given a state_dict that goes with other "
                "rows than the job has, and a state_dict does not hold rows. Restore them with "
                "worker.load, from a worker.save of the same step. To take only the other weights, "
                "leave out the entries that end in `stamp`"
            )
        self.expected = None

    def require_live(self) -> "Link":
        if (live := self.live()) is None:
            raise ValueError(f"embedding {self.name}: call worker.distribute on its model first")
        return live

    def check_before_lookup(self, values: list[float]) -> None:
        """`values` are the anchor's."""
        live = self.require_live()
        live.check_expected()
        if live is self:
            found = [each / UNIT for each in values]
            if found != self._marks() and self.anchor.dtype != torch.float16:
                raise ValueError(
                    f"embedding {self.name}: its parameter was written to, which cannot change its "
                    "rows; leave it out with shardline.nn.dense_parameters, or for a moving "
                    "average use copy.deepcopy of the model"
                )
            return
        self._blend(live)
        if self._fault:
            raise ValueError(
                f"embedding {self.name}: this copy has lost track of its rows, as {self._fault}. "
                "Make a new copy, or have it use the model's own embedding module"
            )

    def ids_of_copy(self) -> Tensor:
        """Those whose rows may differ from the table's."""
        return _vector(list(self._places))

    def rows_of_copy(self, ids: Tensor) -> Tensor:
        table = self.require_live().table
        assert table is not None
        rows = table.pull(ids)
        if self._places:
            places = _vector([self._places.get(each, -1) for each in ids.tolist()])
            rows[places >= 0] = self._rows[places[places >= 0]]
        return rows

    def keep_rows(self, table: Table, ids: Tensor | None) -> None:
        """On a copy, before the job changes the rows of `ids`."""
        self._blend(self.live() or self)
        if self._fault or ids is None:
            return
        new = [each for each in dict.fromkeys(ids.tolist()) if each not in self._places]
        begin, end = len(self._places), len(self._places) + len(new)
        if end > len(self._rows):
            room = self._rows.new_empty((2 * end - begin, table.dim))
            self._rows = torch.cat([self._rows[:begin].view(begin, table.dim), room])
        if new:
            self._rows[begin:end] = table.pull(_vector(new))
            self._places.update(zip(new, range(begin, end), strict=True))

    def drop_rows(self, ids: Tensor) -> None:
        """On a copy, whose rows of `ids` are then the table's again."""
        own = self.ids_of_copy()
        kept = ~torch.isin(own, ids)
        self._rows = self._rows[: len(own)][kept]
        self._places = {each: place for place, each in enumerate(own[kept].tolist())}

    def lose_track(self, reason: str) -> None:
        self._forget(_new_stamp())
        self._fault = reason
        self.mark()

    def _blend(self, live: "Link") -> None:
        own, other, signature = found = self._found()
        if found == self._marks() or live.table is None:
            return
        mixed = own * self._signature + other * live._marks()[2]
        if not (abs(own + other - 1) < 1e-5 and abs(signature - mixed) < 1e-5):
            self._fault = "its parameter was set to something other than a mean with the model's"
        elif abs(own) < 1e-7:
            self._forget(live.stamp())
        else:
            self._stamp = _new_stamp()
            if self._places and not self._fault:
                current = live.table.pull(self.ids_of_copy())
                self._rows[: len(current)].lerp_(current, other)
        self.mark()

    def _forget(self, stamp: Stamp) -> None:
        self._places = {}
        self._rows = torch.empty(0, dtype=torch.float32, device="cpu")
        self._stamp, self._fault = stamp, ""

    def _accepts(self, stamp: Stamp) -> bool:
        return self.table is not None and self.table.history.accepts(stamp, self.table.changed_at)

    def _marks(self) -> list[float]:
        """They are exact even in bfloat16."""
        if self.table is None:
            return [1.0, 0.0, self._signature]
        return [0.0, 1.0, 1 + self._ticks * 23 % 61 / 64]

    def _found(self) -> list[float]:
        return [each / UNIT for each in self.anchor.tolist()[0]]


BY_KEY: weakref.WeakValueDictionary[str, Link] = weakref.WeakValueDictionary()


def tick(links: list[Link]) -> None:
    """After a step, with one launch for all. It adds, so that the program's changes show."""
    anchors = [link.anchor.data for link in links]
    steps = [
        _step_of(link.tick(), each.device, each.dtype)
        for link, each in zip(links, anchors, strict=True)
    ]
    if links:
        torch._foreach_add_(anchors, steps)


@functools.cache
def _step_of(change: float, device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.tensor([[0, 0, UNIT * change]], device="cpu").to(device, dtype, True)


def _vector(numbers: list[int]) -> Tensor:
    return torch.tensor(numbers, dtype=torch.int64, device="cpu")


def _new_stamp() -> Stamp:
    return _RANDOM.randrange(1, 2**62), 0, -1
