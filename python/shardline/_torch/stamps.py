"""Tells whether a `state_dict` goes with what the job holds outside it, such as rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shardline import _core

# The history that it is from, the last step that may have changed it, and the step at the time.
Stamp = Sequence[int]
UNTOUCHED = (0, 0, 0)


@dataclass
class History:
    """A job's steps since its start or its last load. All its trainers have the same."""

    count_steps: Callable[[], int]
    number: int
    step: int
    loaded: bool = False
    # None if only the weights were loaded.
    loaded_step: int | None = None

    @classmethod
    def of(cls, worker: _core.Worker) -> "History":
        return cls(worker.step, worker.run() % 2**62 + 1, worker.step())

    def note_steps(self) -> None:
        self.step = self.count_steps()

    def note_load(self, weights_only: bool) -> None:
        self.note_steps()
        self.number += 1
        self.loaded, self.loaded_step = True, None if weights_only else self.step

    def stamp(self, changed_at: int) -> Stamp:
        """For what last changed at that step, or with 0 not within this history."""
        return self.number if changed_at or self.loaded else 0, changed_at, self.step

    def accepts(self, stamp: Stamp, changed_at: int) -> bool:
        if tuple(stamp[:2]) == self.stamp(changed_at)[:2]:
            return True
        return self.loaded and not changed_at and self.loaded_step in (None, stamp[2])
