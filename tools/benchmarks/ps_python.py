"""The Python side of `tools/compare python`: a trainer that speaks the protocol of ps.py."""

import sys
import time
from pathlib import Path

import numpy as np

import shardline


def main() -> None:
    folder = Path(sys.argv[1])
    batches, gradients, first = (
        np.load(folder / f"{name}.npy") for name in ("ids", "gradients", "first_gradient")
    )
    table = shardline.init().open_table(
        "rows", first.shape[1], shardline.optim.Adam(lr=0.01), init_range=0
    )
    table.push(np.arange(len(first)), first)
    print("ready", flush=True)

    for line in sys.stdin:
        if line == "dump\n":
            table.pull(batches).tofile(folder / "python.f32")
            print("done", flush=True)
            continue
        for step in range(*map(int, line.split())):
            ids = batches[step % len(batches)]
            began = time.perf_counter()
            table.pull(ids)
            pulled = time.perf_counter()
            table.push(ids, gradients[step % len(gradients)])
            print(pulled - began, time.perf_counter() - pulled, end=" ")
        print(flush=True)


if __name__ == "__main__":
    main()
