"""The device that a comparison runs on, and how to time work there."""

import time
from collections.abc import Callable

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def seconds_of(work: Callable[[], object]) -> float:
    device = torch.get_device_module(DEVICE)
    device.synchronize()
    start = time.perf_counter()
    work()
    device.synchronize()
    return time.perf_counter() - start
