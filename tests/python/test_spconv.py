"""shardline.spconv against PyTorch's dense layers, and with the habits of its users' programs."""

import copy
import importlib
import pickle
from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.nn import functional

import shardline.spconv as spconv
from tests.cluster.harness import ROOT


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def networks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module("spconv_networks")


def random_tensor(shape=(6, 7, 8), channels=3, density=0.3):
    indices = (torch.rand(2, *shape) < density).nonzero().int()
    return spconv.SparseConvTensor(torch.randn(len(indices), channels), indices, shape, 2)


def to_dense(x, background=0.0):
    shape = x.batch_size, *x.spatial_shape, x.features.shape[1]
    grid = x.features.new_full(shape, background)
    return grid.index_put(tuple(x.indices.long().T), x.features).movedim(-1, 1)


def read(dense, x):
    return x.replace_feature(dense.movedim(1, -1)[tuple(x.indices.long().T)])


def convolve_densely(layer, x, outputs, window):
    """`window` is the layer whose stride and padding apply."""
    kernel, n = layer.weight.movedim(-1, 1), layer.ndim
    if layer.conv1x1:
        kernel = layer.weight.view(layer.in_channels, -1).T.reshape(kernel.shape)
    if layer.transposed or layer.inverse:
        spread = getattr(functional, f"conv_transpose{n}d")
        dense = spread(to_dense(x), kernel.transpose(0, 1), None, window.stride)
        # With zeros for the cells that a stride passed over.
        sides = [side for each in reversed(window.padding) for side in (-each, 2)]
        dense = functional.pad(dense, sides) + layer.bias.view(-1, *[1] * n)
    else:
        padding = "same" if layer.subm else layer.padding
        convolve = getattr(functional, f"conv{n}d")
        dense = convolve(to_dense(x), kernel, layer.bias, layer.stride, padding, layer.dilation)
    return read(dense, outputs)


def dense_twin(network):
    """Hooks put PyTorch's dense results in each layer's place. They also prevent fusion."""
    twin = copy.deepcopy(network)
    by_key = {
        each.indice_key: each for each in twin.modules() if isinstance(each, spconv.SparseConv3d)
    }

    def replace(layer, inputs, outputs):
        if isinstance(layer, spconv.conv.SparseConvolution):
            window = by_key[layer.indice_key] if layer.inverse else layer
            return convolve_densely(layer, inputs[0], outputs, window)
        if isinstance(layer, spconv.SparseMaxPool2d):
            window = layer.kernel_size, layer.stride, layer.padding
            return read(functional.max_pool2d(to_dense(inputs[0], -torch.inf), *window), outputs)
        return None

    for layer in twin.modules():
        layer.register_forward_hook(replace)
    return twin


@pytest.mark.parametrize("name", ["Backbone", "UNet"])
def test_gradients_match_dense_pytorch_on_part_of_a_real_scan(networks, points, name):
    whole = networks.voxelize([networks.read_scan(points / "lidar/kitti_000008.bin")])
    indices = whole.indices - torch.tensor([0, 0, 376, 64]).int()
    shape = [41, 32, 40]
    inside = ((indices[:, 1:] >= 0) & (indices[:, 1:] < torch.tensor(shape))).all(1)
    assert inside.sum() > 300
    network = getattr(networks, name)().double()
    results = []
    for side in (dense_twin(network), network):
        features = whole.features[inside].double().requires_grad_()
        output = side(spconv.SparseConvTensor(features, indices[inside], shape, 1))
        loss = (output * torch.arange(output.numel()).view(output.shape).sin()).sum()
        gradients = torch.autograd.grad(loss, [features, *side.parameters()])
        results.append([output, *gradients, *side.buffers()])
    for expected, actual in zip(*results, strict=True):
        # A bias before batch norm has no true gradient.
        torch.testing.assert_close(
            actual, expected, rtol=0, atol=1e-9 * (1 + expected.abs().max().item())
        )


@pytest.mark.parametrize("shape", [(7, 8), (6, 7, 8)])
def test_pools_reduce_the_rows_that_are_present(shape):
    x, n = random_tensor(shape), len(shape)
    highest = getattr(spconv, f"SparseMaxPool{n}d")(3, 2, 1)(x)
    dense = getattr(functional, f"max_pool{n}d")(to_dense(x, -torch.inf), 3, 2, 1)
    torch.testing.assert_close(to_dense(highest, -torch.inf), dense)
    assert highest.features.min() < 0

    mean = getattr(spconv, f"SparseAvgPool{n}d")(3, 2, 1)(x)
    ones = x.replace_feature(torch.ones_like(x.features))
    sums, counts = (
        getattr(functional, f"avg_pool{n}d")(to_dense(each), 3, 2, 1) for each in (x, ones)
    )
    torch.testing.assert_close(mean.dense(), (sums / counts).nan_to_num())

    samples = [x.features[x.indices[:, 0] == sample] for sample in (0, 1)]
    for pool, reduce in (("Avg", torch.mean), ("Max", torch.amax)):
        expected = torch.stack([reduce(rows, 0) for rows in samples])
        torch.testing.assert_close(getattr(spconv, f"SparseGlobal{pool}Pool")()(x), expected)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_indices_may_be_changed_in_place_or_assigned(mode):
    conv = spconv.SubMConv3d(3, 3, 3, indice_key="key")

    def assert_follows(x):
        expected = convolve_densely(conv, x, x, conv)
        torch.testing.assert_close(conv(x).features, expected.features)

    with mode():
        for x in (conv(random_tensor()), spconv.SparseConv3d(3, 3, 2, 2)(random_tensor())):
            x.spatial_shape = [20, 20, 20]
            assert_follows(x)
            x.indices[:, 1:] *= 2
            assert_follows(x)
            other = random_tensor()
            x = x.replace_feature(other.features)
            x.indices = other.indices + 0
            assert_follows(x)
            x.indices[:, 1] *= 2
            assert_follows(x)


def test_rows_that_repeat_a_site_read_themselves_and_are_read_by_the_first():
    """Pointcept makes such rows when it mixes two scenes."""
    indices = torch.tensor([[0, 0], [0, 1], [0, 0], [0, 2]], dtype=torch.int32)
    x = spconv.SparseConvTensor(torch.tensor([[1.0], [2], [3], [4]]), indices, [4], 1)

    def with_weight(layer, *values):
        layer.weight.data = torch.tensor(values).float().view_as(layer.weight)
        return layer

    subm = with_weight(spconv.SubMConv1d(1, 1, 3, bias=False), 100, 10, 1)
    assert subm(x).features.flatten().tolist() == [12, 124, 32, 240]
    down = with_weight(spconv.SparseConv1d(1, 1, 2, 2, bias=False, indice_key="key"), 10, 1)(x)
    assert down.features.flatten().tolist() == [12, 40]
    up = with_weight(spconv.SparseInverseConv1d(1, 1, 2, "key", bias=False), 1, 2)(down)
    assert up.indices is x.indices
    assert up.features.flatten().tolist() == [12, 24, 12, 40]


def test_a_tensor_that_is_made_anew_with_its_indice_dict_can_be_inverted():
    x = random_tensor()
    down, up = (
        spconv.SparseConv3d(3, 4, 3, 2, indice_key="key"),
        spconv.SparseInverseConv3d(4, 2, 3, "key"),
    )
    y = down(x)
    assert y.find_indice_pair("key").out_indices is y.indices
    anew = spconv.SparseConvTensor(
        y.features, y.indices.clone(), y.spatial_shape, 2, indice_dict=y.indice_dict
    )
    assert torch.equal(up(anew).features, up(y).features)
    # A sum that has no new sites keeps the keys.
    total = spconv.AddTableMisaligned()([y.select_by_index(torch.tensor([3, 1])), y])
    assert up(total).indices is x.indices
    assert torch.equal(total.features[:4], y.features[:4] * torch.tensor([[1], [2], [1], [2]]))


def test_no_rows_pass_through_a_network(networks):
    empty = random_tensor((41, 16, 16), 4, density=0)
    assert networks.Backbone().eval()(empty).shape == (2, 7, 4, 4)
    assert networks.UNet().eval()(empty).shape == (0, 13)


def test_a_sequence_fuses_batch_norm_and_relu_unless_they_are_watched():
    x = random_tensor()
    layers = OrderedDict(norm=nn.BatchNorm1d(3), relu=nn.ReLU())
    sequence = spconv.SparseSequential(layers, last=nn.Tanh())
    expected = copy.deepcopy(sequence[0])(x.features).relu().tanh()
    fused = sequence(x).features
    torch.testing.assert_close(fused, expected)
    assert "Fused" in fused.grad_fn.next_functions[0][0].name()
    seen = []
    sequence.relu.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].min()))
    torch.testing.assert_close(sequence(x).features, expected)
    assert seen[0] < 0
    assert (len(sequence), sequence[-1]) == (3, sequence.last)


def test_modules_and_tensors_can_be_copied_and_compiled(networks):
    network, x = networks.UNet().eval(), random_tensor(channels=4)
    expected = network(x)
    twin, same = pickle.loads(pickle.dumps((network, x)))
    assert torch.equal(twin(same), expected)
    torch.testing.assert_close(torch.compile(network, backend="eager")(x), expected)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(network(x).float(), expected, rtol=0.05, atol=0.01)


def test_a_voxels_spare_slots_can_hold_its_mean():
    to_voxels = spconv.PointToVoxel([1, 1, 1], [0, 0, 0, 2, 2, 2], 3, 9, 3)
    values, _, _ = to_voxels(
        torch.tensor([[0.25, 0, 0], [1.5, 0, 0], [0.75, 0, 0]]), empty_mean=True
    )
    assert values[:, :, 0].tolist() == [[0.25, 0.75, 0.5], [1.5, 1.5, 1.5]]


def inverted(change=lambda y: y, size=2, key="key"):
    y = spconv.SparseConv3d(3, 3, 2, 2, indice_key="key")(random_tensor())
    return spconv.SparseInverseConv3d(3, 3, size, key)(change(y))


def reordered(x):
    y = x.replace_feature(x.features.flip(0))
    y.indices = x.indices.flip(0)
    return y


def shifted(x):
    x.indices[:, 1] += 1
    return x


def at(*indices):
    return spconv.SparseConvTensor(torch.ones(len(indices), 1), torch.tensor(indices).int(), [4], 1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: inverted(key="other"), "needs an earlier SparseConv or pool with that key"),
        (lambda: inverted(size=3), r"needs the kernel size \[2, 2, 2\]"),
        (lambda: inverted(reordered), "the very indices"),
        (lambda: inverted(shifted), "the very indices"),
        (lambda: inverted(spconv.SparseMaxPool3d(1, indice_key="key")), "only submanifold layers"),
        (lambda: at([0, 1], [0, 2]) + at([0, 2], [0, 1]), "the same indices"),
        (lambda: spconv.SubMConv1d(1, 1, 3)(at([0, 4])), "outside the grid"),
        (lambda: spconv.SubMConv1d(2, 1, 3)(at([0, 1])), "expected 2 channels, got 1"),
        (lambda: spconv.SubMConv2d(1, 1, 3)(at([0, 1])), r"spatial shape \[4\]"),
        (lambda: spconv.SubMConv1d(1, 1, 3)(torch.ones(1)), "got a torch.Tensor"),
        (lambda: at([0, 1]).replace_feature(torch.ones(2, 1)).dense(), "2 rows of features"),
        (lambda: at([1, 1]).dense(), "expected 1 samples"),
        (lambda: at([0, 1, 1]), r"indices of \[rows, 2\]"),
        (lambda: setattr(at([0, 1]), "features", None), "replace_feature"),
        (lambda: spconv.SubMConv3d(1, 1, 2), "odd sizes"),
        (lambda: spconv.SparseConv3d(2, 2, 3, groups=2), "groups"),
        (lambda: spconv.SparseConv3d(1, 1, (3, 3)), "one number or 3"),
        (lambda: spconv.SubMConv4d(1, 1, 3), "1 to 3 spatial axes"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises((ValueError, RuntimeError, TypeError), match=message):
        mistake()
