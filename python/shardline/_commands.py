"""The commands that a wheel installs. Each becomes a program in a wheel."""

import importlib.util
import os
import runpy
import signal
import sys
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_WITH_MODELS = ("train", "eval", "predict")


def _folder_of(package: str) -> Path | None:
    """Without importing it, which for PyTorch takes seconds."""
    spec = importlib.util.find_spec(package)
    return None if spec is None or spec.origin is None else Path(spec.origin).resolve().parent


def _name_pytorch(version_file: Path) -> str:
    about = runpy.run_path(str(version_file))
    kind = f"CUDA {about['cuda']}" if about["cuda"] else "CPUs"
    return f"PyTorch {about['__version__'].partition('+')[0]} for {kind}"


def _find_libtorch(models: Path) -> Path:
    """LibTorch's binary interface changes with every release, so the models work with only one."""
    wanted, torch = _name_pytorch(models / "built_for.py"), _folder_of("torch")
    if torch is None:
        raise ImportError(f"this command needs {wanted}, but {sys.executable} has no PyTorch")
    if (found := _name_pytorch(torch / "version.py")) != wanted:
        raise ImportError(
            f"shardline-models is built for {wanted}, but this is {found}; install that PyTorch, "
            "or build the models for this one with `tools/package --python`"
        )
    return torch / "lib"


def _become(program: Path) -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # The launcher starts its first argument again, on other hosts too, and so comes through here.
    os.execv(program, [os.path.abspath(sys.argv[0]), *sys.argv[1:]])


def shardline() -> None:
    models = _folder_of("shardline_models")
    if models is None or len(sys.argv) < 2 or sys.argv[1] not in _WITH_MODELS:
        return _become(_PACKAGE / "bin/shardline")
    try:
        libtorch = _find_libtorch(models)
    except ImportError as error:
        print(f"shardline: error: {error}", file=sys.stderr)
        sys.exit(2)
    # By itself the program finds only the libraries that are installed beside it.
    if not libtorch.parents[1] == models.parent == _PACKAGE.parent:
        nvrtc = libtorch.parents[1].glob("nvidia/*/lib/libnvrtc-builtins.so*")
        folders = [libtorch, _PACKAGE / "lib", f"{_PACKAGE}.libs", *(each.parent for each in nvrtc)]
        folders += os.environ.get("LD_LIBRARY_PATH", "").split(":")
        os.environ["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys(filter(None, map(str, folders))))
    _become(models / "bin/shardline")


def pserver() -> None:
    _become(_PACKAGE / "bin/shardline-pserver")
