"""What the operators of `torch.ops.shardline` share. A bad tensor raises RuntimeError."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

# Without a reference, PyTorch would forget the operators.
_LIBRARY = torch.library.Library("shardline", "DEF")  # type: ignore[no-untyped-call]

NARROW = torch.float16, torch.bfloat16

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)


def define(
    schema: str,
    kernel: Function,
    fake: Function,
    gradient: tuple[Function, Function] | None = None,
) -> Function:
    """Makes an operator for every device. `fake` only makes its results, for tracing.

    `gradient` has what keeps the forward pass's values, and the backward pass.
    """
    name = _declare(schema)
    torch.library.impl(name, "default", kernel, lib=_LIBRARY)
    torch.library.register_fake(name, fake, lib=_LIBRARY)
    if gradient is not None:
        torch.library.register_autograd(name, gradient[1], setup_context=gradient[0], lib=_LIBRARY)
    return _operator(name)


def compose(schema: str, function: Function) -> Function:
    """Makes an operator of others."""
    name = _declare(schema)
    torch.library.impl(name, "CompositeImplicitAutograd", function, lib=_LIBRARY)
    return _operator(name)


def _declare(schema: str) -> str:
    name, bracket, rest = schema.partition("(")
    torch.library.define(f"shardline::{name}", bracket + rest, lib=_LIBRARY)
    return f"shardline::{name}"


def _operator(name: str) -> Function:
    operator: Function = getattr(torch.ops.shardline, name.partition("::")[2]).default
    return operator


def eager(function: _F) -> _F:
    """Keeps torch.compile out of it, as PyTorch's optimizers do for their own methods."""
    return cast(_F, torch._disable_dynamo(function))  # type: ignore[attr-defined]


def describe(tensor: Tensor) -> str:
    layout = "" if tensor.layout == torch.strided else f"{tensor.layout} "
    return f"{layout}{tensor.dtype} {list(tensor.shape)}"


def require_float(operation: str, tensor: Tensor) -> None:
    if tensor.dtype not in (torch.float32, torch.float64):
        raise RuntimeError(f"{operation}: expected float32 or float64, got {describe(tensor)}")


def refuse_second_derivative(operation: str, asked: bool) -> None:
    if asked:
        raise RuntimeError(f"{operation} has no second derivative")


def widen(tensor: Tensor) -> Tensor:
    """Autocast makes 16-bit inputs, which most kernels do not take."""
    return tensor.float() if tensor.dtype in NARROW else tensor
