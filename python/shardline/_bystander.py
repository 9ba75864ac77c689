"""What `init()` returns to a helper process that only runs the program's top level again."""

from typing import Any, NoReturn

from shardline import _core
from shardline._errors import JobError
from shardline._worker import Worker


def _refuse(*_: object) -> NoReturn:
    raise JobError(
        "this process was spawned by a trainer, as a DataLoader's worker is, and cannot use the "
        'job; put that call under `if __name__ == "__main__":`'
    )


class _Native:
    """Knows the trainer's place, and hands out tables that cannot be used."""

    def __init__(self) -> None:
        self._rank, self._trainers = _core.place()

    def rank(self) -> int:
        return self._rank

    def trainers(self) -> int:
        return self._trainers

    def open_table(self, *_: object) -> None:
        pass

    def close(self, _: object) -> None:
        pass

    def __getattr__(self, _: str) -> object:
        return _refuse


class Bystander(Worker):
    def __init__(self) -> None:
        native: Any = _Native()
        super().__init__(native)

    def distribute(self, *_: object, **__: object) -> NoReturn:
        _refuse()

    def distribute_embeddings(self, *_: object, **__: object) -> NoReturn:
        _refuse()
