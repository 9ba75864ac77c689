"""The file readers of `shardline train`, giving NumPy arrays. A bad file raises ValueError.

So does one that can be read in two ways. The error names a flag that says which is meant, such as
`--layout header`, and the keyword argument of that name does the same here.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from shardline import _core

__all__ = [
    "Graph",
    "PointCloud",
    "TextBoxes",
    "TextTable",
    "Video",
    "read_graph",
    "read_point_cloud",
    "read_table",
    "read_text_boxes",
    "read_videos",
]

_Path: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class PointCloud:
    """Arrays with a row for each point. `positions` are float64 only if the file's are."""

    positions: NDArray[np.floating]
    colors: NDArray[np.uint8] | None
    labels: NDArray[np.int32] | None
    attributes: dict[str, NDArray[np.float32]]


@dataclass(frozen=True)
class Graph:
    """Nodes are numbered from 0. `keys` has each one's id in the files, or a hash of it.

    The in-edges of node v come from `neighbors[offsets[v] : offsets[v + 1]]`, and its classes, of
    which it may have any number, are `labels[label_offsets[v] : label_offsets[v + 1]]`.
    """

    keys: NDArray[np.uint64]
    offsets: NDArray[np.int64]
    neighbors: NDArray[np.int32]
    features: NDArray[np.float32]
    label_offsets: NDArray[np.int64]
    labels: NDArray[np.int32]
    classes: int
    train: NDArray[np.int32]
    validation: NDArray[np.int32]
    test: NDArray[np.int32]


@dataclass(frozen=True)
class TextTable:
    """`header` is empty if the file has none."""

    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class TextBoxes:
    """`corners` are [boxes, 4, 2] in pixels. A box is `ignored` if its transcription is ###."""

    corners: NDArray[np.float64]
    ignored: NDArray[np.bool_]


@dataclass(frozen=True)
class Video:
    """`segments` are [actions, 2], as start and end. Times are in seconds.

    `duration` is NaN if the file has none.
    """

    name: str
    duration: float
    subset: str
    segments: NDArray[np.float64]


def read_point_cloud(path: _Path, *, columns: str = "", layout: str = "") -> PointCloud:
    """Reads PLY, PCD, LAS, LAZ, xyz, pts, npy, npz or .bin, with the label file beside it if any.

    `columns`, such as "x,y,z,red,green,blue,label", names those that the file does not.
    """
    positions, double, colors, labels, attributes = _core.read_point_cloud(path, columns, layout)
    return PointCloud(
        positions.reshape(-1, 3).astype(np.float64 if double else np.float32, copy=False),
        colors.reshape(-1, 3) if colors.size else None,
        labels if labels.size else None,
        attributes,
    )


def read_graph(
    path: _Path = "",
    *,
    edges: _Path = "",
    labels: _Path = "",
    features: _Path = "",
    id_column: str = "",
    label_column: str = "",
    edge_columns: str = "",
    feature_columns: str = "",
    layout: str = "",
    symmetric: bool = True,
    seed: int = 0,
) -> Graph:
    """Reads a file or folder whose layout is recognised, "demo", or the parts that are named.

    If `symmetric`, each edge also runs the other way. `seed` draws a split if the files have none.
    """
    source = _core.GraphSource(
        edges,
        labels,
        features,
        id_column,
        label_column,
        edge_columns,
        feature_columns,
        layout,
        symmetric,
    )
    keys, offsets, neighbors, values, *rest = _core.read_graph(os.fsencode(path), source, seed)
    return Graph(keys, offsets, neighbors, values.reshape(len(keys), -1), *rest)


def read_table(path: _Path, names: Sequence[str] = (), *, layout: str = "") -> TextTable:
    """Reads CSV, TSV or columns between spaces, as people save them, into text cells.

    It works out the separator and whether there is a header. `names` are column names that mark a
    header even in a table that has no numbers.
    """
    return TextTable(*_core.read_table(path, names, layout))


def read_text_boxes(path: _Path) -> dict[str, TextBoxes]:
    """Reads ICDAR 2015's boxes from a file, a folder or a zip, by the name of their image."""
    return {
        image: TextBoxes(
            np.array([corners for corners, _ in boxes], np.float64).reshape(-1, 4, 2),
            np.array([ignored for _, ignored in boxes], np.bool_),
        )
        for image, boxes in _core.read_text_boxes(path).items()
    }


def read_videos(path: _Path) -> list[Video]:
    """Reads ActivityNet's annotations, sorted by name."""
    return [
        Video(name, duration, subset, np.array(segments, np.float64).reshape(-1, 2))
        for name, duration, subset, segments in _core.read_videos(path)
    ]
