"""What `pip install` builds with.

It makes the wheel `shardline`, as tools/package does. But in a conda environment that is made from
environment.yml, it builds all of Shardline against that environment, with the C++ headers.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import wheel_file
from wheel_file import ROOT

ENVIRONMENT = Path(sys.prefix)


def build_for_any_pytorch(folder: Path) -> Path:
    variables = os.environ | {"SHARDLINE_PYTHON": sys.executable, "SHARDLINE_MODELS": "0"}
    # pip's isolation would reach the Pythons of the build's own environments.
    variables.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as made:
        try:
            package = [str(ROOT / "tools/package"), "--python", sys.executable, made]
            subprocess.run(package, env=variables, check=True)
        finally:
            # pip deletes its checkout, which would leave Bazel's files for that behind.
            subprocess.run([ROOT / "tools/bazel", "clean", "--expunge"], env=variables, check=False)
        (wheel,) = Path(made).iterdir()
        return Path(shutil.move(wheel, folder / wheel.name))


def install_into(folder: Path, cache: Path) -> None:
    variables = os.environ | {
        "SHARDLINE_PREFIX": str(ENVIRONMENT),
        "SHARDLINE_CACHE": str(cache),
        "SHARDLINE_CUDA": str(int((ENVIRONMENT / "lib/libtorch_cuda.so").exists())),
    }
    try:
        subprocess.run([ROOT / "tools/install", folder], env=variables, check=True)
    finally:
        subprocess.run([ROOT / "tools/bazel", "shutdown"], env=variables, check=False)


def build_for_this_environment(folder: Path) -> Path:
    with tempfile.TemporaryDirectory() as name:
        installed, wheel = Path(name, "installed"), Path(name, "wheel")
        install_into(installed, Path(name, "cache"))
        python = f"{sys.version_info.major}{sys.version_info.minor}"
        tag = f"cp{python}-cp{python}-{sysconfig.get_platform().replace('-', '_')}"

        (library,) = installed.glob("lib/python*")
        shutil.move(library / "site-packages", wheel)
        library.rmdir()
        # pip puts these at the top of the environment.
        shutil.move(installed, wheel / f"shardline-{wheel_file.version()}.data/data")
        wheel_file.describe(wheel, "shardline", wheel_file.version())
        return wheel_file.pack(wheel, tag, folder)


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    has_tools = (ENVIRONMENT / "bin/bazel-real").exists()
    build = build_for_this_environment if has_tools else build_for_any_pytorch
    return build(Path(wheel_directory)).name
