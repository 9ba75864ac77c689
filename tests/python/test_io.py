"""The file readers, on files whose contents the tests know."""

import json

import numpy as np
import pytest

from shardline import io


def test_a_cloud_keeps_its_precision_colours_labels_and_attributes(tmp_path):
    fields = {"double": "x y z", "uchar": "red green blue", "int": "label", "float": "intensity"}
    header = [f"property {kind} {name}" for kind, names in fields.items() for name in names.split()]
    lines = ["ply", "format ascii 1.0", "element vertex 1", *header, "end_header"]
    (tmp_path / "a.ply").write_text("\n".join([*lines, "5400000.01 2 3 4 5 6 7 0.5\n"]))
    cloud = io.read_point_cloud(tmp_path / "a.ply")
    assert cloud.positions.tolist() == [[5400000.01, 2, 3]]
    assert (cloud.colors.tolist(), cloud.labels.tolist()) == ([[4, 5, 6]], [7])
    assert cloud.attributes["intensity"].tolist() == [0.5]

    np.save(tmp_path / "b.npy", np.eye(3, dtype=np.float32))
    bare = io.read_point_cloud(tmp_path / "b.npy")
    assert (bare.positions.dtype, bare.colors, bare.labels) == (np.float32, None, None)


def test_a_graph_has_its_in_edges_and_labels(tmp_path):
    (tmp_path / "edges.csv").write_text("10,20\n10,30\n20,30\n")
    (tmp_path / "labels.csv").write_text("10,1\n20,0\n30,1\n")
    parts = {name: tmp_path / f"{name}.csv" for name in ("edges", "labels")}
    graph = io.read_graph(**parts, symmetric=False)
    assert graph.keys.tolist() == [10, 20, 30]
    assert (graph.offsets.tolist(), graph.neighbors.tolist()) == ([0, 0, 1, 3], [0, 0, 1])
    assert (graph.labels.tolist(), graph.classes, graph.features.shape) == ([1, 0, 1], 2, (3, 0))
    assert sorted([*graph.train, *graph.validation, *graph.test]) == [0, 1, 2]
    assert len(io.read_graph(**parts).neighbors) == 6


def test_cora_has_its_published_size(graphs):
    graph = io.read_graph(graphs / "cora")
    assert (graph.features.shape, graph.classes, len(graph.neighbors)) == ((2708, 1433), 7, 10556)


def test_tables_boxes_and_videos(tmp_path):
    (tmp_path / "t.csv").write_text('name;size\r\n"a;é";1\r\nb;2\r\n', "utf-16")
    assert io.read_table(tmp_path / "t.csv") == io.TextTable(
        ["name", "size"], [["a;é", "1"], ["b", "2"]]
    )

    (tmp_path / "gt_img_7.txt").write_text("0,0,4,0,4,2,0,2,###\n")
    boxes = io.read_text_boxes(tmp_path / "gt_img_7.txt")["img_7"]
    assert boxes.corners.tolist() == [[[0, 0], [4, 0], [4, 2], [0, 2]]]
    assert boxes.ignored.tolist() == [True]

    video = {"duration": 9.5, "subset": "training", "annotations": [{"segment": [1, 2]}]}
    (tmp_path / "v.json").write_text(json.dumps({"database": {"abc": video}}))
    (read,) = io.read_videos(tmp_path / "v.json")
    assert (read.name, read.duration, read.subset) == ("v_abc", 9.5, "training")
    assert read.segments.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "read", [io.read_point_cloud, io.read_graph, io.read_table, io.read_text_boxes, io.read_videos]
)
def test_a_missing_file_is_named(tmp_path, read):
    with pytest.raises(ValueError, match="absent"):
        read(tmp_path / "absent\udcff.ply")
