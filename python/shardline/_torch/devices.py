"""Leads from tensors to the kernels of their device, on PyTorch's threads or current stream."""

import functools
import threading
import weakref
from typing import Any

import torch
from torch import Tensor

from shardline import _core

# By kind of GPU, the library with its kernels.
LIBRARIES = {"cuda": "libshardline_cuda.so"}


class Cpu:
    def __init__(self) -> None:
        self.kernels = _core.Kernels.of_cpu(torch._C.__file__)

    def __enter__(self) -> _core.Kernels:
        return self.kernels

    def __exit__(self, *_: object) -> None:
        pass


class Gpu:
    """Within `with`, it is the current device, and its kernels use the current stream."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.api: Any = getattr(torch, device.type)
        self._thread = threading.local()
        self._stream: Any = None
        self._lent: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self.kernels = _core.Kernels.of_gpu(self, device.index, LIBRARIES[device.type])

    def __enter__(self) -> _core.Kernels:
        guard = self.api.device(self.device.index)
        guard.__enter__()
        vars(self._thread).setdefault("guards", []).append(guard)
        stream = self.api.current_stream(self.device)
        # Layers share kernel maps out of the sight of a program that uses several streams. So this
        # does for the maps what the program does for its tensors.
        if self._stream is not None and stream != self._stream:
            stream.wait_stream(self._stream)
            for memory in list(self._lent.values()):
                memory.record_stream(stream)
        self._stream = stream
        self.kernels.enter(stream.cuda_stream)
        return self.kernels

    def __exit__(self, *_: object) -> None:
        self._thread.guards.pop().__exit__(None, None, None)

    def allocate(self, size: int) -> Tensor:
        memory = torch.empty(size, dtype=torch.uint8, device=self.device)
        self._lent[id(memory)] = memory
        return memory

    def copies(self) -> "Copies":
        return Copies(self)


class Copies:
    """Moves bytes between the host and a GPU on a stream of its own, for the core's `Device`."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._side = gpu.api.Stream(gpu.device)
        self._event = gpu.api.Event()
        # By copies since the last wait. The allocators do not know of the side stream.
        self._in_use: list[Tensor] = []

    def allocate_host(self, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def to_host(self, on_device: Tensor) -> Tensor:
        return self._copy(on_device, self.allocate_host(len(on_device)))

    def to_device(self, on_host: Tensor) -> Tensor:
        on_device = self._copy(on_host, self._gpu.allocate(len(on_host)))
        self._current().wait_stream(self._side)
        return on_device

    def mark(self) -> None:
        self._current().wait_stream(self._side)
        self._event.record(self._current())

    def reached(self) -> bool:
        if done := bool(self._event.query()):
            self._in_use.clear()
        return done

    def _current(self) -> Any:
        return self._gpu.api.current_stream(self._gpu.device)

    def _copy(self, source: Tensor, target: Tensor) -> Tensor:
        if len(source) > 0:
            self._side.wait_stream(self._current())
            with self._gpu.api.stream(self._side):
                target.copy_(source, non_blocking=True)
            self._in_use += [source, target]
        return target


@functools.cache
def of(device: torch.device) -> Cpu | Gpu:
    return Cpu() if device.type == "cpu" else Gpu(device)


def require_usable(device: torch.device, what: str) -> None:
    if device.type != "cpu" and device.type not in LIBRARIES:
        raise ValueError(f"{what} is on the device {device}, which Shardline cannot use")


def require_one(operation: str, first: Tensor, *others: Tensor) -> None:
    for other in others:
        if other.device != first.device:
            raise RuntimeError(
                f"{operation}: expected tensors on one device, "
                f"got {first.device} and {other.device}"
            )


def kernels_for(operation: str, first: Tensor, *others: Tensor) -> Cpu | Gpu:
    require_one(operation, first, *others)
    device = first.device
    if device.type != "cpu" and device.type not in LIBRARIES:
        raise RuntimeError(f"{operation}: there are no kernels for {device}")
    return of(device)
