"""PyTorch Geometric's side of graphsage.py, as its guides advise for a CPU.

It has pyg-lib's sampler, a sparse product for the mean, and no work for nodes that a layer does not
need.
"""

from functools import partial
from typing import Any

import torch
from sage_network import BATCH, FANOUTS, Batch, serve
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.utils import spmm, to_torch_csr_tensor


def mean(sample: Any, hops: int, x: Tensor) -> Any:
    edges = sample.edge_index[:, : sum(sample.num_sampled_edges[:hops])].flip(0)
    size = sum(sample.num_sampled_nodes[:hops]), len(x)
    return spmm(to_torch_csr_tensor(edges, size=size, is_coalesced=True), x, "mean")


def batch_of(sample: Any) -> Batch:
    means: list[Any] = [partial(mean, sample, hops) for hops in (2, 1)]
    return Batch(sample.x, means, sample.y[: sample.batch_size])


def load(graph: dict[str, Tensor], nodes: Tensor, workers: int) -> Any:
    targets = torch.repeat_interleave(graph["offsets"].diff())
    data = Data(
        graph["features"], torch.stack([graph["neighbors"].long(), targets]), y=graph["labels"]
    )
    how = {"num_workers": workers, "filter_per_worker": False, "shuffle": True, "is_sorted": True}
    return map(batch_of, NeighborLoader(data, FANOUTS, nodes, batch_size=BATCH, **how))


if __name__ == "__main__":
    serve(load)
