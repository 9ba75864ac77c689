"""`tools/compare voxelize`: voxelization, by Shardline and by spconv's CPU generator.

    voxelize.py PROGRAM CLOUD

Both run on one thread, as spconv's generator has no other way. They take short turns on the same
core, because a virtual core's speed changes from second to second.

spconv has no generator of exact means. Its side of that case takes each point's voxel from the
generator, and sums with NumPy.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cumm import tensorview
from sizes import sized
from spconv.pytorch.utils import PointToVoxel
from spconv.utils import Point2VoxelCPU3d

SIZE, RANGE = [0.1, 0.1, 0.1], [-80, -80, -2, 80, 80, 6]
MAX_VOXELS = 150_000
ROUNDS, WARM_UP, CALLS = sized(25, 1), 4, 8
TIMEOUT_SECONDS = 120


def peer_of(max_points: int) -> Callable[[Any], list[Any]]:
    # PointToVoxel wraps this class, and is slower because it copies the results.
    generator = Point2VoxelCPU3d(SIZE, RANGE, 3, MAX_VOXELS, max(max_points, 1))

    def capped(cloud: Any) -> list[Any]:
        return [
            each.numpy_view() for each in generator.point_to_voxel(tensorview.from_numpy(cloud))
        ]

    def mean(cloud: Any) -> list[Any]:
        _, cells, _, voxels = with_ids.generate_voxel_with_id(torch.from_numpy(cloud))
        bins = voxels.numpy() + 1
        counts = np.bincount(bins)[1:]
        sums = np.stack([np.bincount(bins, column)[1:] for column in cloud.T], 1)
        return [(sums / counts[:, None]).astype(np.float32)[:, None], cells.numpy(), counts]

    with_ids = PointToVoxel(SIZE, RANGE, 3, MAX_VOXELS, 1)
    return capped if max_points > 0 else mean


def compare(program: str, folder: Path, max_points: int) -> dict[str, Any]:
    """A `max_points` of 0 stands for means."""
    clouds = np.load(folder / "clouds.npy")
    peer = peer_of(max_points)
    command = [program, str(folder), str(max_points), str(MAX_VOXELS), str(WARM_UP + CALLS)]
    ours: list[float] = []
    theirs: list[float] = []
    for _ in range(ROUNDS):
        extra, *seconds = subprocess.check_output(command, timeout=TIMEOUT_SECONDS).split()
        ours += map(float, seconds[WARM_UP:])
        for call in range(WARM_UP + CALLS):
            start = time.perf_counter()
            result = peer(clouds[call % len(clouds)])
            if call >= WARM_UP:
                theirs.append(time.perf_counter() - start)

    if max_points == 0:
        # Our means come sorted, which the peer is not made to pay for.
        result = [each[np.lexsort(result[1].T)] for each in result]
    with np.load(folder / "ours.npz") as mine:
        for name, array in zip(["voxels", "cells", "counts"], result, strict=True):
            if not np.array_equal(mine[name], array):
                sys.exit(f"the two sides disagree on {name}, with max_points {max_points}")
        counts = mine["counts"]
    return {
        "max_points": max_points or "mean",
        "voxels": len(counts),
        "points_stored": int(counts.sum()),
        "ours_ms": round(1000 * float(np.median(ours)), 3),
        "peer_ms": round(1000 * float(np.median(theirs)), 3),
        "extra_mb": round(int(extra) / 1e6, 1),
        "ratio": round(float(np.median(theirs) / np.median(ours)), 2),
    }


def main() -> None:
    program, path = sys.argv[1:]
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    cloud = np.load(path)["pc"]
    print(f"voxelizing {len(cloud):,} points, against spconv (under a minute)", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        # Calls alternate between two orders, so that none finds its result already in place.
        np.save(Path(folder) / "clouds.npy", np.stack([cloud[::-1], cloud]))
        cases = [compare(program, Path(folder), points) for points in (1, 10, 40, 0)]
    print(json.dumps({"name": "voxelize", "cases": cases, "ratio": min(c["ratio"] for c in cases)}))


if __name__ == "__main__":
    main()
