"""What narrow rows cost GraphSAGE on the Facebook graph, whose inputs are all learned rows.

    wire_accuracy.py PROGRAM FOLDER

One process rounds just as a job with pservers does.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from our_training import Training
from sizes import sized

SEEDS = sized(5, 2)


def main() -> None:
    program, graph = sys.argv[1], Path(sys.argv[2]).resolve()
    flags = ["--edges", graph / "facebook_edges.csv", "--labels", graph / "facebook_target.csv"]
    flags += ["--label_column=page_type", "--epochs=3"]
    print(
        f"training with each type on the wire, from {SEEDS} seeds (some minutes)", file=sys.stderr
    )
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for wire in ("float32", "bfloat16", "float16"):
            runs = (
                Training(
                    program, Path(folder), "graphsage", *flags, f"--wire={wire}", f"--seed={s}"
                )
                for s in range(SEEDS)
            )
            scores = [run.result["test_accuracy"] for run in runs]
            results[wire] = {
                "mean": round(statistics.mean(scores), 4),
                "deviation": round(statistics.stdev(scores), 4),
            }
    print(json.dumps({"name": "wire_accuracy"} | results))


if __name__ == "__main__":
    main()
