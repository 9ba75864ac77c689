"""Point-cloud files: the real ones, and ones that NumPy writes in each layout."""

import gzip
import resource
import subprocess

import numpy as np
import pytest

from tests.cluster.harness import DEADLINE, PROGRAMS

ISPRS = {
    11: (38_010, 21_786),
    12: (52_119, 26_691),
    21: (12_960, 10_085),
    24: (7_492, 5_434),
    41: (11_231, 5_602),
    54: (8_608, 3_983),
}
KITTI_NPY = {
    "kitti_01_000000": 90_404,
    "kitti_01_000001": 90_318,
    "kitti_01_000002": 90_449,
    "000700": 85_962,
}
COUNTS = {
    "aerial/b9_training.ply": 22_300,
    "indoor/frag_115.ply": 64_365,
    "lidar/benchmark-pc.npz": 198_130,
    "lidar/kitti_000001.bin": 120_268,
    "lidar/kitti_000008.bin": 17_238,
    "lidar/nuscenes_n015_1532402927647951.pcd.bin": 34_688,
    "mosd/learn0.pcd": 307_200,
    "mosd/learn34.pcd": 307_200,
    "pcd/lamppost.pcd": 1_771,
    "pcd/milk.pcd": 12_575,
    "pcd/open3d_cloud_bin_0.pcd": 3_903,
    "pcd/room_scan1.pcd": 112_586,
    "ply/happly_platonic_shelf.ply": 50,
    "ply/happly_platonic_shelf_ascii.ply": 50,
    "ply/happly_platonic_shelf_big_endian.ply": 50,
    "ply/open3d_color.ply": 3_017,
    "ply/open3d_fragment_000.ply": 5_028,
    "ply/tinyply_elephant.ply": 19_753,
    "ply/tinyply_icosahedron.ply": 12,
    "ply/tinyply_icosahedron_ascii.ply": 12,
    "ply/trimesh_cube_blender_uv.ply": 24,
    "ply/trimesh_fuze.ply": 502,
    "ply/trimesh_metadata.ply": 4,
    "ply/trimesh_points_ascii_with_lists.ply": 5,
    "ply/trimesh_points_bin.ply": 5,
    "ply/trimesh_points_emptyface.ply": 1_024,
    "ply/trimesh_reference.ply": 845,
    "ply/trimesh_suzanne.ply": 1_966,
    "semantickitti/raw/000000.bin": 124_668,
    "semantickitti/raw/000000.label": 124_668,
    **{f"isprs/samp{n}-utm.pcd": counts[0] for n, counts in ISPRS.items()},
    **{f"isprs/samp{n}-utm-ground.pcd": counts[1] for n, counts in ISPRS.items()},
    **{
        f"semantickitti/npy/{name}_{kind}.npy": count
        for name, count in KITTI_NPY.items()
        for kind in ("points", "labels")
    },
}
PLY_TYPES = {"f4": "float", "f8": "double", "u1": "uchar", "i2": "short", "i4": "int"}


def inspect(lab, path):
    return lab.shardline("inspect", path, "--json").result()


def read(lab, path):
    """Each distinct point's columns and label. No two share a voxel this small."""
    flags = ["--quantize", "--voxel_size", 1e-6, "--output", "read.npz", "--json"]
    columns = lab.shardline("voxelize", path, *flags).result()["columns"]
    with np.load(lab.folder / "read.npz") as arrays:
        found = dict(zip(columns, arrays["features"].T, strict=True))
        return found | ({"label": arrays["labels"]} if "labels" in arrays else {})


def test_every_real_file_has_its_published_count(lab, points):
    files = {str(path.relative_to(points)) for path in points.rglob("*") if path.is_file()}
    reports = {name: inspect(lab, points / name) for name in files}
    assert {name: report["points"] for name, report in reports.items()} == COUNTS

    aerial = reports["aerial/b9_training.ply"]
    assert aerial["labels"] == {"-1": 19_853, "0": 1_567, "1": 314, "2": 566}
    assert aerial["precision"] == "float64"
    table = reports["mosd/learn0.pcd"]
    assert (table["not_finite"], list(table["labels"])) == (124_908, ["0", "1", "20", "30"])
    assert reports["mosd/learn34.pcd"]["not_finite"] == 129_188
    ids = [0, 1, 2, 5, 6, 9, 11, 13, 14, 15, 16, 17, 18, 19]
    assert list(map(int, reports["semantickitti/npy/000700_points.npy"]["labels"])) == ids
    bounds = np.round(reports["lidar/benchmark-pc.npz"]["bounds"], 1)
    assert bounds.tolist() == [-74.1, -38.1, -1.1, 75.3, 61.1, 5.9]


def test_real_files_of_one_cloud_agree(lab, points):
    shelves = [read(lab, path) for path in points.glob("ply/happly_platonic_shelf*")]
    assert len(shelves) == 3
    for axis in "xyz":
        assert np.allclose([shelf[axis] for shelf in shelves], shelves[0][axis], atol=1e-12)


def test_semantickitti_labels_become_training_ids(lab, points):
    raw = np.fromfile(points / "semantickitti/raw/000000.label", "<u4") & 0xFFFF
    # From the data set's semantic-kitti.yaml, for the ids that this scan has.
    ids = {0: [0, 1, 52, 99], 1: [10], 8: [255], 9: [40, 60], 10: [44], 11: [48], 13: [50]}
    ids |= {14: [51], 15: [70], 16: [71], 17: [72], 18: [80], 19: [81]}
    expected = {str(own): np.isin(raw, theirs).sum() for own, theirs in ids.items()}
    assert inspect(lab, points / "semantickitti/raw/000000.bin")["labels"] == expected


def records(position="f4", color=("red", "green", "blue")):
    fields = [("intensity", "i2"), *[(axis, position) for axis in "xyz"], ("label", "i4")]
    table = np.zeros(40, fields + [(name, "u1") for name in color])
    random = np.random.default_rng(1)
    for name in table.dtype.names:
        table[name] = random.uniform(0, 255, len(table))
    # The data then begins with a line feed and a carriage return.
    table["intensity"][0] = 0x0D0A
    return table


def as_text(table):
    return "".join(" ".join(map(repr, row)) + "\n" for row in table.tolist()).encode()


def ply(table, layout, end="\n"):
    lines = ["ply", f"format {layout} 1.0", "comment end_header", f"element vertex {len(table)}"]
    lines += [f"property {PLY_TYPES[kind[1:]]} {name}" for name, kind in table.dtype.descr]
    header = end.join([*lines, "end_header", ""]).encode()
    if layout == "ascii":
        return header + as_text(table)
    order = ">" if layout == "binary_big_endian" else "<"
    return header + table.astype(table.dtype.newbyteorder(order)).tobytes()


def pcd(table, layout):
    names, kinds = zip(*table.dtype.descr, strict=True)
    lines = [
        f"# .PCD v0.7\nVERSION 0.7\nFIELDS {' '.join(names)}",
        f"SIZE {' '.join(kind[2] for kind in kinds)}",
        f"TYPE {' '.join(kind[1].upper() for kind in kinds)}",
        f"WIDTH {len(table) // 2}\nHEIGHT 2\nPOINTS {len(table)}\nDATA {layout}\n",
    ]
    columns = b"".join(table[name].tobytes() for name in names)
    # LZF, as runs of literal bytes.
    runs = [columns[at : at + 32] for at in range(0, len(columns), 32)]
    packed = b"".join(bytes([len(run) - 1]) + run for run in runs)
    sizes = np.uint32([len(packed), len(columns)]).tobytes()
    bodies = {"ascii": as_text(table), "binary": table.tobytes()}
    return "\n".join(lines).encode() + bodies.get(layout, sizes + packed)


def assert_reads_as(lab, name, contents, table):
    (lab.folder / name).write_bytes(contents)
    found = read(lab, name)
    expected = {field.removeprefix("diffuse_"): table[field] for field in table.dtype.names}
    assert {k: v.tolist() for k, v in found.items()} == {k: v.tolist() for k, v in expected.items()}


@pytest.mark.parametrize("layout", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_loses_no_byte_and_no_colour(lab, layout):
    assert_reads_as(lab, "plain.ply", ply(records(), layout), records())
    table = records("f8", ("diffuse_red", "diffuse_green", "diffuse_blue"))
    assert_reads_as(lab, "windows.PLY", ply(table, layout, end="\r\n"), table)


@pytest.mark.parametrize("layout", ["ascii", "binary", "binary_compressed"])
def test_pcd_unpacks_its_colours(lab, layout):
    table = records(color=("blue", "green", "red", "alpha"))
    packed = table.view([*table.dtype.descr[:-4], ("rgba", "<u4")])
    assert_reads_as(lab, "cloud.pcd", pcd(packed, layout), table[list(table.dtype.names[:-1])])


def test_text_may_be_gzipped_or_utf_16(lab):
    table = records()
    assert_reads_as(lab, "cloud.ply.gz", gzip.compress(ply(table, "ascii")), table)
    assert_reads_as(lab, "cloud.pcd", pcd(table, "ascii").decode().encode("utf-16"), table)


def test_numpy_and_lidar_files(lab):
    random = np.random.default_rng(2)
    matrix = random.uniform(-50, 50, (40, 5)).astype("f4")
    matrix[:, 4] = np.arange(40) % 32
    labels, colors = random.integers(0, 9, 40), random.integers(0, 256, (40, 3))
    matrix[:, :4].tofile(lab.folder / "kitti.bin")
    # Its length would suit KITTI too.
    matrix.tofile(lab.folder / "nuscenes.bin")
    np.save(lab.folder / "scan_points.npy", np.asfortranarray(matrix[:, :3], ">f8"))
    np.save(lab.folder / "scan_labels.npy", labels[:, None])
    np.savez_compressed(lab.folder / "room.npz", xyz=matrix[:, :3], rgb=colors / 255, label=labels)
    for name, expected in {
        "kitti.bin": matrix[:, :4],
        "nuscenes.bin": matrix,
        "scan_points.npy": np.c_[matrix[:, :3], labels],
        "room.npz": np.c_[matrix[:, :3], colors, labels],
    }.items():
        assert np.array_equal(np.c_[*read(lab, name).values()], expected), name


def test_a_claim_of_gigabytes_is_refused_without_allocating_them(lab):
    table, claim = records(), 4_000_000_000 // records().itemsize // 2 * 2
    sizes = f"WIDTH {claim // 2}\nHEIGHT 2\nPOINTS {claim}".encode()
    files = {}
    for layout in ("ascii", "binary_little_endian"):
        files[f"{layout}.ply"] = ply(table, layout).replace(b"vertex 40", b"vertex %d" % claim)
    for layout in ("ascii", "binary", "binary_compressed"):
        contents = pcd(table, layout).replace(b"WIDTH 20\nHEIGHT 2\nPOINTS 40", sizes)
        unpacked = [np.uint32(rows * table.itemsize).tobytes() for rows in (40, claim)]
        files[f"{layout}.pcd"] = contents.replace(*unpacked)

    for name, contents in files.items():
        (lab.folder / name).write_bytes(contents)
        result = subprocess.run(
            [PROGRAMS / "shardline", "inspect", lab.folder / name],
            # A quarter of the claim. CUDA's libraries alone take 700 MB of it.
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)),
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )
        assert result.returncode == 2, result.stderr
        assert str(claim) in result.stderr
