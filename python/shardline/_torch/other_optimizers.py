"""Keeps embeddings from the optimizers of PyTorch's that were given `model.parameters()`."""

import functools
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from shardline._torch.row_gradient import Anchor, RowGradient


def _gradients_in(optimizer: torch.optim.Optimizer) -> list[RowGradient]:
    if hasattr(optimizer, "_updates_rows"):
        return []
    parameters = (each for group in optimizer.param_groups for each in group["params"])
    return [each.rows for each in parameters if type(each) is Anchor and each.rows is not None]


def _hide(optimizer: torch.optim.Optimizer, hidden: bool) -> None:
    for gradient in _gradients_in(optimizer):
        gradient.hidden = hidden


def _before_step(optimizer: torch.optim.Optimizer, arguments: Any, options: Any) -> Any:
    gradients = _gradients_in(optimizer)
    for gradient in gradients:
        if not hasattr(optimizer, "_is_distributed"):
            gradient.note_user("another optimizer")
        gradient.hidden = True
    closure = options.get("closure", arguments[1] if len(arguments) == 2 else None)
    if not gradients or not callable(closure):
        return None

    def run_closure() -> Any:
        _hide(optimizer, False)
        loss = closure()
        _hide(optimizer, True)
        return loss

    return arguments[:1], options | {"closure": run_closure}


@functools.cache
def install() -> None:
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(lambda optimizer, *_: _hide(optimizer, False))
