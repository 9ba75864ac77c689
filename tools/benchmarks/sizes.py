"""`tools/compare --small` checks that a benchmark works. Its figures then mean nothing."""

import os
from typing import TypeVar

T = TypeVar("T")


def sized(full: T, small: T) -> T:
    return small if os.environ.get("BENCHMARK_SMALL") else full
