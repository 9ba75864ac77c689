"""Finds a module's tensors, and follows them as its program replaces them."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from shardline._torch import devices, library
from shardline._torch.row_gradient import Anchor

Named = list[tuple[str, Tensor]]


@dataclass
class Weight:
    """A float32 tensor that the job keeps in step. A statistic is a buffer."""

    name: str
    tensor: Tensor
    statistic: bool
    shape: torch.Size
    aliases: list[str] = field(default_factory=list)

    def layout(self) -> tuple[str, list[int], int, bool, list[str]]:
        return self.name, list(self.shape), math.prod(self.shape), self.statistic, self.aliases


def _is_float32(tensor: Tensor) -> bool:
    return tensor.dtype == torch.float32 and tensor.layout == torch.strided


class Weights:
    """If `managed`, float32 parameters and finite float32 buffers are `dense`, the rest plain."""

    def __init__(self, network: torch.nn.Module, managed: bool) -> None:
        self.dense: list[Weight] = []
        self.device = torch.device("cpu")
        self.plain_parameters: Named = []
        self.plain_buffers: Named = []
        self.modules: list[torch.nn.Module] = []
        self._network, self._managed = network, managed
        # Of every name of a weight.
        self._places: dict[str, int] = {}
        if managed:
            self._arrange(*self._find())
        self.rebind()

    def rebind(self) -> bool:
        """Takes up the tensors that the network has now. Returns whether any is new."""
        found: dict[int, Tensor] = {}
        plain: tuple[Named, Named] = [], []
        for tensors, others in zip(self._find(), plain, strict=True):
            for name, tensor in tensors:
                place = self._place_of(name, tensor)
                if place is None:
                    others.append((name, tensor))
                elif found.setdefault(place, tensor) is not tensor:
                    raise ValueError(
                        f"{name} is no longer tied to {self.dense[place].name}; a distributed "
                        "model must keep its ties"
                    )
        self._check(found, plain[0] if self._managed else [])
        self.plain_parameters, self.plain_buffers = plain
        replaced = False
        for place, tensor in found.items():
            replaced |= tensor is not self.dense[place].tensor and not self.dense[place].statistic
            self.dense[place].tensor = tensor
        return replaced

    def _find(self) -> tuple[Named, Named]:
        parameters: Named = []
        buffers: Named = []
        self.modules = []
        for path, module in self._network.named_modules(remove_duplicate=False):
            self.modules.append(module)
            prefix = path and path + "."
            for name, parameter in module._parameters.items():
                if parameter is not None and type(parameter) is not Anchor:
                    parameters.append((prefix + name, parameter))
            for name, buffer in module._buffers.items():
                if buffer is not None and name not in module._non_persistent_buffers_set:
                    buffers.append((prefix + name, buffer))
        return parameters, buffers

    def _place_of(self, name: str, tensor: Tensor) -> int | None:
        if name in self._places or not _is_float32(tensor):
            return self._places.get(name)
        return next((i for i, each in enumerate(self.dense) if each.tensor is tensor), None)

    def _arrange(self, parameters: Named, buffers: Named) -> None:
        by_address: dict[int, str] = {}
        for number, (name, tensor) in enumerate(parameters + buffers):
            statistic = number >= len(parameters)
            if (tied := self._place_of(name, tensor)) is not None:
                self._places[name] = tied
                self.dense[tied].aliases.append(name)
                continue
            devices.require_usable(tensor.device, name)
            if not _is_float32(tensor) or tensor.numel() == 0:
                continue
            if statistic and not tensor.isfinite().all():
                continue
            if self.dense and tensor.device != self.device:
                raise ValueError(
                    f"{self.dense[0].name} is on {self.device} and {name} on {tensor.device}, but "
                    "a trainer has one device"
                )
            if not statistic and (other := by_address.setdefault(tensor.data_ptr(), name)) != name:
                raise ValueError(
                    f"{other} and {name} share their memory; to tie them, make them one parameter"
                )
            self.device = tensor.device
            self._places[name] = len(self.dense)
            self.dense.append(Weight(name, tensor, statistic, tensor.shape))

    def _check(self, found: dict[int, Tensor], others: Named) -> None:
        for place, weight in enumerate(self.dense):
            if (tensor := found.get(place)) is None:
                raise ValueError(
                    f"{weight.name} has been removed; a distributed model must keep its weights"
                )
            if not _is_float32(tensor) or (tensor.shape, tensor.device) != (
                weight.shape,
                self.device,
            ):
                raise ValueError(
                    f"{weight.name} has become a {library.describe(tensor)} on {tensor.device}; a "
                    "distributed model must keep its dtype, shapes and device"
                )
        for name, tensor in others:
            if not tensor.requires_grad or tensor.numel() == 0:
                continue
            if _is_float32(tensor):
                raise ValueError(
                    f"parameter {name} is new since the model was distributed, and would never be "
                    "trained"
                )
            raise ValueError(
                f"parameter {name} is a {library.describe(tensor)}, and must be dense float32 or "
                "frozen; worker.distribute_embeddings takes any"
            )
