"""A graph on the pservers. It imports PyTorch."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from shardline import _core
from shardline.ops import Subgraph

_SPLITS = "train", "validation", "test"


def _as_nodes(nodes: ArrayLike) -> NDArray[np.int64]:
    array = np.asarray(nodes.cpu() if isinstance(nodes, Tensor) else nodes)
    if array.ndim != 1 or (array.size > 0 and array.dtype.kind not in "iu"):
        raise TypeError(
            f"expected a vector of nodes' numbers, got {list(array.shape)} of {array.dtype}"
        )
    return np.ascontiguousarray(array, np.int64)


def _beside(nodes: ArrayLike, result: NDArray[np.generic]) -> Tensor:
    return torch.from_numpy(result).to(nodes.device if isinstance(nodes, Tensor) else "cpu")


class Graph:
    """A graph of which each pserver holds a part. `Worker.open_graph` makes it.

    Its `nodes` are numbered from 0, as in `io.Graph`. It has `edges` directed edges, `feature_dim`
    floats for each node, and `classes` classes. The results for a tensor of nodes are on that
    tensor's device, and all others on the CPU.
    """

    def __init__(self, native: _core.Graph) -> None:
        self._native = native
        self.nodes, self.edges, self.feature_dim, self.classes, self.multi_label = native.shape()

    def split(self, name: Literal["train", "validation", "test"]) -> tuple[Tensor, Tensor]:
        """Its nodes, and the class of each. If `multi_label`, each has a row of zeros and ones."""
        if name not in _SPLITS:
            raise ValueError(f"a split is one of {', '.join(_SPLITS)}, not {name!r}")
        offsets, items = (
            torch.from_numpy(each).long() for each in self._native.labels(_SPLITS.index(name))
        )
        # Each list has a node, and then its classes.
        is_class = torch.ones_like(items, dtype=torch.bool).index_fill(0, offsets[:-1], False)
        nodes, classes = items[~is_class], items[is_class]
        if not self.multi_label:
            return nodes, classes
        flags = nodes.new_zeros((len(nodes), self.classes), dtype=torch.float32)
        flags[torch.repeat_interleave(offsets.diff() - 1), classes] = 1
        return nodes, flags

    def sample(self, seeds: ArrayLike, fanouts: Sequence[int], key: int | None = None) -> Subgraph:
        """As `ops.NeighborSampler`, with one call to each pserver for each hop."""
        if key is None:
            key = int(torch.randint(2**62, (), device="cpu"))
        nodes, sources, offsets, within_hops = self._native.sample(_as_nodes(seeds), fanouts, key)
        return Subgraph(
            _beside(seeds, nodes),
            _beside(seeds, sources),
            _beside(seeds, offsets),
            within_hops,
        )

    def features(self, nodes: ArrayLike) -> Tensor:
        """[nodes, feature_dim] of float32."""
        if self.feature_dim == 0:
            raise ValueError(
                "the graph has no features; look its `keys` up in an embedding instead"
            )
        return _beside(nodes, self._native.features(_as_nodes(nodes)))

    def keys(self, nodes: ArrayLike) -> Tensor:
        """Each one's id in the files, or a hash of it, which stays the same as the graph grows."""
        return _beside(nodes, self._native.keys(_as_nodes(nodes)).view(np.int64))

    def __repr__(self) -> str:
        return f"Graph(nodes={self.nodes}, edges={self.edges}, feature_dim={self.feature_dim})"
