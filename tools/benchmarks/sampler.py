"""`tools/compare sampler`: neighbour sampling on one thread, against pyg-lib.

sampler.py PEER_PYTHON
sampler.py ours|pyg FOLDER      a side, which takes these requests:

FIRST END   sample those batches, and answer with the seconds, nodes and edges of each
dump        write the edges of a sample that keeps them all, and of one that does not
"""

import json
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
from generated_graph import NODES, Graph
from processes import Process, reply, scratch_folder, script
from sizes import sized
from torch import Tensor

FANOUTS, SEEDS = [25, 10], 1024
ROUNDS, CALLS = sized(10, 1), 10

# From seeds and fan-outs to nodes, the local source of each edge, and a function for its target.
Sampler: TypeAlias = Callable[[Tensor, list[int]], tuple[Tensor, Tensor, Callable[[], Tensor]]]


def ours(offsets: Tensor, neighbors: Tensor) -> Sampler:
    import shardline

    sampler = shardline.ops.NeighborSampler(offsets, neighbors)

    def sample(seeds: Tensor, fanouts: list[int]) -> tuple[Tensor, Tensor, Callable[[], Tensor]]:
        found = sampler(seeds, fanouts)
        return found.nodes, found.sources, lambda: torch.repeat_interleave(found.offsets.diff())

    return sample


def pyg(offsets: Tensor, neighbors: Tensor) -> Sampler:
    from pyg_lib.sampler import neighbor_sample

    wide = neighbors.long()

    def sample(seeds: Tensor, fanouts: list[int]) -> tuple[Tensor, Tensor, Callable[[], Tensor]]:
        targets, sources, nodes, *_ = neighbor_sample(
            offsets, wide, seeds, fanouts, return_edge_id=False
        )
        return nodes, sources, lambda: targets

    return sample


def batch(number: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(number).choice(NODES, SEEDS, replace=False))


def serve(side: str, folder: Path) -> None:
    torch.set_num_threads(1)
    sample = {"ours": ours, "pyg": pyg}[side](*torch.load(folder / "graph.pt"))
    for line in sys.stdin:
        numbers: list[float] = []
        if line == "dump\n":
            for name, seeds, fanouts in [
                ("all", batch(0)[:8], [NODES] * 2),
                ("some", batch(0), FANOUTS),
            ]:
                nodes, sources, targets = sample(seeds, fanouts)
                np.save(name, np.sort((nodes[targets()] * NODES + nodes[sources]).numpy()))
        else:
            for seeds in map(batch, range(*map(int, line.split()))):
                began = time.perf_counter()
                nodes, sources, _ = sample(seeds, FANOUTS)
                numbers += [time.perf_counter() - began, len(nodes), len(sources)]
        reply(*numbers)


def check(graph: Graph, sides: dict[str, Process]) -> None:
    """The sides draw different edges, so they are equal only where they must keep all."""
    edges = np.repeat(np.arange(NODES), np.diff(graph.offsets)) * NODES + graph.neighbors
    for name, side in sides.items():
        side.ask("dump")
        some = np.load(side.folder / "some.npy")
        if not (np.diff(some).all() and np.array_equal(edges[np.searchsorted(edges, some)], some)):
            sys.exit(f"{name} sampled an edge twice, or one that is not in the graph")
    if not np.array_equal(*(np.load(side.folder / "all.npy") for side in sides.values())):
        sys.exit("the two sides disagree on a whole neighbourhood")


def main() -> None:
    print("sampling from a generated graph, against pyg-lib (under a minute)", file=sys.stderr)
    graph = Graph.generate()
    with ExitStack() as stack:
        folder = scratch_folder(stack)
        torch.save(
            [torch.from_numpy(a) for a in (graph.offsets, graph.neighbors)], folder / "graph.pt"
        )
        sides = {
            name: Process(stack, [*script("sampler", python), name, folder])
            for name, python in [("ours", sys.executable), ("pyg", sys.argv[1])]
        }
        check(graph, sides)
        numbers: dict[str, list[float]] = {name: [] for name in sides}
        for first in range(0, ROUNDS * CALLS, CALLS):
            for name, side in sides.items():
                numbers[name] += side.ask(f"{first} {first + CALLS}")
    mine, theirs = (np.median(np.reshape(each, (-1, 3)), 0) for each in numbers.values())
    if not np.allclose(mine[1:], theirs[1:], rtol=0.01):
        sys.exit(f"the two sides find {mine[1:]} and {theirs[1:]} nodes and edges")
    result = {
        "name": "sampler",
        "graph_edges": len(graph.neighbors),
        "nodes": mine[1],
        "edges": mine[2],
    }
    result |= {"ours_ms": round(1000 * mine[0], 2), "peer_ms": round(1000 * theirs[0], 2)}
    print(json.dumps(result | {"ratio": round(theirs[0] / mine[0], 2)}))


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2])) if len(sys.argv) == 3 else main()
