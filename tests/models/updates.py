"""Compares what two runs have learned. Their weights would agree even if one had learned nothing.

The GPU check uses this too.
"""

from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

Weights: TypeAlias = dict[str, NDArray[Any]]

# Batch norm's statistics, which move even at a learning rate of 0, begin with these values.
STATISTICS = {"running_mean": 0, "running_var": 1}
# Of the largest update. Below it is only noise, as in a bias that batch norm cancels.
NEGLIGIBLE = 1e-4
# Each run rounds a weight to float32 after every step.
ROUNDINGS = 2


class Tolerance(NamedTuple):
    bound: float
    order: float = np.inf


CLOSE = Tolerance(1e-3)
# For BMN, which has enough ReLUs for one to flip, but no batch norm to magnify that.
WIDE = Tolerance(0.01, order=2)
# For MinkUNet and PSENet, whose ReLUs flip when sums are rounded in another way. Between two
# instruction sets of one CPU, that moved single values by 15% of an update, and a whole one by 6%.
DEEP = Tolerance(0.15, order=2)


def load(checkpoint: Path) -> Weights:
    """In slices, which is enough to compare them. The number of shards makes no difference."""
    shards = [load_file(path) for path in checkpoint.glob("*.safetensors")]

    def joined(key: str) -> NDArray[Any]:
        return np.concatenate([shard[key] for shard in shards if key in shard])

    names = {key.removesuffix("/ids") for shard in shards for key in shard if key.endswith("/ids")}
    return {n: joined(f"{n}/weights")[np.argsort(joined(f"{n}/ids"))] for n in names}


def worst_error(
    untrained: Weights, expected: Weights, found: Weights, order: float = np.inf
) -> tuple[float, str]:
    """The most that a tensor's update is off, as a share of that update, and the tensor's name.

    `untrained` is from the same run with a learning rate of 0. `order` is that of the norm.
    """

    def size(values: NDArray[Any]) -> float:
        return float(np.linalg.norm(values.ravel(), order))

    if not untrained.keys() == expected.keys() == found.keys():
        raise ValueError("the runs have different tensors")
    moved, largest = {}, 0.0
    for name, values in expected.items():
        statistic = STATISTICS.get(name.rpartition(".")[2])
        moved[name] = size(values - (untrained[name] if statistic is None else statistic))
        largest = max(largest, moved[name] if statistic is None else 0)
    if not largest > 0:
        raise ValueError("the expected run has learned nothing")
    errors = []
    for name, values in expected.items():
        off = np.abs(found[name] - values) - ROUNDINGS * np.spacing(np.abs(values))
        error = size(off.clip(min=0)) / max(moved[name], NEGLIGIBLE * largest)
        # Where the true update is zero, each run has its own rounding errors and nothing else.
        if moved[name] + size(found[name] - values) < np.finfo(np.float32).eps * largest:
            error = 0
        errors.append((np.inf if np.isnan(error) else error, name))
    return max(errors)
