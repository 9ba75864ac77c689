"""What `pip install` builds with. It compiles for the conda environment that pip runs in."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = Path(sys.base_prefix)


def install_into(folder: Path, cache: Path) -> None:
    if not (ENVIRONMENT / "bin/bazel-real").exists():
        sys.exit(
            "Shardline is built with the compilers and libraries of its environment.yml, which "
            f"{ENVIRONMENT} lacks. Run `micromamba create -n shardline -f environment.yml`, "
            "and use the pip of that."
        )
    variables = os.environ | {
        "SHARDLINE_PREFIX": str(ENVIRONMENT),
        "SHARDLINE_CACHE": str(cache),
        "SHARDLINE_CUDA": str(int((ENVIRONMENT / "lib/libtorch_cuda.so").exists())),
    }
    try:
        subprocess.run([ROOT / "tools/install", folder], env=variables, check=True)
    finally:
        subprocess.run([ROOT / "tools/bazel", "shutdown"], env=variables, check=False)


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    with tempfile.TemporaryDirectory() as name:
        installed, wheel = Path(name, "installed"), Path(name, "wheel")
        install_into(installed, Path(name, "cache"))
        program = [f"{installed}/bin/shardline", "--version"]
        version = subprocess.check_output(program, text=True).split()[-1]
        python = f"{sys.version_info.major}{sys.version_info.minor}"
        tag = f"cp{python}-cp{python}-{sysconfig.get_platform().replace('-', '_')}"

        (library,) = installed.glob("lib/python*")
        shutil.move(library / "site-packages", wheel)
        library.rmdir()
        # pip puts these at the top of the environment.
        shutil.move(installed, wheel / f"shardline-{version}.data/data")
        about = wheel / f"shardline-{version}.dist-info"
        about.mkdir()
        shutil.copy(ROOT / "LICENSE", about)
        (about / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: shardline\nVersion: {version}\n"
            "License: Apache-2.0\nRequires-Dist: numpy>=2\n"
        )
        (about / "WHEEL").write_text(f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
        subprocess.run(
            [sys.executable, "-m", "wheel", "pack", wheel, "-d", wheel_directory], check=True
        )
    return f"shardline-{version}-{tag}.whl"
