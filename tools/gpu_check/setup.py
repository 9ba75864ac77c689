"""Installs the bundle's wheels into the check's own folder, and describes the machine."""

import importlib.util
import os
import platform
import shutil
import sys
from pathlib import Path

from gpu_check.lab import BUNDLE, Case, Figures, Lab, attempt, require, run


def install(lab: Lab) -> Figures:
    (own,) = BUNDLE.glob("wheels/shardline-*.whl")
    built_for = "3." + own.name.split("-")[2].removeprefix("cp3")
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    require(
        built_for == python,
        f"the bundle is for Python {built_for}, but this is {python}; set PYTHON to another, or "
        "make a bundle for this one with `tools/gpu-bundle --python`",
    )
    if lab.installed:
        require(bool(importlib.util.find_spec("shardline")), f"{sys.executable} has no Shardline")
    ours = own, *BUNDLE.glob("wheels/shardline_models-*.whl")
    wheels = [each for each in BUNDLE.glob("wheels/*.whl") if not (lab.installed and each in ours)]
    pip = [sys.executable, "-m", "pip", "--isolated", "install", "--no-index", "--no-deps"]
    run(*pip, "--disable-pip-version-check", "--target", Path(lab.work, "site"), *wheels)
    yield {"version": run("shardline", "--version").strip(), "program": shutil.which("shardline")}


def machine(lab: Lab) -> Figures:
    import torch

    yield {
        "python": platform.python_version(),
        "torch": torch.__version__,
        "system": platform.platform(),
        "cores": len(os.sched_getaffinity(0)),
    }
    if not lab.on_gpu:
        return
    if shutil.which("nvidia-smi"):
        query = "--query-gpu=driver_version", "--format=csv,noheader"
        yield {"driver": attempt("nvidia-smi", *query).stdout.partition("\n")[0]}
    require(
        torch.cuda.is_available(),
        "PyTorch can use no GPU here, and check.log has any reason that it gave; --device cpu "
        "rehearses without one",
    )
    gpu = torch.cuda.get_device_properties(0)
    yield {
        "gpu": gpu.name,
        "compute_capability": f"{gpu.major}.{gpu.minor}",
        "gpu_memory_mib": gpu.total_memory >> 20,
    }


CASES: dict[str, Case] = {"install": install, "machine": machine}
