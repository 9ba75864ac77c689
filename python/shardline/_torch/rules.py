"""Reads the job's update rules from an optimizer's parameter groups, as they are at each step."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import torch

from shardline import _core, optim

Group = dict[str, Any]

NAMESAKES: dict[type, type[optim.Optimizer]] = {
    torch.optim.SGD: optim.SGD,
    torch.optim.Adagrad: optim.Adagrad,
    torch.optim.Adam: optim.Adam,
    torch.optim.AdamW: optim.AdamW,
    torch.optim.SparseAdam: optim.Adam,
}
# The job's rules have none of these.
LACKING = ["amsgrad", "dampening", "initial_accumulator_value", "lr_decay", "maximize"]


@dataclasses.dataclass(frozen=True)
class Rule:
    optimizer: optim.Optimizer
    # Whether Adam is torch.optim.Adam rather than SparseAdam.
    dense: bool

    def native(self) -> _core.UpdateRule:
        return optim._rule_of(self.optimizer, dense=self.dense)

    def has_state(self) -> bool:
        return not (isinstance(self.optimizer, optim.SGD) and self.optimizer.momentum == 0)


def settings_of(optimizer: optim.Optimizer) -> Group:
    """As in a group of its namesake."""
    return {name: value for name, value in vars(optimizer).items() if name != "schedule"}


def tuned(optimizer: optim.Optimizer, group: Group) -> optim.Optimizer:
    own = settings_of(optimizer)
    now = {name: _plain(group[name]) for name in own if name in group}
    return optimizer if now == own else dataclasses.replace(optimizer, **now)


def following(optimizer: torch.optim.Optimizer, group: Group, table: str) -> Rule:
    """The rule for an embedding that is in a group of one of PyTorch's optimizers."""
    kind = NAMESAKES.get(type(optimizer))
    lacking = [name for name in LACKING if group.get(name)]
    if kind is None or lacking:
        what = type(optimizer).__name__ + "".join(f" with {name}" for name in lacking[:1])
        raise TypeError(
            f"embedding {table}: the job cannot update rows by {what}; give an embedding_optimizer "
            "of shardline.optim"
        )
    if kind is optim.Adam and group.get("decoupled_weight_decay"):
        kind = optim.AdamW
    return Rule(tuned(kind(), group), not isinstance(optimizer, torch.optim.SparseAdam))


def _plain(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return tuple(map(_plain, value))
    return value.item() if getattr(value, "shape", None) in ((), (1,)) else value


def _numbers(group: Group) -> Group:
    def is_numeric(value: object) -> bool:
        return (
            all(map(is_numeric, value))
            if isinstance(value, tuple)
            else isinstance(value, (int, float))
        )

    plain = {name: _plain(value) for name, value in group.items() if name != "params"}
    return {name: value for name, value in plain.items() if is_numeric(value)}


def encode(groups: list[Group]) -> str:
    return json.dumps([_numbers(group) for group in groups])


@contextlib.contextmanager
def borrowed(groups: list[Group], encoded: str) -> Iterator[None]:
    """Gives the groups another trainer's settings for a while."""
    own = []
    for group, theirs in zip(groups, json.loads(encoded), strict=True):
        ours = _numbers(group)
        differing = {n: _plain(v) for n, v in theirs.items() if n in ours and _plain(v) != ours[n]}
        own.append({name: group[name] for name in differing})
        group.update(differing)
    try:
        yield
    finally:
        for group, before in zip(groups, own, strict=True):
            group.update(before)
