from collections.abc import Mapping
from typing import Literal, get_args

import torch
from torch import Tensor

from shardline.sparse._layers import BatchNorm, Convolution

Source = Literal["minkowski", "spconv1", "spconv2"]


def load_weights(model: torch.nn.Module, state: Mapping[str, Tensor], source: Source) -> None:
    """Loads the state dict of the same network in MinkowskiEngine, spconv 1.x, or spconv from 2.2.

    The modules must have the same names. A weight that is missing, left over or of another shape
    raises ValueError, and nothing is loaded. Do it before distributing the model.
    """
    if source not in get_args(Source):
        raise ValueError(f"source must be one of {', '.join(get_args(Source))}, not {source!r}")
    left, converted = dict(state), {}
    for key, own in model.state_dict().items():
        path, _, name = key.rpartition(".")
        module = model.get_submodule(path)
        theirs = key.removesuffix(name) + _name_in(source, module, name)
        if theirs not in left:
            if name != "num_batches_tracked":
                raise ValueError(f"the {source} weights have no {theirs}")
            converted[key] = own
            continue
        value = left.pop(theirs)
        shapes = _shapes_in(source, module, name) or [own.shape]
        if value.shape not in shapes:
            raise ValueError(
                f"expected {theirs} of shape {list(shapes[0])} from {source}, "
                f"got {list(value.shape)}"
            )
        if source == "spconv2" and name == "weight" and _has_outputs_first(module):
            value = value.movedim(0, -1)
        converted[key] = value.reshape(own.shape)
    if left:
        raise ValueError(f"the model has no place for {', '.join(left)}")
    model.load_state_dict(converted)


def _has_outputs_first(module: torch.nn.Module) -> bool:
    # spconv 2 reads a pointwise layer's memory as [in, out], whatever its shape says.
    return isinstance(module, Convolution) and {*module.kernel_size, *module.stride} != {1}


def _name_in(source: Source, module: torch.nn.Module, name: str) -> str:
    if source != "minkowski":
        return name
    if isinstance(module, BatchNorm):
        return f"bn.{name}"
    return "kernel" if isinstance(module, Convolution) and name == "weight" else name


def _shapes_in(source: Source, module: torch.nn.Module, name: str) -> list[tuple[int, ...]]:
    """Empty if it is the same as ours."""
    if not isinstance(module, Convolution):
        return []
    offsets, inputs, outputs = module.weight.shape
    if name == "bias":
        return [(1, outputs)] if source == "minkowski" else []
    zyx = module.kernel_size[::-1]
    if source == "minkowski":
        return [(offsets, inputs, outputs), *([(inputs, outputs)] if offsets == 1 else [])]
    return [(*zyx, inputs, outputs) if source == "spconv1" else (outputs, *zyx, inputs)]
