"""Runs the *_dump programs, and measures how far their tensors are from a reference."""

import subprocess

from safetensors.torch import load_file

from tests.cluster.harness import DEADLINE, PROGRAMS


def dump(folder, program, *arguments):
    """All tensors, and the weights among them by their own names."""
    path = folder / "dump.safetensors"
    subprocess.run([PROGRAMS / program, *map(str, arguments), path], check=True, timeout=DEADLINE)
    tensors = load_file(path)
    path.unlink()
    prefix = "weights/"
    return tensors, {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def error(ours, expected):
    """Where the reference is all zeros, ours must be too."""
    assert ours.shape == expected.shape
    return (ours - expected).abs().max().item() / max(expected.abs().max().item(), 1e-300)


def assert_close(tensors, expected, bound, record_property):
    errors = {name: error(tensors[name], value) for name, value in expected.items()}
    record_property("error", max(errors.values()))
    assert {name: each for name, each in errors.items() if not each < bound} == {}
