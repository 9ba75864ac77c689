"""torch.distributed as the core's `ProcessGroups`. The program's own groups are left alone."""

import contextlib
import os
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed
from torch import Tensor

c10d: Any = torch.distributed

# By default NCCL's watchdogs abort the process, before the job can name the trainer that was lost.
# A group takes these settings only from the environment, as it is made.
NCCL_SETTINGS = {
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "2",
    "TORCH_NCCL_ENABLE_MONITORING": "0",
    "TORCH_NCCL_DUMP_ON_TIMEOUT": "0",
}


@contextlib.contextmanager
def _variables(settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)


class Store:
    """A client of torchrun's store, or of that of the program's own group."""

    def __init__(self, host: str, port: int, timeout: timedelta) -> None:
        self._store = c10d.TCPStore(host, port, timeout=timeout)

    def set(self, key: str, value: str) -> None:
        self._store.set(key, value)

    def peek(self, key: str) -> str:
        return str(self._store.get(key), "ascii") if self._store.check([key]) else ""


class Group:
    def __init__(self, backend: Any) -> None:
        self._backend = backend

    def all_reduce(self, values: Tensor) -> Callable[[timedelta], bool]:
        return self._awaiting(self._backend.allreduce([values]), values)

    def all_gather(self, own: Tensor, rows: Tensor) -> Callable[[timedelta], bool]:
        return self._awaiting(self._backend.allgather([list(rows.unbind())], [own]), own)

    def abort(self) -> None:
        self._backend.abort()

    @staticmethod
    def _awaiting(work: Any, kept: Tensor) -> Callable[[timedelta], bool]:
        def wait(patience: timedelta) -> bool:
            try:
                work.wait(patience)
            except RuntimeError:
                # It raises when the time is up, too.
                if not kept.is_cpu:
                    raise
                if not work.is_completed():
                    return False
                work.wait(patience)
            return True

        return wait


class Groups:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._store: Any = None

    def identify_gpu(self) -> str:
        if self._device.type != "cuda" or not c10d.is_nccl_available():
            return ""
        return str(torch.cuda.get_device_properties(self._device).uuid)

    def open_store(self, host: str, port: int, listener: int, timeout: timedelta) -> None:
        serving = {"is_master": True, "master_listen_fd": listener} if listener >= 0 else {}
        self._store = c10d.TCPStore(host, port, timeout=timeout, use_libuv=False, **serving)

    def connect_hosts(
        self, name: str, rank: int, size: int, address: str, timeout: timedelta
    ) -> Group:
        gloo = c10d.ProcessGroupGloo
        interface = os.environ.get("GLOO_SOCKET_IFNAME")
        where = {"interface": interface} if interface else {"hostname": address}
        options = gloo._Options()
        options._devices, options._timeout = [gloo.create_device(**where)], timeout
        return Group(gloo(c10d.PrefixStore(name, self._store), rank, size, options))

    def connect_gpus(self, rank: int, size: int, timeout: timedelta) -> Group:
        options = c10d.ProcessGroupNCCL.Options()
        options._timeout = timeout
        torch.cuda.set_device(self._device)
        with _variables(NCCL_SETTINGS):
            backend = c10d.ProcessGroupNCCL(
                c10d.PrefixStore("gpus", self._store), rank, size, options
            )
        backend.bound_device_id = self._device
        return Group(backend)
