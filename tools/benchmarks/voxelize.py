"""`tools/compare voxelize`: capped voxelization, by Shardline and by spconv's CPU generator.

    voxelize.py PROGRAM CLOUD

Both run on one thread, as spconv's generator has no other way. They take short turns on the same
core, because a virtual core's speed changes from second to second.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from cumm import tensorview
from spconv.utils import Point2VoxelCPU3d

SIZE, RANGE = [0.1, 0.1, 0.1], [-80, -80, -2, 80, 80, 6]
MAX_VOXELS = 150_000
ROUNDS, WARM_UP, CALLS = 25, 4, 8
TIMEOUT_SECONDS = 120


def compare(program: str, folder: Path, max_points: int, max_voxels: int) -> dict[str, Any]:
    arrays = np.load(folder / "clouds.npy")  # The views do not keep it alive.
    clouds = [tensorview.from_numpy(array) for array in arrays]
    # PointToVoxel wraps this class, and is slower because it copies the results.
    peer = Point2VoxelCPU3d(SIZE, RANGE, 3, max_voxels, max_points)
    command = [program, str(folder), str(max_points), str(max_voxels), str(WARM_UP + CALLS)]
    ours: list[float] = []
    theirs: list[float] = []
    for _ in range(ROUNDS):
        extra, *seconds = subprocess.check_output(command, timeout=TIMEOUT_SECONDS).split()
        ours += map(float, seconds[WARM_UP:])
        for call in range(WARM_UP + CALLS):
            start = time.perf_counter()
            result = peer.point_to_voxel(clouds[call % len(clouds)])
            if call >= WARM_UP:
                theirs.append(time.perf_counter() - start)

    with np.load(folder / "ours.npz") as mine:
        for name, array in zip(["voxels", "cells", "counts"], result, strict=True):
            if not np.array_equal(mine[name], array.numpy()):
                sys.exit(f"the two sides disagree on {name}, with {max_points} points a voxel")
        counts = mine["counts"]
    return {
        "max_points": max_points,
        "max_voxels": max_voxels,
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
    cloud = np.load(path)["pc"]
    print(f"voxelizing {len(cloud):,} points, against spconv (under a minute)", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        # Calls alternate between two orders, so that none finds its result already in place.
        np.save(Path(folder) / "clouds.npy", np.stack([cloud[::-1], cloud]))
        cases = [compare(program, Path(folder), points, MAX_VOXELS) for points in (1, 10, 40)]
    print(json.dumps({"name": "voxelize", "cases": cases, "ratio": min(c["ratio"] for c in cases)}))


if __name__ == "__main__":
    main()
