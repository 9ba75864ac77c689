"""`tools/compare graphsage`: an epoch on a generated graph, against PyTorch Geometric.

    graphsage.py PROGRAM

Our side is `shardline train`. The peer has the same network, and what its guides advise for a CPU:
pyg-lib's sampler, a sparse product for the mean, and no work for nodes that a layer does not need.
Neither side's time includes reading the graph. They draw different samples, so it is their
accuracies that must agree.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from generated_graph import CLASSES, FEATURES, Graph
from our_training import Training
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.utils import spmm, to_torch_csr_tensor

FANOUTS, BATCH, HIDDEN, LR = [25, 10], 1024, 128, 0.01
ROUNDS = 3
TOLERANCE = 0.01


class Layer(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.own, self.neighbors = nn.Linear(inputs, HIDDEN), nn.Linear(inputs, HIDDEN)

    def forward(self, x: Tensor, adjacency: Tensor) -> Tensor:
        parts = [self.own(x[: len(adjacency)]), self.neighbors(spmm(adjacency, x, "mean"))]
        return nn.functional.normalize(torch.cat(parts, 1).relu_(), eps=1e-6)


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList([Layer(FEATURES), Layer(2 * HIDDEN)])
        self.head = nn.Linear(2 * HIDDEN, CLASSES)
        for weight in self.parameters():
            (nn.init.xavier_uniform_ if weight.dim() == 2 else nn.init.zeros_)(weight)

    def forward(self, batch: Any) -> Any:
        x = batch.x
        for hops, layer in zip((2, 1), self.layers, strict=True):
            edges = batch.edge_index[:, : sum(batch.num_sampled_edges[:hops])].flip(0)
            size = sum(batch.num_sampled_nodes[:hops]), len(x)
            x = layer(x, to_torch_csr_tensor(edges, size=size, is_coalesced=True))
        return self.head(x)


def epoch(loader: Any) -> tuple[float, Network]:
    network = Network()
    optimizer = torch.optim.Adam(network.parameters(), LR, fused=True)
    began = time.perf_counter()
    for batch in loader:
        optimizer.zero_grad()
        torch.autograd.backward(
            nn.functional.cross_entropy(network(batch), batch.y[: batch.batch_size])
        )
        optimizer.step()
    return time.perf_counter() - began, network


@torch.no_grad()
def accuracy(network: Network, loader: Any) -> float:
    right = [network(batch).argmax(1) == batch.y[: batch.batch_size] for batch in loader]
    return float(torch.cat(right).float().mean())


def main() -> None:
    (program,) = sys.argv[1:]
    print(
        "training on a generated graph, against PyTorch Geometric (some minutes)", file=sys.stderr
    )
    torch.manual_seed(0)
    graph = Graph.generate()
    features = graph.features()
    targets = torch.repeat_interleave(torch.from_numpy(graph.offsets).diff())
    edges = torch.stack([torch.from_numpy(graph.neighbors).long(), targets])
    # Copied, so that the features are in memory from PyTorch's own allocator.
    data = Data(torch.tensor(features), edges, y=torch.from_numpy(graph.labels))
    train, _, test = (
        NeighborLoader(
            data, FANOUTS, torch.from_numpy(nodes), batch_size=BATCH, shuffle=True, is_sorted=True
        )
        for nodes in graph.splits().values()
    )
    flags = [f"--batch_size={BATCH}", "--epochs=1", "--normalize=false", "--device=cpu"]
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        graph.save_as_reddit(Path(folder), features)
        for _ in range(ROUNDS):
            run = Training(program, Path(folder), "graphsage", "--data", folder, *flags)
            ours.append(sum(run.seconds))
            seconds, network = epoch(train)
            theirs.append(seconds)
    scores = [round(run.result["test_accuracy"], 4), round(accuracy(network, test), 4)]
    if not abs(scores[0] - scores[1]) <= TOLERANCE:
        sys.exit(f"the two sides reach accuracies of {scores}, in {ours} and {theirs} seconds")
    mine, peers = statistics.median(ours), statistics.median(theirs)
    result = {"name": "graphsage", "threads": torch.get_num_threads(), "accuracies": scores}
    result |= {"ours_s": round(mine, 2), "peer_s": round(peers, 2)}
    print(json.dumps(result | {"ratio": round(peers / mine, 2)}))


if __name__ == "__main__":
    main()
