"""`shardline voxelize` against spconv's results and NumPy."""

import hashlib

import numpy as np
import pytest

SWEEP = ["--voxel_size", 0.1, "--range=-80,-80,-2,80,80,6"]


def voxelize(lab, path, *flags):
    report = lab.shardline("voxelize", path, *flags, "--output", "out.npz", "--json").result()
    with np.load(lab.folder / "out.npz") as arrays:
        return report, dict(arrays)


@pytest.fixture
def cloud(lab):
    """Generated, on a grid of 16 x 16 x 8 unit cells, with some points outside it."""
    cloud = np.random.default_rng(1).uniform(-1, 17, (900, 4)).astype("f4")
    cloud[:, 2] *= cloud[:, 0] / 40
    np.save(lab.folder / "cloud.npy", cloud)
    return cloud


def on_grid(lab, *flags):
    return voxelize(lab, "cloud.npy", "--voxel_size", 1, "--range=0,0,0,16,16,8", *flags)


# The digests are of what spconv 2.3.8's PointToVoxel.generate_voxel_with_id returns on the CPU.
@pytest.mark.parametrize(
    ("max_points", "max_voxels", "voxels", "stored", "digest"),
    [
        (1, 150_000, 125_562, 125_562, "5ee1cde7a8d3cffe"),
        (10, 150_000, 125_562, 196_581, "f36fee37976493c5"),
        (40, 150_000, 125_562, 198_130, "6a6e7ab17adcfe42"),
        (5, 20_000, 20_000, 29_315, "bcb3d24ed624bc44"),
    ],
)
def test_the_benchmark_sweep_gives_spconvs_arrays(
    lab, points, max_points, max_voxels, voxels, stored, digest
):
    caps = ["--max_points", max_points, "--max_voxels", max_voxels]
    report, arrays = voxelize(lab, points / "lidar/benchmark-pc.npz", *SWEEP, *caps, "--repeat", 1)
    assert (report["voxels"], report["points_stored"]) == (voxels, stored)
    assert (report["points_outside"], report["grid_size"]) == (0, [1600, 1600, 80])
    assert report["milliseconds"] > 0
    assert arrays["coordinates"][:2].tolist() == [[58, 848, 381], [58, 849, 381]]
    keys = ["voxels", "coordinates", "num_points_per_voxel", "point_to_voxel"]
    assert (
        hashlib.sha256(b"".join(arrays[key].tobytes() for key in keys)).hexdigest()[:16] == digest
    )


def test_means_of_the_benchmark_sweep_equal_numpys(lab, points):
    path = points / "lidar/benchmark-pc.npz"
    sweep = np.load(path)["pc"]
    places = np.floor((sweep - np.float32([-80, -80, -2])) / np.float32(0.1))
    cells, rows, counts = np.unique(places, axis=0, return_inverse=True, return_counts=True)
    means = np.stack([np.bincount(rows, column) / counts for column in sweep.T], 1)
    _, arrays = voxelize(lab, path, *SWEEP, "--reduce", "mean")
    assert np.array_equal(arrays["coordinates"], cells[:, ::-1])
    assert np.array_equal(arrays["voxels"], means.astype("f4"))


def test_utm_coordinates_keep_every_point(lab, points):
    path = points / "isprs/samp11-utm.pcd"
    report, _ = voxelize(lab, path, "--voxel_size", 0.05, "--reduce", "mean")
    assert (report["points_stored"], report["points_outside"]) == (38_010, 0)
    _, arrays = voxelize(lab, path, "--voxel_size", 0.05, "--quantize")
    assert np.array_equal(arrays["coordinates"], np.floor(arrays["features"] / np.float32(0.05)))
    assert arrays["coordinates"][:, 1].min() > 10**8
    refusal = lab.shardline("voxelize", path, "--voxel_size", 0.001, "--quantize").refusal()
    assert "out of range" in refusal


def test_points_that_are_not_numbers_are_counted(lab, points):
    for flags in ([], ["--quantize"]):
        report, _ = voxelize(lab, points / "mosd/learn0.pcd", "--voxel_size", 0.01, *flags)
        assert report["points_outside"] == 124_908


@pytest.mark.parametrize("window", [1, 2, 3])
def test_the_height_filter_keeps_what_a_dense_grid_of_columns_keeps(lab, cloud, window):
    _, whole = on_grid(lab, "--max_points", 2)
    columns = whole["coordinates"][:, 1:] // 2
    heights = np.ma.array(whole["voxels"][..., 2], mask=whole["voxel_point_mask"][..., 0] == 0)
    first = columns - window // 2
    near = ((columns >= first[:, None]) & (columns < first[:, None] + window)).all(2)
    spreads = np.array([heights[rows].max() - heights[rows].min() for rows in near])
    kept = (spreads > 1.5) & (spreads < 5)
    assert 0 < kept.sum() < len(kept)

    flags = ["--block_filtering", "--block_factor", 2, "--block_size", window]
    flags += ["--height_threshold", 1.5, "--height_high_threshold", 5]
    _, filtered = on_grid(lab, "--max_points", 2, *flags)
    for key in ("voxels", "coordinates", "num_points_per_voxel"):
        assert np.array_equal(filtered[key], whole[key][kept]), key


def test_padding_adds_rows_of_zeros(lab, cloud):
    report, plain = on_grid(lab, "--max_points", 3)
    assert report["points_outside"] == ((cloud[:, :3] < 0) | (cloud[:, :3] >= 16)).any(1).sum()
    _, padded = on_grid(lab, "--max_points", 3, "--max_voxels", 2000, "--pad")
    assert padded["voxel_num"] == report["voxels"]
    for key in ("voxels", "coordinates", "num_points_per_voxel", "voxel_point_mask"):
        expected = np.zeros((2000, *plain[key].shape[1:]))
        expected[: report["voxels"]] = plain[key]
        assert np.array_equal(padded[key], expected), key


def test_quantizing_gives_numpys_maps_and_a_ply_that_reads_back(lab, cloud):
    np.save(lab.folder / "cloud_labels.npy", (cloud[:, 0] > 5).astype(int))
    flags = ["--quantize", "--voxel_size", "2,3,4"]
    _, arrays = voxelize(lab, "cloud.npy", *flags)
    cells = np.floor(cloud[:, :3] / np.float32([2, 3, 4]))
    firsts = np.sort(np.unique(cells, axis=0, return_index=True)[1])
    assert np.array_equal(arrays["unique_map"], firsts)
    assert np.array_equal(arrays["features"], cloud[firsts])
    assert np.array_equal(arrays["coordinates"][arrays["inverse_map"]], cells)
    assert set(arrays["labels"]) == {-100, 0, 1}
    assert set(arrays["coordinates"][arrays["labels"] == -100, 0]) == {2}

    assert lab.shardline("voxelize", "cloud.npy", *flags, "--output", "out.ply").wait() == 0
    _, again = voxelize(lab, "out.ply", *flags)
    for key in ("coordinates", "features", "labels"):
        assert np.array_equal(again[key], arrays[key]), key


@pytest.mark.parametrize("flags", [[], ["--reduce", "mean"], ["--quantize"]])
def test_no_points_give_no_voxels(lab, flags):
    np.save(lab.folder / "empty.npy", np.zeros((0, 3), "f4"))
    report, arrays = voxelize(lab, "empty.npy", "--voxel_size", 1, *flags)
    assert (report["voxels"], arrays["coordinates"].shape) == (0, (0, 3))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--voxel_size needs one number"),
        (["--voxel_size", 0], "must be a positive number"),
        (["--voxel_size", 1, "--range=0,0,0,1,1"], "--range needs x0,y0,z0,x1,y1,z1"),
        (["--voxel_size", 1, "--range=0,0,0,1,-1,1"], "the range of y, 0 to -1"),
        (["--voxel_size", 1, "--reduce", "mean", "--max_points", 5], "--max_points has no effect"),
        (["--voxel_size", 1, "--output", "out.txt"], "must end in .npz or .ply"),
        (["--voxel_size", 1, "--output", "cloud.npz"], "would replace the input"),
        (["--voxel_size", 1, "--device", "cuda"], "--device cuda: "),
    ],
)
def test_a_mistake_is_named(lab, flags, message):
    np.savez(lab.folder / "cloud.npz", points=np.zeros((1, 3)))
    assert message in lab.shardline("voxelize", "cloud.npz", *flags).refusal()
