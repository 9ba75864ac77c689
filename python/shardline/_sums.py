"""Adds up the numbers, arrays or tensors of a job's trainers."""

import io
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from shardline._errors import JobError


def over_trainers(value: Any, all_gather: Callable[[bytes], list[bytes]]) -> Any:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        own = value.detach().cpu()
        wide = own.double() if own.is_floating_point() else own
        total = torch.as_tensor(over_trainers(wide.numpy(), all_gather), device="cpu")
        narrow = total.is_floating_point() and value.is_floating_point()
        return total.to(value.device, value.dtype if narrow else total.dtype)
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"expected a number, an array or a tensor, got {type(value).__name__}")
    np.save(file := io.BytesIO(), array.astype(np.float64 if array.dtype.kind == "f" else np.int64))
    terms = []
    for rank, term in enumerate(all_gather(file.getvalue())):
        if not term:
            raise JobError(f"trainer {rank} has left the job without its part of a sum")
        terms.append(np.load(io.BytesIO(term)))
        if terms[-1].shape != terms[0].shape:
            raise ValueError(
                f"trainer 0 sums a value of shape {terms[0].shape}, but trainer {rank} one of "
                f"{terms[-1].shape}"
            )
    total = np.sum(terms, axis=0)
    return np.asarray(total) if isinstance(value, np.ndarray) else total.tolist()
