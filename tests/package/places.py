"""New checkouts and environments, and commands that run in them."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.cluster.harness import ROOT, Lab, Process

# A build may start from nothing.
BUILD_DEADLINE = 3600
CACHE = Path(sys.prefix).parent
COMPILER = Path(sys.prefix) / "bin/x86_64-conda-linux-gnu-g++"


@dataclass
class Shell:
    """Runs commands in a lab's folder, with these environments' programs first."""

    lab: Lab
    prefixes: list[Path]

    def start(self, *command, **variables):
        path = ":".join([*(f"{prefix}/bin" for prefix in self.prefixes), os.environ["PATH"]])
        return Process(self.lab, ["env", *command], {"PATH": path, **variables})

    def __call__(self, *command, **variables):
        process = self.start(*command, **variables)
        assert process.wait(BUILD_DEADLINE) == 0, process.output[-3000:] + process.log[-5000:]
        return process.output


def new_checkout(folder):
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def new_repository(work, name):
    checkout = new_checkout(work.lab.folder / name)
    git = "git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in (["init"], ["add", "."], ["commit", "-m", "All files"]):
        work(*git, *command)
    return checkout


def build_in_new_checkout(work, tool, *arguments, python="", **variables):
    """Runs one of its tools, and deletes it. `python` is the one that a wheel is for."""
    checkout = new_checkout(work.lab.folder / "checkout")
    variables |= {"SHARDLINE_CACHE": CACHE, "SHARDLINE_CUDA": 0}
    try:
        work(checkout / tool, *arguments, **variables)
    finally:
        work(checkout / "tools/bazel", "clean", "--expunge", SHARDLINE_PYTHON=python, **variables)
        shutil.rmtree(checkout)


def new_venv(work, name, python, *requirements):
    """Returns its folder. Its Python has no libstdc++ of its own, and so uses the system's."""
    base = new_environment(work, f"{name}-base", "-c", "conda-forge", f"python={python}")
    for runtime in [*base.glob("lib/libstdc++*"), *base.glob("lib/libgcc_s*")]:
        runtime.unlink()
    venv = work.lab.folder / f"env-{name}"
    work(base / "bin/python", "-m", "venv", venv)
    work(venv / "bin/pip", "install", "--no-compile", *requirements)
    return venv


def new_environment(work, name, *arguments):
    prefix = work.lab.folder / f"env-{name}"
    # The packages that the project's own environment has fetched.
    cache = CACHE / "mamba"
    work("micromamba", "create", "--yes", "--prefix", prefix, *arguments, MAMBA_ROOT_PREFIX=cache)
    return prefix
