"""`tools/compare tenfold`: kernels and readers on generated input, and on ten times as much.

A ratio of 1 means that the time for each item stays the same.
"""

import json
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
from generated_graph import Graph
from numpy.typing import NDArray
from sizes import sized
from timing import seconds_of

import shardline

POINTS, NODES, EDGES, SEEDS = sized((200_000, 23_000, 2_300_000, 1024), (5000, 2000, 50_000, 64))
VOXEL_SIZE, CHANNELS = 0.1, 32
ROUNDS = 3

Works: TypeAlias = Iterator[tuple[str, Callable[[], object]]]


def terrain(scale: int) -> NDArray[np.float32]:
    """Rolling ground, in strips as a scanner sweeps it. More of it has the same density."""
    random = np.random.default_rng(0)
    x, y = random.random((2, scale * POINTS)) * [[40 * scale], [40]]
    points = np.stack([x, y, 1 + np.sin(x / 3) * np.cos(y / 2)], 1).astype(np.float32)
    return points[np.lexsort((y, x // VOXEL_SIZE))]


def point_kernels(points: NDArray[np.float32]) -> Works:
    grid = points, VOXEL_SIZE, [0, 0, 0, *np.ceil(points.max(0))]
    yield "voxelize", partial(shardline.ops.voxelize, *grid, 10)
    yield "voxelize_mean", partial(shardline.ops.voxelize_mean, *grid)
    yield "quantize", partial(shardline.ops.quantize, points, VOXEL_SIZE)
    sites = torch.nn.functional.pad(shardline.ops.quantize(points, VOXEL_SIZE).cells, (1, 0))
    features = torch.randn(len(sites), CHANNELS, requires_grad=True)
    conv = shardline.sparse.Conv(CHANNELS, CHANNELS, 3)

    def convolve() -> None:
        output = conv(shardline.sparse.SparseTensor(features, sites)).features
        torch.autograd.grad(output, [features, conv.weight], output)

    yield "sparse_conv", convolve


def point_readers(points: NDArray[np.float32], folder: Path) -> Works:
    ply = "ply\nformat {} 1.0\nelement vertex {}\n{}end_header\n"
    fields = "".join(f"property float {axis}\n" for axis in "xyz")
    pcd = f"VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH {len(points)}\nHEIGHT 1\n"
    text = "".join(f"{x:.4f} {y:.4f} {z:.4f}\n" for x, y, z in points.tolist()).encode()
    files = {
        "ascii.ply": ply.format("ascii", len(points), fields).encode() + text,
        "binary.ply": ply.format("binary_little_endian", len(points), fields).encode()
        + points.tobytes(),
        "ascii.pcd": f"{pcd}POINTS {len(points)}\nDATA ascii\n".encode() + text,
    }
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
        yield name, partial(shardline.io.read_point_cloud, folder / name)


def graph_work(scale: int, folder: Path) -> Works:
    graph = Graph.generate(scale * NODES, scale * EDGES)
    sampler = shardline.ops.NeighborSampler(graph.offsets, graph.neighbors)
    # More seeds would find the same nodes, so it is the graph and the count of batches that grow.
    batches = torch.split(torch.arange(10 * scale * SEEDS), SEEDS)
    yield "sampler", lambda: [len(sampler(seeds, [25]).nodes) for seeds in batches]
    rows = torch.randn(scale * NODES, 128)
    edges = torch.from_numpy(graph.neighbors).long(), torch.from_numpy(graph.offsets)
    yield "segment_mean", partial(shardline.ops.segment_mean, rows, *edges)

    arrays: dict[str, NDArray[np.integer]] = {
        "adj_indptr": graph.offsets,
        "adj_indices": graph.neighbors,
        "labels": graph.labels,
    }
    np.savez(folder / "graph.npz", adj_shape=[scale * NODES] * 2, allow_pickle=False, **arrays)
    yield "graph.npz", partial(shardline.io.read_graph, folder / "graph.npz")
    targets = np.repeat(np.arange(scale * NODES), np.diff(graph.offsets))
    once = targets < graph.neighbors
    tables = {
        "edges": zip(targets[once].tolist(), graph.neighbors[once].tolist(), strict=True),
        "labels": enumerate(graph.labels.tolist()),
    }
    for name, pairs in tables.items():
        (folder / f"{name}.csv").write_text("".join(f"{a},{b}\n" for a, b in pairs))
    paths = {"edges": folder / "edges.csv", "labels": folder / "labels.csv"}
    yield "edges.csv", lambda: shardline.io.read_graph(edges=paths["edges"], labels=paths["labels"])


def milliseconds(scale: int) -> dict[str, float]:
    points = terrain(scale)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        return {
            name: 1000 * statistics.median(seconds_of(work) for _ in range(ROUNDS))
            for works in (
                point_kernels(points),
                point_readers(points, folder),
                graph_work(scale, folder),
            )
            for name, work in works
        }


def main() -> None:
    print("timing kernels and readers at two sizes (about a minute)", file=sys.stderr)
    usual, tenfold = milliseconds(1), milliseconds(10)
    results = {
        name: {
            "ms": [round(ms, 1), round(tenfold[name], 1)],
            "ratio": round(tenfold[name] / ms / 10, 2),
        }
        for name, ms in usual.items()
    }
    print(json.dumps({"name": "tenfold"} | results))


if __name__ == "__main__":
    main()
