"""GraphSAGE in each mode, and with its graph on the pservers."""

from contextlib import suppress

import numpy as np
import pytest

from tests.cluster.harness import wait_until
from tests.training.toy import MODES, manifest

TRAIN = ["shardline", "train", "graphsage", "--json"]
QUICK = [*TRAIN, "--data", "demo", "--hidden_size", 16, "--samples", "5,5", "--steps", 24]


def train(lab, mode, *flags):
    result = lab.launch(0 if mode == "allreduce" else 2, 2, *TRAIN, "--mode", mode, *flags).result()
    assert result["mode"] == mode
    if mode == "geo":
        exchanges = manifest(lab.folder / result["checkpoint"])["tables"][0]["updates"]
        assert exchanges >= 2 * 10
    return result


@pytest.mark.punctual
@pytest.mark.parametrize("mode", MODES)
def test_cora_reaches_0_75(lab, graphs, mode, record_property):
    flags = ["--data", graphs / "cora/planetoid", "--epochs", 21, "--geo_steps", 2]
    accuracy = train(lab, mode, *flags)["test_accuracy"]
    record_property("accuracy", accuracy)
    assert accuracy >= 0.75


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_facebook_reaches_0_90_with_learned_embeddings(lab, graphs, mode, record_property):
    folder = graphs / "facebook"
    data = ["--edges", folder / "facebook_edges.csv", "--labels", folder / "facebook_target.csv"]
    accuracy = train(lab, mode, *data, "--label_column", "page_type")["test_accuracy"]
    record_property("accuracy", accuracy)
    assert accuracy >= 0.90


@pytest.mark.parametrize("features", [True, False])
def test_sync_has_the_same_bits_on_any_pservers_with_either_store_and_after_a_resume(lab, features):
    flags = [*QUICK, "--mode", "sync", f"--use_features={features}", "--steps_per_save", 11]
    results = [lab.launch(n, 2, *flags, "--output", n).result() for n in (1, 2, 3)]
    results.append(lab.launch(3, 2, *flags, "--resume", "2/step-11").result())
    results += [lab.launch(n, 2, *flags, "--graph_store", "servers").result() for n in (1, 3)]
    assert len({(result["weights_sha256"], result["test_accuracy"]) for result in results}) == 1


def test_bf16_learns_as_well(lab):
    flags = [*QUICK[1:], "--graphsage_type", "graphsage_maxpool", "--steps", 60]
    # Large enough to converge. Short of that, any rounding sends a run its own way.
    flags += ["--hidden_size", 64, "--samples", "10,10", "--lr", 0.003, "--reuse_output"]
    exact, rounded = (lab.shardline(*flags, f"--bf16={on}").result() for on in (False, True))
    assert rounded["weights_sha256"] != exact["weights_sha256"]
    assert rounded["test_accuracy"] == pytest.approx(exact["test_accuracy"], abs=0.03)


def test_a_pserver_that_cannot_read_the_graph_says_why(lab):
    launch = lab.launch(2, 1, *TRAIN, "--data", "missing", "--graph_store", "servers")
    assert launch.wait() != 0
    assert "missing: No such file" in launch.log


def generate_graph(folder, edges):
    """Random, with a node for every 20 edges and 64 features for each."""
    folder.mkdir()
    random = np.random.default_rng(0)
    nodes = edges // 20
    np.save(folder / "features.npy", random.random((nodes, 64), np.float32))
    np.savetxt(folder / "labels.txt", random.integers(5, size=nodes), "%d")
    for split, ids in {
        "train": range(2000, nodes),
        "val": range(1000),
        "test": range(1000, 2000),
    }.items():
        np.savetxt(folder / f"{split}.txt", ids, "%d")
    with (folder / "edges.txt").open("w") as file:
        for block in np.split(random.integers(nodes, size=(edges, 2)), 20):
            file.write("%d %d\n" * len(block) % tuple(block.flat))
    return folder


def peak_memory(lab, graph, store):
    """Of the trainer, and the largest private memory that either of two pservers was seen with."""
    job = lab.job(2, 1)
    pservers = [job.start_pserver(index) for index in range(2)]
    flags = ["--data", graph, "--graph_store", store, "--steps", 50, "--reuse_output"]
    trainer = lab.shardline(*TRAIN[1:], *flags, **job.role("TRAINER"))
    peaks = [0, 0]

    def watch():
        with suppress(FileNotFoundError, ProcessLookupError, StopIteration):
            peaks[0] = trainer.memory("VmHWM")
            peaks[1] = max(peaks[1], *[pserver.memory("RssAnon") for pserver in pservers])
        return trainer.popen.poll() is not None

    wait_until(watch, "the trainer has ended")
    assert trainer.result()["steps"] == 50
    return peaks


@pytest.mark.slow
def test_a_trainers_memory_does_not_grow_with_a_graph_on_the_pservers(lab, record_property):
    graphs = [generate_graph(lab.folder / f"graph-{n}", n * 10**6) for n in (2, 20)]
    served, local = (
        [peak_memory(lab, graph, store) for graph in graphs] for store in ("servers", "local")
    )
    record_property("bytes", {"servers": served, "local": local})
    assert served[1][0] < 1.2 * served[0][0]
    assert local[1][0] > 2 * local[0][0]
