"""DGL's side of graphsage.py, with GraphBolt. It has an environment of its own."""

from functools import partial
from typing import Any

from dgl import graphbolt, ops
from sage_network import BATCH, FANOUTS, Batch, serve
from torch import Tensor


def batch_of(sample: Any) -> Batch:
    means: list[Any] = [partial(ops.copy_u_mean, block) for block in sample.blocks]
    return Batch(sample.node_features["x"], means, sample.labels)


def load(graph: dict[str, Tensor], nodes: Tensor, workers: int) -> Any:
    edges = graphbolt.fused_csc_sampling_graph(graph["offsets"], graph["neighbors"])
    features = graphbolt.BasicFeatureStore(
        {("node", None, "x"): graphbolt.TorchBasedFeature(graph["features"])}
    )
    items = graphbolt.ItemSet((nodes.int(), graph["labels"][nodes]), names=("seeds", "labels"))
    # It lists the hop that is furthest from the seeds first.
    pipe = graphbolt.ItemSampler(items, BATCH, shuffle=True).sample_neighbor(edges, FANOUTS[::-1])
    pipe = pipe.fetch_feature(features, node_feature_keys=["x"])
    return map(batch_of, graphbolt.DataLoader(pipe, num_workers=workers))


if __name__ == "__main__":
    serve(load)
