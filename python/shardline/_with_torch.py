"""Loads the extension that is built for one version of PyTorch."""

import torch

_BUILT_FOR = "2.10"

if not torch.__version__.startswith(f"{_BUILT_FOR}."):
    raise ImportError(
        f"this part of Shardline is built for PyTorch {_BUILT_FOR}, not {torch.__version__}; "
        "tables and file readers work with any version, or none"
    )

from shardline import _torch as native  # noqa: E402

__all__ = ["native"]
