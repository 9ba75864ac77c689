"""The operators as PyTorch sees them, and voxels and samples against NumPy."""

import pickle

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from shardline import ops, sparse


class Recorder(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function is torch.ops.shardline.sparse_conv.default:
            self.map_and_rows = arguments[2:]
        return function(*arguments, **(options or {}))


def learned(*shape):
    return torch.randn(shape, requires_grad=True)


def convolution_arguments():
    sites = (torch.rand(2, 6, 6, 6) < 0.3).nonzero()
    with Recorder() as recorder:
        sparse.Conv(3, 5, 2, stride=2)(sparse.SparseTensor(torch.ones(len(sites), 3), sites))
    return learned(len(sites), 3), learned(8, 3, 5), *recorder.map_and_rows


def segments():
    return learned(5, 3), torch.tensor([0, 4, 4, 2]), torch.tensor([0, 3, 3, 4])


ARGUMENTS = {
    "boundary_match": lambda: (learned(2, 3, 7), learned(6, 3, 4), 5, 2, 0.5),
    "dice": lambda: (learned(2, 3, 4, 5), torch.rand(2, 3, 4, 5), torch.rand(2, 4, 5) > 0.5),
    "segment_max": segments,
    "segment_mean": segments,
    "select_hard_examples": lambda: (learned(2, 4, 5), torch.rand(2, 4, 5), torch.rand(2, 4, 5)),
    "sparse_conv": convolution_arguments,
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_an_operator_passes_opcheck(name):
    torch.manual_seed(0)
    results = torch.library.opcheck(getattr(torch.ops.shardline, name), ARGUMENTS[name]())
    assert list(results.values()) == ["SUCCESS"] * 4


def test_those_are_all_the_operators():
    names = [name.partition("shardline::")[2] for name in torch._C._dispatch_get_all_op_names()]
    assert {name for name in names if name and name[0] != "_"} == set(ARGUMENTS)


def test_a_kernel_map_that_is_gone_or_does_not_fit_is_refused():
    features, weight, handle, rows = convolution_arguments()
    with pytest.raises(RuntimeError, match="for other sizes"):
        torch.ops.shardline.sparse_conv(features[1:], weight, handle, rows)
    handle = handle.clone()
    with pytest.raises(RuntimeError, match="no such kernel map"):
        torch.ops.shardline.sparse_conv(features, weight, handle, rows)


@pytest.mark.parametrize("count", [0, 500])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_voxels_hold_the_points_that_numpy_puts_there(dtype, count):
    points = np.random.default_rng(0).uniform(-1, 5, (count, 4)).astype(dtype)
    size, bounds = [1, 2, 0.5], [0, 0, 0, 4, 4, 4]
    members = {}
    for index, cell in enumerate(np.floor(points[:, :3] / size).astype(int).tolist()):
        members.setdefault(tuple(cell), []).append(index)
    quantized = ops.quantize(points, size)
    assert list(map(tuple, quantized.cells.tolist())) == list(members)
    assert quantized.first_point.tolist() == [own[0] for own in members.values()]

    inside = {
        c: own
        for c, own in members.items()
        if points[own[0], :3].min() >= 0 and points[own[0], :3].max() < 4
    }
    capped = ops.voxelize(points, size, bounds, max_points=2, max_voxels=30)
    assert capped.values.shape == (min(30, count), 2, 4)
    for voxel, (cell, own) in enumerate(list(inside.items())[:30]):
        assert capped.cells[voxel].tolist() == list(cell[::-1])
        assert (capped.values[voxel, : capped.counts[voxel]].numpy() == points[own[:2]]).all()
        assert (capped.voxel_of_point[own] == voxel).all()
    means = [points[inside[cell]].mean(0) for cell in sorted(inside)]
    assert np.allclose(
        ops.voxelize_mean(points, size, bounds).values.numpy(),
        np.reshape(means, (-1, 4)),
        atol=1e-5,
    )


def test_sampled_edges_are_the_graphs_and_feed_the_reductions():
    torch.manual_seed(0)
    edges = torch.rand(40, 40) < 0.1
    matrix = edges.nonzero()[:, 1], torch.nn.functional.pad(edges.sum(1).cumsum(0), (1, 0))
    sample = pickle.loads(pickle.dumps(ops.NeighborSampler(matrix[1], matrix[0])))
    seeds = torch.tensor([3, 1, 4])
    nodes, sources, offsets, within_hops = sample(seeds, [3, 2], key=1)
    assert torch.equal(nodes, sample(seeds, [3, 2], key=1).nodes)
    assert nodes[:3].tolist() == [3, 1, 4]
    assert within_hops == [3, len(offsets) - 1, len(nodes)]
    features = torch.randn(len(nodes), 2)
    means, highest = (f(features, sources, offsets) for f in (ops.segment_mean, ops.segment_max))
    for v, own in enumerate(sources.split(offsets.diff().tolist())):
        assert len(own.unique()) == min(edges[nodes[v]].sum(), 3 if v < 3 else 2)
        assert edges[nodes[v], nodes[own]].all()
        if len(own):
            assert torch.allclose(means[v], features[own].mean(0))
            assert torch.equal(highest[v], features[own].amax(0))


def sampler(offsets, neighbors):
    return ops.NeighborSampler(torch.tensor(offsets), torch.tensor(neighbors))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ops.quantize(torch.ones(1, 2), 1), r"expected \[points, 3 or more\]"),
        (lambda: ops.quantize(torch.ones(1, 3).half(), 1), "float32 or float64, got torch.float16"),
        (lambda: ops.quantize(torch.ones(1, 3, device="meta"), 1), "no kernels for meta"),
        (lambda: ops.quantize(torch.ones(1, 3), 0), "size must be a positive number"),
        (lambda: ops.voxelize(torch.ones(1, 3), 1, [0, 0, 0, 2, 2, 2], 0), "point"),
        (lambda: sampler([0, 2], [0]), "offsets must ascend"),
        (lambda: sampler([0, 1], [2**32]), "not one of the 1 nodes"),
        (lambda: sampler([0, 1], [0.0]), "int32 or int64"),
        (lambda: sampler([0, 1], [0])(torch.tensor([1]), [1]), "seed"),
        (lambda: ops.segment_mean(torch.ones(1, 1), *segments()[1:]), "segment_mean"),
        (lambda: ops.segment_max(torch.ones(5, 1).long(), *segments()[1:]), "int64"),
        (lambda: ops.segment_max(torch.ones(5, 1, device="meta"), *segments()[1:]), "one device"),
        (
            lambda: sparse.Conv(1, 1, 1).half()(
                sparse.SparseTensor(torch.ones(1, 1), torch.ones(1, 4).int())
            ),
            "float16",
        ),
    ],
)
def test_a_mistake_is_named_without_a_stack_trace(mistake, message):
    with pytest.raises(RuntimeError, match=message) as raised:
        mistake()
    assert "\n" not in str(raised.value)


def test_pytorchs_default_device_moves_no_input():
    points, offsets, neighbors = torch.eye(3), np.array([0, 1, 2]), np.array([1, 0])
    with torch.device("meta"):
        assert ops.quantize(points, 1).cells.tolist() == points.tolist()
        assert ops.NeighborSampler(offsets, neighbors)([1], [1]).nodes.tolist() == [1, 0]
