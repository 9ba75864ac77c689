"""Rules by which the job updates weights. Most have the arguments of a namesake in torch.optim.

Only the rows of a push move or decay. A rule holds no state: that lies with the weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from shardline import _core

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Cosine",
    "Ftrl",
    "Optimizer",
    "Piecewise",
    "Polynomial",
    "RowwiseAdagrad",
    "Schedule",
]


@dataclass(frozen=True)
class Piecewise:
    """From `boundaries[i]` steps on the factor is `factors[i]`, and before the first it is 1."""

    boundaries: Sequence[int]
    factors: Sequence[float]


@dataclass(frozen=True)
class Cosine:
    """Half a cosine wave, from 1 after the warm-up to `final_factor` at `total_steps`."""

    total_steps: int
    final_factor: float = 0


@dataclass(frozen=True)
class Polynomial:
    """As `Cosine`, but by a power of the share of steps that is left."""

    total_steps: int
    final_factor: float = 0
    power: float = 1


@dataclass(frozen=True)
class Schedule:
    """A factor on the learning rate, by the steps that the trainer has taken.

    It first rises in a line from `warmup_start`, or if that is 0 from 1 / `warmup_steps`, to 1.
    """

    decay: Piecewise | Cosine | Polynomial | None = None
    warmup_steps: int = 0
    warmup_start: float = 0


@dataclass(frozen=True, kw_only=True)
class _Shared:
    weight_decay: float = 0
    schedule: Schedule = Schedule()


@dataclass(frozen=True)
class SGD(_Shared):
    """Gradient descent, with momentum if that is not 0."""

    lr: float = 0.001
    momentum: float = 0
    nesterov: bool = False


@dataclass(frozen=True)
class Adagrad(_Shared):
    """Steps that shrink with the sum of each weight's squared gradients."""

    lr: float = 0.01
    eps: float = 1e-10


@dataclass(frozen=True)
class Adam(_Shared):
    """torch.optim.Adam for parameters, and torch.optim.SparseAdam for tables and embeddings."""

    lr: float = 0.001
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8


@dataclass(frozen=True, kw_only=True)
class AdamW(Adam):
    """`Adam` whose decay shrinks the weights instead of adding to the gradient."""

    weight_decay: float = 0.01


@dataclass(frozen=True)
class RowwiseAdagrad(_Shared):
    """`Adagrad` with one sum for a whole row, as FBGEMM's. It is for tables and embeddings only."""

    lr: float = 0.01
    eps: float = 1e-8


@dataclass(frozen=True)
class Ftrl(_Shared):
    """FTRL-Proximal, as TensorFlow's. With an `l1`, weights that have learnt little are 0."""

    lr: float = 0.001
    initial_accumulator_value: float = 0.1
    l1: float = 0
    l2: float = 0
    l2_shrinkage: float = 0
    beta: float = 0


Optimizer: TypeAlias = SGD | Adagrad | Adam | RowwiseAdagrad | Ftrl


def _schedule_of(schedule: Schedule) -> _core.Schedule:
    decay: _core.Piecewise | _core.Cosine | _core.Polynomial
    match schedule.decay or Piecewise((), ()):
        case Piecewise(boundaries, factors):
            decay = _core.Piecewise(boundaries, factors)
        case Cosine(total_steps, final_factor):
            decay = _core.Cosine(total_steps, final_factor)
        case Polynomial(total_steps, final_factor, power):
            decay = _core.Polynomial(total_steps, final_factor, power)
        case other:
            raise TypeError(f"expected a decay of shardline.optim, got {other!r}")
    return _core.Schedule(schedule.warmup_steps, schedule.warmup_start, decay)


def _rule_of(optimizer: Optimizer, *, dense: bool) -> _core.UpdateRule:
    rule: object
    match optimizer:
        case SGD(lr, momentum=0, nesterov=False):
            rule = _core.Sgd(lr)
        case SGD(lr, momentum, nesterov):
            rule = _core.Momentum(lr, momentum, nesterov)
        case Adagrad(lr, eps):
            rule = _core.Adagrad(lr, eps)
        case Adam(lr, (beta1, beta2), eps):
            rule = _core.LazyAdam(lr, beta1, beta2, eps, dense)
        case RowwiseAdagrad(lr, eps):
            rule = _core.RowwiseAdagrad(lr, eps)
        case Ftrl(lr, initial, l1, l2, l2_shrinkage, beta):
            rule = _core.Ftrl(lr, initial, l1, l2, l2_shrinkage, beta)
        case _:
            raise TypeError(
                "the job itself updates rows, so give an optimizer of shardline.optim, "
                f"not a {type(optimizer).__module__}.{type(optimizer).__name__}"
            )
    decay = _core.WeightDecay(optimizer.weight_decay, isinstance(optimizer, AdamW))
    return _core.UpdateRule(rule, decay, _schedule_of(optimizer.schedule))
