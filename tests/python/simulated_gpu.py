"""Gives a process the simulated GPUs of tests/simulated_gpu, with what we use of torch.cuda."""

import contextlib
import types

import torch

from tests.cluster.harness import PROGRAMS

LIBRARY = str(PROGRAMS / "libsimulated_gpu.so")
GPU = "simulated:1"


class Stream(torch.Stream):
    cuda_stream = 0


def current_stream(device, number=None):
    own = torch.accelerator.current_stream(device)
    place = {"device_index": own.device_index, "device_type": own.device_type}
    return Stream(stream_id=own.stream_id if number is None else number, **place)


@contextlib.contextmanager
def using(stream):
    before = current_stream(stream.device)
    with torch.accelerator.device_index(stream.device_index):
        torch.accelerator.set_stream(stream)
        try:
            yield
        finally:
            torch.accelerator.set_stream(before)


def install():
    from shardline._torch import devices

    torch.ops.load_library(LIBRARY)
    module = types.ModuleType("simulated")
    vars(module).update(
        Event=lambda: torch.Event("simulated"),
        Stream=lambda device: current_stream(device, 1),
        current_device=torch.accelerator.current_device_index,
        current_stream=current_stream,
        device=torch.accelerator.device_index,
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        is_available=lambda: True,
        manual_seed_all=lambda seed: None,
        _is_in_bad_fork=lambda: False,
        stream=using,
    )
    torch._register_device_module("simulated", module)
    devices.LIBRARIES["simulated"] = LIBRARY
