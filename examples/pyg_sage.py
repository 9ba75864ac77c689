"""Trains PyTorch Geometric's SAGEConv on a graph that the pservers hold.

    shardline launch --servers 2 --trainers 2 -- python pyg_sage.py [GRAPH]

GRAPH has features and one class for each node. With none it learns a generated graph.
"""

import argparse

import torch
from torch import Tensor, nn
from torch_geometric.nn import SAGEConv

import shardline

FANOUTS = [25, 10]


class Sage(nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = SAGEConv(features, 64), SAGEConv(64, classes)
        self.dropout = nn.Dropout(0.5)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        shares = nn.functional.normalize(x, p=1)
        hidden = self.first(self.dropout(shares), edge_index).relu()
        logits: Tensor = self.second(self.dropout(hidden), edge_index)
        return logits


def main() -> None:
    parser = argparse.ArgumentParser(description="Classifies nodes with PyTorch Geometric.")
    parser.add_argument("graph", nargs="?", default="demo")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()

    worker = shardline.init(pserver={"read_from": flags.graph})
    graph = worker.open_graph(flags.graph)
    torch.manual_seed(flags.seed + worker.rank)
    model = Sage(graph.feature_dim, graph.classes)
    optimizer = worker.distribute(
        model, torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    )

    def classify(seeds: Tensor) -> Tensor:
        subgraph = graph.sample(seeds, FANOUTS)
        logits: Tensor = model(graph.features(subgraph.nodes), subgraph.edge_index)
        # The seeds come first.
        return logits[: len(seeds)]

    nodes, labels = (each[worker.rank :: worker.trainers] for each in graph.split("train"))
    for _ in range(flags.epochs):
        for batch in torch.split(torch.randperm(len(nodes)), 128):
            optimizer.zero_grad()
            nn.functional.cross_entropy(classify(nodes[batch]), labels[batch]).backward()  # type: ignore[no-untyped-call]
            optimizer.step()
        optimizer.join()

    model.eval()
    nodes, labels = (each[worker.rank :: worker.trainers] for each in graph.split("test"))
    with torch.no_grad():
        guesses = torch.cat([classify(batch).argmax(1) for batch in torch.split(nodes, 512)])
    right, count = worker.all_reduce([int((guesses == labels).sum()), len(labels)])
    print("data:", "generated" if flags.graph == "demo" else flags.graph)
    print(f"test_accuracy: {right / count:.4f}")


if __name__ == "__main__":
    main()
