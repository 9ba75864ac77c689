"""Parameter servers and sparse operators for your own model.

    worker = shardline.init()  # a process whose role is PSERVER serves here, and then exits
    model = MyModel(shardline.nn.Embedding("user", dim=64))
    optimizer = worker.distribute(model, shardline.optim.Adam(lr=0.01))
    loss_fn(model(ids), labels).backward()
    optimizer.step()

Only `nn`, `ops`, `sparse`, models and graphs import PyTorch.
"""

import importlib
from typing import TYPE_CHECKING

from shardline import _core, io, optim
from shardline._errors import JobError
from shardline._process import init
from shardline._served import Lookup, ServedTable, ServedTables, Version, connect
from shardline._table import Table
from shardline._worker import LoadReport, Worker

if TYPE_CHECKING:
    from shardline import nn as nn
    from shardline import ops as ops
    from shardline import sparse as sparse
    from shardline import spconv as spconv
else:

    def __getattr__(name: str) -> object:
        if name in ("nn", "ops", "sparse", "spconv"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "JobError",
    "LoadReport",
    "Lookup",
    "ServedTable",
    "ServedTables",
    "Table",
    "Version",
    "Worker",
    "connect",
    "init",
    "io",
    "optim",
]
__version__ = _core.VERSION
