"""Shows the build the PyTorch that pip has installed for the Python that runs this.

    pytorch_view.py CACHE

It prints a line each for Python's version, a folder of links that it makes in CACHE, and CUDA's
version, which is "none" in a PyTorch for CPUs. Bazel does not track system headers, so the folder's
name changes whenever PyTorch does. If there is no PyTorch that the models can be built for, or
$SHARDLINE_MODELS is 0, it prints only the first.
"""

import hashlib
import importlib.util
import os
import platform
import runpy
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

OLDEST_PYTHON, OLDEST_TORCH = (3, 11), (2, 10)
# The headers of an older one do not suit our compiler.
OLDEST_CUDA = (12, 8)

# Not all that PyTorch has: its Protocol Buffers, for one, would hide ours.
TORCH_HEADERS = ["ATen", "c10", "caffe2", "fmt", "kineto", "torch"]
# What PyTorch's headers include of NVIDIA's packages, beyond the CUDA compiler's own.
NVIDIA_HEADERS = ["cublas*.h", "cusolver*.h", "cusparse*.h", "nccl*"]


class Unsuitable(Exception):
    pass


def require(name: str, version: str, oldest: tuple[int, int]) -> None:
    if tuple(map(int, version.split(".")[:2])) < oldest:
        raise Unsuitable(f"has {name} {version}, but {oldest[0]}.{oldest[1]} or later is needed")


def find_torch() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise Unsuitable("has no PyTorch")
    torch = Path(spec.origin).resolve().parent
    if not (torch / "lib/libgomp.so.1").exists() and (Path(sys.prefix) / "conda-meta").exists():
        raise Unsuitable("has conda's PyTorch, but the one that pip installs is needed")
    return torch


def make_view(view: Path, torch: Path) -> None:
    headers = [torch / "include" / name for name in TORCH_HEADERS]
    for pattern in NVIDIA_HEADERS:
        headers += torch.parent.glob(f"nvidia/*/include/{pattern}")
    view.parent.mkdir(parents=True, exist_ok=True)
    new = Path(tempfile.mkdtemp(dir=view.parent))
    (new / "include").mkdir()
    for name, header in {each.name: each for each in headers}.items():
        (new / "include" / name).symlink_to(header)
    for name in ("lib", "version.py"):
        (new / name).symlink_to(torch / name)
    try:
        new.rename(view)
    except OSError:
        # Another build has made it meanwhile.
        shutil.rmtree(new)


def check_python() -> None:
    require("Python", platform.python_version(), OLDEST_PYTHON)
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise Unsuitable("is not the usual CPython, with the GIL, which wheels need")


def describe_torch(cache: Path) -> list[object]:
    torch = find_torch()
    about = runpy.run_path(str(torch / "version.py"))
    require("PyTorch", about["__version__"], OLDEST_TORCH)
    if about["cuda"]:
        require("a PyTorch for CUDA", about["cuda"], OLDEST_CUDA)
    identity = f"{torch} {about['__version__']} {about['git_version']} {about['cuda']}"
    view = cache / f"pytorch-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
    if not view.exists():
        make_view(view, torch)
    return [view, about["cuda"] or "none"]


def main() -> None:
    try:
        check_python()
    except Unsuitable as reason:
        sys.exit(f"shardline: {sys.executable} {reason}")
    print(sysconfig.get_python_version())
    try:
        if os.environ.get("SHARDLINE_MODELS") != "0":
            print(*describe_torch(Path(sys.argv[1])), sep="\n")
    except Unsuitable as reason:
        print(
            f"shardline: leaving out shardline-models, as {sys.executable} {reason}",
            file=sys.stderr,
        )


if __name__ == "__main__":
    main()
