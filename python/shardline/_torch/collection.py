"""Many embeddings behind one lookup."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor

from shardline._torch import embedding, features, lookup
from shardline._torch.embedding import EmbeddingBag, Rows


class KeyedJaggedTensor(Protocol):
    """As much of TorchRec's as is used."""

    def keys(self) -> list[str]: ...
    def values(self) -> Tensor: ...
    def offsets(self) -> Tensor: ...
    def weights_or_none(self) -> Tensor | None: ...
    def length_per_key(self) -> list[int]: ...
    def stride(self) -> int: ...
    def variable_stride_per_key(self) -> bool: ...


Inputs: TypeAlias = Mapping[str, Tensor | tuple[Tensor | None, ...]] | KeyedJaggedTensor


class KeyedModules(torch.nn.ModuleDict):
    """Deals a collection's inputs out to its members."""

    def _arguments(self, inputs: Inputs) -> tuple[list[str], list[Any], list[Any]]:
        given = inputs if isinstance(inputs, Mapping) else self._take_apart(inputs)
        keys = list(given)
        for key in keys:
            if key not in self._modules:
                raise KeyError(f"the collection has no embedding for the key {key!r}")
        arguments = [
            each if isinstance(each, (tuple, list)) else (each,) for each in given.values()
        ]
        return keys, [self._modules[key] for key in keys], arguments

    def _take_apart(self, batch: KeyedJaggedTensor) -> dict[str, tuple[Tensor | None, ...]]:
        parts: dict[str, tuple[Tensor | None, ...]] = {}
        bags, weights, end = batch.stride(), batch.weights_or_none(), 0
        for place, (key, count) in enumerate(
            zip(batch.keys(), batch.length_per_key(), strict=True)
        ):
            begin, end = end, end + count
            module: Any = self._modules.get(key)
            if hasattr(module, "include_last_offset"):
                offsets = (
                    batch.offsets()[place * bags :][: bags + module.include_last_offset] - begin
                )
                own = None if weights is None else weights[begin:end]
                parts[key] = batch.values()[begin:end], offsets.long(), own
            elif module is not None:
                parts[key] = (batch.values()[begin:end],)
        return parts


class EmbeddingCollection(KeyedModules):
    """Looks up rows in all its `Embedding` and `EmbeddingBag` members at once.

    That takes one call to each pserver, in which each distinct id of a table is sent once. On a GPU
    it takes one wait and a fixed number of launches. Keys share a table if they have the same
    module, or modules of one name.
    """

    __module__ = "shardline.nn"

    def __init__(self, embeddings: Mapping[str, Rows]) -> None:
        for key, module in embeddings.items():
            if not isinstance(module, Rows):
                raise TypeError(
                    f"{key}: expected an embedding of shardline.nn, got {type(module).__name__}"
                )
        super().__init__(embeddings)

    def forward(self, inputs: Inputs, concatenate: bool = False) -> Any:
        """From `{key: ids}` or `{key: (ids, offsets[, weights])}` to `{key: rows}`.

        The rows are what each member would return. They share their memory, and cannot be changed
        in place. With `concatenate`, the result is instead one matrix that has them side by side,
        in the order of the inputs. That usually takes no copy.

        It also takes TorchRec's `KeyedJaggedTensor`, and passes over keys of that which it lacks.
        An `Embedding` then gives a row for each of the key's values.
        """
        if (call := self._joint_call(inputs)) is not None:
            keys = list(inputs.keys())
            found = features.split(lookup.look_up(*call)[0], call.layout, concatenate)
        else:
            keys, modules, arguments = self._arguments(inputs)
            found = embedding.look_up(modules, arguments, concatenate) if keys else []
        if not concatenate:
            return dict(zip(keys, found, strict=True))
        matrices = [each.flatten(1) for each in found]
        return matrices[0] if len(matrices) == 1 else torch.cat(matrices, 1)

    def prefetch(self, inputs: Inputs) -> None:
        """As `Embedding.prefetch`, for a later call with these inputs."""
        if (call := self._joint_call(inputs)) is not None:
            lookup.prefetch(call)
            return
        _, modules, arguments = self._arguments(inputs)
        if wanted := [
            module._feature(*own) for module, own in zip(modules, arguments, strict=True)
        ]:
            lookup.prefetch(features.gather(wanted))

    def _joint_call(self, batch: Inputs) -> lookup.Call | None:
        """A call on a KeyedJaggedTensor's own tensors, if the operator can do all that is asked."""
        if isinstance(batch, Mapping):
            return None
        if not hasattr(batch, "length_per_key"):
            raise TypeError(
                f"expected a dictionary or a KeyedJaggedTensor, got {type(batch).__name__}"
            )
        if batch.variable_stride_per_key():
            raise ValueError("the keys of a KeyedJaggedTensor must all have the same batch size")
        modules: list[Any] = [self._modules.get(key) for key in batch.keys()]  # noqa: SIM118
        bags, weights = batch.stride(), batch.weights_or_none()
        sizes = []
        for module, count in zip(modules, batch.length_per_key(), strict=True):
            if isinstance(module, EmbeddingBag) and (pooling := module._pooling(weights)):
                sizes.append((count, bags, bags, pooling, int(weights is not None)))
            elif isinstance(module, embedding.Embedding):
                sizes.append((count, count, bags, lookup.UNPOOLED, 0))
            else:
                return None
        if not modules:
            return None
        ids, offsets = features.as_vector(batch.values(), modules[0].name), batch.offsets()
        used = sum(own[0] for own in sizes)
        if (
            ids.shape[0] < used
            or offsets.shape[0] != len(modules) * bags + 1
            or (weights is not None and weights.shape != ids.shape)
        ):
            raise ValueError(
                "the values, lengths and weights of a KeyedJaggedTensor do not fit together"
            )
        plain = None if weights is None else weights.detach().float()
        return features.call_of(modules, sizes, ids[:used], offsets, plain, joint=True)
