"""A graph on the pservers, against the same graph read in one process."""

import numpy as np
import pytest
import torch

import shardline
from tests.python.jobs import run_job


def compare_with_a_local_graph(path):
    whole = shardline.io.read_graph(path, seed=2)
    sampler = shardline.ops.NeighborSampler(whole.offsets, whole.neighbors)
    with shardline.init() as worker:
        graph = worker.open_graph(path, seed=2)
        assert (graph.nodes, graph.edges) == (len(whole.keys), len(whole.neighbors))
        seeds, labels = graph.split("validation")
        assert seeds.tolist() == whole.validation.tolist()
        assert labels.tolist() == whole.labels[whole.label_offsets[seeds]].tolist()
        found, expected = graph.sample(seeds, [3, 2], key=5), sampler(seeds, [3, 2], key=5)
        assert found.within_hops == expected.within_hops
        assert all(map(torch.equal, found[:3], expected[:3]))
        np.testing.assert_array_equal(graph.features(found.nodes), whole.features[found.nodes])
        assert graph.keys(found.nodes).tolist() == whole.keys[found.nodes].tolist()

        everything = graph.sample(seeds[:5], [graph.nodes])
        assert set(map(tuple, everything.nodes[everything.edge_index].T.tolist())) == {
            (source, target)
            for target in seeds[:5].tolist()
            for source in whole.neighbors[
                whole.offsets[target] : whole.offsets[target + 1]
            ].tolist()
        }
        assert graph.sample([], [2]).edge_index.shape == (2, 0)


@pytest.mark.parametrize(("servers", "trainers"), [(0, 1), (3, 2)])
def test_samples_features_and_labels_are_those_of_the_whole_graph(lab, servers, trainers):
    run_job(lab, servers, trainers, compare_with_a_local_graph, "demo")


def test_several_labels_come_as_flags_and_mistakes_are_named(worker, tmp_path):
    (tmp_path / "e.csv").write_text("source,target\n10,20\n20,30\n")
    (tmp_path / "l.csv").write_text("id,label\n10,a\n10,b\n20,b\n30,a\n")
    with pytest.raises(ValueError, match="nowhere"):
        worker.open_graph(tmp_path / "nowhere")
    graph = worker.open_graph(edges=tmp_path / "e.csv", labels=tmp_path / "l.csv", symmetric=False)
    nodes, flags = graph.split("train")
    assert (graph.keys(nodes).tolist(), graph.edges) == ([10, 20, 30], 2)
    assert flags.tolist() == [[1, 1], [0, 1], [1, 0]]
    for call, message in [
        (lambda: graph.sample([1, 1], [1]), "seed 1"),
        (lambda: graph.sample([3], [1]), "seed 3"),
        (lambda: graph.sample([0], [-1]), "fan-out"),
        (lambda: graph.keys([-1]), "no node -1"),
        (lambda: graph.features([0]), "no features"),
        (lambda: graph.split("valid"), "train, validation, test"),
        (lambda: worker.open_graph("demo"), "another graph"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="bool"):
        graph.sample(torch.ones(3, dtype=torch.bool), [1])
    worker.close()
    with pytest.raises(ValueError, match="closed"):
        graph.keys([0])
