"""Containers, and PyTorch's layers on a tensor's features."""

import operator
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from shardline._torch import fused_norm
from shardline.spconv.core import SparseConvTensor


class SparseModule(nn.Module):
    """`SparseSequential` gives such a module the whole tensor, and any other only its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


class _OnFeatures(nn.Module):
    def forward(self, input: Any) -> Any:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    pass


class SparseReLU(_OnFeatures, nn.ReLU):
    pass


class SparseIdentity(_OnFeatures, nn.Identity):
    pass


class Identity(nn.Identity):
    pass


def is_spconv_module(module: nn.Module) -> bool:
    return isinstance(module, SparseModule | SparseBatchNorm | SparseReLU)


def _is_plain(module: nn.Module, *kinds: type) -> bool:
    """Whether nobody could tell if it were not called."""
    everywhere = torch.nn.modules.module
    hooks = "forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks"
    hooked = any(
        getattr(module, f"_{each}") or getattr(everywhere, f"_global_{each}") for each in hooks
    )
    return type(module) in kinds and "forward" not in vars(module) and not hooked


class SparseSequential(SparseModule):
    """Takes modules in order, as an OrderedDict, or by name.

    A `BatchNorm1d` is fused with a `ReLU` that follows it, unless one of them has a hook.
    """

    def __init__(self, *modules: Any, **named: nn.Module) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], OrderedDict):
            given = list(modules[0].items())
        else:
            given = [(str(place), module) for place, module in enumerate(modules)]
        for name, module in [*given, *named.items()]:
            self.add(module, name)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise KeyError(f"there is a module {name} already")
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, place: int) -> Any:
        return list(self._modules.values())[operator.index(place)]

    def forward(self, input: Any) -> Any:
        left = list(self)[::-1]
        while left:
            module = left.pop()
            if is_spconv_module(module) or not isinstance(input, SparseConvTensor):
                input = module(input)
            elif len(input.indices) > 0:
                input = input.replace_feature(_apply(module, left, input.features))
        return input


def _apply(module: Any, left: list[nn.Module], features: torch.Tensor) -> torch.Tensor:
    """`left` has the modules that follow, with the next one last. It loses one that is fused."""
    if _is_plain(module, nn.BatchNorm1d):
        relu = bool(left) and _is_plain(left[-1], nn.ReLU)
        if (output := fused_norm.normalize(module, features, None, relu)) is not None:
            if relu:
                left.pop()
            return output
    result: torch.Tensor = module(features)
    return result


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> torch.Tensor:
        return x.dense()
