"""`tools/compare graphsage`: an epoch against PyTorch Geometric and GraphBolt.

    graphsage.py PROGRAM PYG_PYTHON DGL_PYTHON

Our side is `shardline train`. The peers have the same network, and the number of loader workers
with which they are fastest. No side's time includes reading the graph. The sides draw different
samples, so it is their mean accuracies that must agree, within their spread over the seeds.
"""

import json
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from generated_graph import CLASSES, EDGES, NODES, Graph
from our_training import Training
from processes import Process, scratch_folder, script
from sage_network import BATCH
from sizes import sized

SEEDS = 4
# Student's t for 99.9%, with the 6 degrees of freedom of two sides' seeds.
T_LIMIT = 5.96


def save_graph(folder: Path) -> None:
    graph = Graph.generate(*sized((NODES, EDGES), (20_000, 2_000_000)))
    features = graph.features()
    graph.save_as_reddit(folder, features)
    arrays = vars(graph) | graph.splits() | {"features": features}
    torch.save(
        {name: torch.from_numpy(array) for name, array in arrays.items()}, folder / "graph.pt"
    )


def main() -> None:
    program, *pythons = sys.argv[1:]
    print("training on a generated graph, against two peers (some minutes)", file=sys.stderr)
    flags = [f"--batch_size={BATCH}", "--epochs=1", "--normalize=false", "--device=cpu"]
    with ExitStack() as stack:
        folder = scratch_folder(stack)
        save_graph(folder)
        peers = {
            name: Process(
                stack,
                [*script(f"sage_{name}", python), folder / "graph.pt"],
                {"DGLBACKEND": "pytorch"},
            )
            for name, python in zip(("pyg", "graphbolt"), pythons, strict=True)
        }
        trials = {
            name: [round(peer.ask(f"trial {n}")[0], 2) for n in range(3)]
            for name, peer in peers.items()
        }
        runs: dict[str, list[list[float]]] = {name: [] for name in ("ours", *peers)}
        for seed in range(SEEDS):
            run = Training(program, folder, "graphsage", "--data", folder, *flags, f"--seed={seed}")
            runs["ours"].append([sum(run.seconds), run.result["test_accuracy"]])
            for name, peer in peers.items():
                runs[name].append(peer.ask(f"epoch {np.argmin(trials[name])}"))
    seconds = {name: round(float(np.median(own, 0)[0]), 2) for name, own in runs.items()}
    scores = {name: np.array(own)[:, 1] for name, own in runs.items()}
    spread = np.sqrt((scores["ours"].var(ddof=1) + scores["pyg"].var(ddof=1)) / SEEDS)
    tolerance = round(T_LIMIT * spread, 4)
    agree = abs(scores["ours"].mean() - scores["pyg"].mean()) <= tolerance
    # GraphBolt samples anew for each layer, so in the first a seed has 10 neighbours, not 25. It
    # learns more slowly, and only has to be well above chance.
    if not (agree and scores["graphbolt"].min() > 5 / CLASSES):
        sys.exit(f"the sides reach accuracies of {scores}, in {seconds} seconds")
    result = {"name": "graphsage", "threads": torch.get_num_threads(), "trials_by_workers": trials}
    result |= {"accuracies": {name: own.mean().round(4) for name, own in scores.items()}}
    ratio = round(min(seconds[name] for name in peers) / seconds["ours"], 2)
    print(json.dumps(result | {"tolerance": tolerance, "seconds": seconds, "ratio": ratio}))


if __name__ == "__main__":
    main()
