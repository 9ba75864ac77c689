"""The Python package on a simulated GPU, whose memory the host cannot touch, against the CPU."""

import copy
import os
from pathlib import Path

import pytest
import torch
from torch import nn

import shardline
from shardline import ops, optim, sparse, spconv
from tests.python import simulated_gpu
from tests.python.jobs import run_job
from tests.python.simulated_gpu import GPU


def on_host(tensors):
    return [each.detach().cpu() for each in tensors]


def run_operators(device):
    torch.manual_seed(0)
    points = (4 * torch.rand(60, 4)).to(device)
    found = [*ops.voxelize(points, 1, [0, 0, 0, 3, 3, 3], 2), *ops.quantize(points, 1)]
    graph = torch.arange(0, 21, 2).to(device), torch.randint(10, (20,)).to(device)
    found += ops.NeighborSampler(*graph)([1, 2], [1, 2], key=3)[:3]

    layers = sparse.Conv(4, 3, 3), sparse.MaxPool(2, 2), sparse.Conv(3, 65, 2), sparse.AvgPool(2)
    network = nn.Sequential(*layers).to(device)
    cells, first, _ = ops.quantize(points, 1)
    features = points.cpu()[first.cpu()].to(device).requires_grad_()
    output = network(sparse.SparseTensor(features, sparse.collate([cells])))
    (output.global_mean(1).sum() + output.dense(1, 2).square().sum()).backward()
    return on_host(
        [*found, output.features, features.grad, *(p.grad for p in network.parameters())]
    )


def on_both(function, *arguments):
    simulated_gpu.install()
    return function("cpu", *arguments), function(GPU, *arguments)


def test_operators_give_the_cpus_results(lab):
    ((expected, found),) = run_job(lab, 0, 1, on_both, run_operators)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def run_sparse_layers(device, dtype=None):
    """Under autocast if there is a `dtype`, on a GPU."""
    torch.manual_seed(0)
    points = (4 * torch.rand(90, 4)).to(device)
    values, cells, _, of_point = spconv.PointToVoxel(
        [1] * 3, [0, 0, 0, 4, 4, 4], 4, 99, 1
    ).generate_voxel_with_id(points)
    network = spconv.SparseSequential(
        spconv.SubMConv3d(4, 8, 3, bias=False),
        nn.BatchNorm1d(8),
        spconv.SparseConv3d(8, 5, 2, 2, indice_key="key"),
        spconv.SparseInverseConv3d(5, 8, 2, "key"),
        spconv.SparseConvTranspose3d(8, 8, (1, 1, 2), (1, 1, 2)),
        spconv.SparseAvgPool3d((1, 1, 2)),
    ).to(device)
    norm, features = sparse.BatchNorm(8).to(device), values[:, 0].requires_grad_()
    with torch.autocast(
        torch.device(device).type, dtype, enabled=dtype is not None and device != "cpu"
    ):
        x = network(spconv.SparseConvTensor(features, nn.functional.pad(cells, (1, 0)), [4] * 3, 1))
        tensor = sparse.SparseTensor(x.features, x.indices)
        tensor = tensor.prune(x.indices[:, 1] > 0) + tensor
        output = norm(tensor, tensor).features
    assert output.dtype == (dtype if dtype and device != "cpu" else torch.float32)
    (output.float().sin().sum() + x.dense().float().square().sum()).backward()
    gradients = [each.grad for each in (features, *network.parameters(), *norm.parameters())]
    gathered = spconv.utils.gather_features_by_pc_voxel_id(features, of_point)
    return on_host([output.float(), gathered, *gradients, norm.running_var])


@pytest.mark.parametrize(
    ("dtype", "bound"), [(None, 1e-5), (torch.float16, 0.01), (torch.bfloat16, 0.08)]
)
def test_sparse_layers_give_the_cpus_results_and_follow_autocast(lab, dtype, bound):
    ((expected, found),) = run_job(lab, 0, 1, on_both, run_sparse_layers, dtype)
    errors = [(a - b).abs().max() / b.abs().max() for a, b in zip(found, expected, strict=True)]
    assert bound / 1000 < max(errors) < bound


def convolve_with_and_without_tf32():
    simulated_gpu.install()
    layer = sparse.Conv(1, 1, 1).to(GPU)
    nn.init.constant_(layer.weight, 1 + 2**-12)
    tensor = sparse.SparseTensor(torch.ones(1, 1).to(GPU), torch.zeros(1, 4).int().to(GPU))
    found = [layer(tensor).features.item()]
    for precision in ("high", "highest"):
        torch.set_float32_matmul_precision(precision)
        found.append(layer(tensor).features.item())
    return found


def test_tf32_follows_pytorchs_setting_for_matrix_products(lab):
    assert run_job(lab, 0, 1, convolve_with_and_without_tf32) == [[1 + 2**-12, 1, 1 + 2**-12]]


def count_convolutions():
    os.environ["SIMULATED_GPU_COUNTS"] = "counts"
    simulated_gpu.install()
    sites = (torch.rand(1, 4, 4, 4) < 0.5).nonzero().int().to(GPU)
    ours, theirs = sparse.Conv(3, 70, 3).to(GPU), spconv.SubMConv3d(3, 70, 3, bias=False).to(GPU)
    counts = []
    for dtype in (torch.float32, torch.bfloat16):
        x, gradient = (torch.ones(len(sites), width, dtype=dtype).to(GPU) for width in (3, 70))
        x.requires_grad_()
        for layer, tensor in (
            (ours, sparse.SparseTensor(x, sites)),
            (theirs, spconv.SparseConvTensor(x, sites, [4] * 3, 1)),
        ):
            # The first pass makes the kernel map.
            for _ in range(2):
                x.grad = layer.weight.grad = None
                with (
                    torch.profiler.record_function("whole"),
                    torch.autocast("simulated", torch.bfloat16, dtype != torch.float32),
                ):
                    layer(tensor).features.backward(gradient)
            counts.append(last_counts("whole"))
    return counts


def test_a_convolution_is_six_launches_forward_and_backward(lab):
    assert run_job(lab, 0, 1, count_convolutions) == [[[6, 0, 0, 0]] * 4]


def train(device, mode, own):
    if device != "cpu":
        simulated_gpu.install()
    with shardline.init() as worker:
        torch.manual_seed(0)
        rows = shardline.nn.Embedding("e", 4, init_range=1, padding_idx=3)
        layers = nn.Linear(4, 300, bias=False), shardline.nn.SyncBatchNorm(300), nn.Linear(300, 1)
        model = nn.Sequential(rows, *layers).to(device)
        rule = torch.optim.SGD(model.parameters(), 0.1, 0.5) if own else optim.SGD(0.1, 0.5)
        optimizer = worker.distribute(model, rule, mode=mode)
        for step in range(3):
            optimizer.zero_grad()
            model((torch.arange(5) + step + worker.rank).to(device)).square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
        optimizer.join()
        worker.load(worker.save(device[:3]) or device[:3])
        with torch.no_grad():
            return on_host(
                [copy.deepcopy(model).eval()(torch.arange(9).to(device)), *model.buffers()]
            )


@pytest.mark.parametrize(
    ("mode", "servers", "own"),
    [("allreduce", 0, False), ("hybrid", 1, True), ("sync", 1, False), ("geo", 1, False)],
)
def test_training_gives_the_cpus_results(lab, mode, servers, own):
    job = lab, servers, 1 if mode == "geo" else 2, train
    expected, found = (run_job(*job, device, mode, own) for device in ("cpu", GPU))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def last_counts(name):
    """Launches, waits, and bytes to the device and to the host, within a profiler's range."""
    lines = Path(f"counts.{os.getpid()}").read_text().splitlines()
    counts = [int(each) for each in [line for line in lines if name in line][-1].split()[1:]]
    return [after - before for before, after in zip(counts[:4], counts[4:], strict=True)]


def count_a_step():
    os.environ["SIMULATED_GPU_COUNTS"] = "counts"
    simulated_gpu.install()
    with shardline.init() as worker:
        model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(10))).to(GPU)
        optimizer = worker.distribute(model, optim.Adam())
        for _ in range(3):
            model(torch.ones(2, 64).to(GPU)).sum().backward()
            optimizer.step()
    return last_counts(".step")


def test_a_step_leaves_the_weights_on_the_device(lab):
    ((launches, waits, to_device, to_host),) = run_job(lab, 0, 1, count_a_step)
    assert 1 <= launches <= 4
    assert waits <= 2
    # One layer's weight has 16 KiB.
    assert to_device + to_host < 8 << 10


def train_collection(device, tables):
    """Returns the last outputs, and what the last step's lookup, backward pass and update cost."""
    if device != "cpu":
        os.environ["SIMULATED_GPU_COUNTS"] = "counts"
        simulated_gpu.install()
    with shardline.init() as worker:
        torch.manual_seed(0)
        members = {
            f"t{t}": shardline.nn.EmbeddingBag(f"t{t}", 8, init_range=1) for t in range(tables)
        }
        model = nn.Sequential(shardline.nn.EmbeddingCollection(members), nn.Linear(8 * tables, 1))
        optimizer = worker.distribute_embeddings(model.to(device), optim.Adagrad(0.1))
        bags = torch.arange(0, 64, 4).to(device)
        inputs = {key: ((torch.randperm(64) % 5).to(device), bags) for key in members}
        for _ in range(3):
            with torch.profiler.record_function("whole"):
                rows = torch.cat(list(model[0](inputs).values()), 1)
                model[1](rows).square().sum().backward()
                optimizer.step()
        return rows.detach().cpu(), None if device == "cpu" else last_counts("whole")


def test_a_step_costs_the_same_for_one_table_and_for_26(lab):
    launches = {}
    for tables in (1, 2, 26):
        ((expected, _),) = run_job(lab, 1, 1, train_collection, "cpu", tables)
        ((found, counts),) = run_job(lab, 1, 1, train_collection, GPU, tables)
        torch.testing.assert_close(found, expected)
        launches[tables], waits, to_device, to_host = counts
        print(tables, counts)
        assert waits <= 2
        # A table has 5 distinct rows of 32 bytes among its 64 ids. The rest describes the lookup.
        assert to_device <= tables * (5 * 32 + 512) + 64
        assert to_host <= tables * (5 * 32 + 64 * 8 + 32) + 64
    # A single table needs no joining and splitting. 30 are the passes and fills of CUB's sorts.
    assert launches[1] <= launches[2] == launches[26] <= 36 + 30
