"""Sparse operators against PyTorch's dense ones, read at the active sites."""

import math
from dataclasses import dataclass

import pytest
import torch
from torch.nn import functional

from shardline import sparse
from shardline.sparse import SparseTensor

SEEDS = range(30)
SAMPLES = 3
ONES = [1, 1, 1]
CUBE = [3, 3, 3]
# Around the edges of vectors, and of blocks of them.
CHANNELS = [1, 2, 3, 5, 7, 8, 13, 16, 17, 33, 67]


def apply(kind, tensor, weight, *window, **options):
    """A layer of this kind, with this very weight."""
    if len(window) == 3:
        *window, options["dilation"] = window
    layer = kind(1, 1, *window, **options)
    return torch.func.functional_call(layer, {"weight": weight}, (tensor,))


def triple(low, high):
    return torch.randint(low, high + 1, (3,))


def as_set(sites):
    return set(map(tuple, sites.tolist()))


@dataclass
class Grid:
    """Dense cell i stands for the coordinate origin + i * step."""

    origin: torch.Tensor
    step: torch.Tensor

    def index(self, sites):
        assert ((sites[:, 1:] - self.origin) % self.step == 0).all()
        cells = (sites[:, 1:] - self.origin) // self.step
        assert (cells >= 0).all()
        return sites[:, 0].long(), *cells.T

    def fill(self, sites, features, shape, background=0):
        dense = features.new_full((SAMPLES, *shape, features.shape[1]), background)
        return dense.index_put(self.index(sites), features).movedim(-1, 1)

    def read(self, dense, sites):
        return dense.movedim(1, -1)[self.index(sites)]

    def sites(self, dense):
        found = dense[:, 0].nonzero()
        found[:, 1:] = self.origin + found[:, 1:] * self.step
        return found


class Case:
    """A random layer, and an input with cells in [0, shape). Every tenth input is empty."""

    def __init__(self, seed):
        torch.manual_seed(seed)
        self.type = torch.float64 if seed % 3 == 0 else torch.float32
        self.size, self.stride, self.dilation = triple(1, 4), triple(1, 3), triple(1, 2)
        self.reach = (self.size - 1) * self.dilation
        self.before = self.size // 2 * self.dilation * (self.size % 2)
        self.shape = triple(7, 10).tolist()
        density = 0 if seed % 10 == 0 else float(torch.rand(())) ** 2 + 0.01
        cells = (torch.rand(SAMPLES, *self.shape) < density).nonzero()
        # The middle sample is empty.
        self.cells = cells[cells[:, 0] != 1]
        self.cells = self.cells[torch.randperm(len(self.cells))]
        self.channels = [CHANNELS[i] for i in torch.randint(len(CHANNELS), (2,))]
        self.weight = self.random(int(self.size.prod()), *self.channels)
        self.unit = triple(1, 2)

    def random(self, *shape):
        return torch.randn(shape, dtype=self.type, requires_grad=True)

    def features(self, sites):
        return self.random(len(sites), self.channels[0])

    def window(self):
        return self.size.tolist(), self.stride.tolist(), self.dilation.tolist()

    def grids(self):
        """Before and after the stride. The cells begin at negative coordinates."""
        origin = -2 * self.unit * self.stride
        return Grid(origin, self.unit), Grid(origin, self.unit * self.stride)

    def place(self, grid):
        sites = self.cells.clone()
        sites[:, 1:] = grid.origin + sites[:, 1:] * grid.step
        return sites

    def kernel(self):
        """[in, out, x, y, z]"""
        return self.weight.view(*self.size.flip(0), *self.channels).permute(3, 4, 2, 1, 0)

    def ones(self):
        return torch.ones(1, 1, *self.size)

    def pad(self, dense, value=0):
        sides = torch.stack([self.before, self.reach - self.before], 1)
        return functional.pad(dense, sides.flip(0).flatten().tolist(), value=value)

    def convolve(self, dense, kernel, padding=0):
        _, stride, dilation = self.window()
        return functional.conv3d(dense, kernel.transpose(0, 1), None, stride, padding, dilation)

    def spread(self, dense, kernel):
        """With zeros after it, for inputs that a stride passed over."""
        _, stride, dilation = self.window()
        spread = functional.conv_transpose3d(dense, kernel, stride=stride, dilation=dilation)
        return functional.pad(spread, [0, 3] * 3)

    def check(self, ours, expected, inputs):
        assert ours.shape == expected.shape
        gradient = torch.randn_like(expected)
        results = [
            (output, *torch.autograd.grad(output, inputs, gradient)) for output in (ours, expected)
        ]
        tolerance = 1e-12 if self.type == torch.float64 else 1e-5
        for a, b in zip(*results, strict=True):
            assert a.shape == b.shape
            assert a.numel() == 0 or (a - b).abs().max() <= tolerance * b.abs().max()


def rounded(sites, step):
    return torch.cat([sites[:, :1], sites[:, 1:] // step * step], 1)


def mask(sites):
    return torch.ones(len(sites), 1)


@pytest.mark.parametrize("submanifold", [True, False])
@pytest.mark.parametrize("seed", SEEDS)
def test_convolution_equals_conv3d(seed, submanifold):
    case = Case(seed)
    if submanifold:
        case.stride = torch.tensor(ONES)
    fine, coarse = case.grids()
    sites = case.place(fine)
    x = case.features(sites)
    tensor = SparseTensor(x, sites, case.unit.tolist())
    y = apply(sparse.Conv, tensor, case.weight, *case.window())

    outputs = y.coordinates
    assert as_set(outputs) == as_set(rounded(sites, coarse.step))
    assert len(outputs) == len(as_set(outputs))
    assert not submanifold or outputs.tolist() == sites.tolist()
    dense = case.convolve(case.pad(fine.fill(sites, x, case.shape)), case.kernel())
    case.check(y.features, coarse.read(dense, outputs), [x, case.weight])


@pytest.mark.parametrize("target", ["encoder's sites", "generative", "no finer sites"])
@pytest.mark.parametrize("seed", SEEDS)
def test_transposed_convolution_equals_conv_transpose3d(seed, target):
    case = Case(seed)
    case.stride[seed % 3] = 2
    fine, coarse = case.grids()
    if target == "no finer sites":
        sites = case.place(coarse)
        tensor = SparseTensor(mask(sites), sites, coarse.step.tolist())
    else:
        first = case.place(fine)
        tensor = SparseTensor(mask(first), first, case.unit.tolist())
        tensor = sparse.MaxPool(1, case.stride.tolist())(tensor)
        sites = tensor.coordinates
    x = case.features(sites)
    generative = target == "generative"
    y = apply(
        sparse.ConvTranspose,
        tensor.with_features(x),
        case.weight,
        *case.window(),
        generative=generative,
    )

    outputs = y.coordinates
    shifted = Grid(fine.origin - case.before * case.unit, case.unit)
    if target == "encoder's sites":
        assert outputs.tolist() == first.tolist()
    else:
        reached = case.spread(coarse.fill(sites, mask(sites), case.shape), case.ones())
        assert sorted(outputs.tolist()) == shifted.sites(reached).tolist()
    dense = case.spread(coarse.fill(sites, x, case.shape), case.kernel())
    case.check(y.features, shifted.read(dense, outputs), [x, case.weight])


@pytest.mark.parametrize("seed", SEEDS)
def test_regular_convolution_equals_conv3d_and_its_inverse_conv_transpose3d(seed):
    case = Case(seed)
    padding = triple(0, 2)
    grid = Grid(torch.tensor(0), torch.tensor(1))
    sites = case.cells
    x = case.features(sites)
    tensor = SparseTensor(x, sites, ONES, case.shape)
    y = apply(sparse.RegularConv, tensor, case.weight, *case.window(), padding=padding.tolist())

    outputs = y.coordinates
    covered = case.convolve(
        grid.fill(sites, mask(sites), case.shape), case.ones(), padding.tolist()
    )
    assert sorted(outputs.tolist()) == grid.sites(covered).tolist()
    dense = case.convolve(grid.fill(sites, x, case.shape), case.kernel(), padding.tolist())
    case.check(y.features, grid.read(dense, outputs), [x, case.weight])

    x = case.features(outputs)
    back = apply(sparse.InverseConv, y.with_features(x), case.weight, case.size.tolist())
    assert back.coordinates.tolist() == sites.tolist()
    dense = case.spread(grid.fill(outputs, x, covered.shape[2:]), case.kernel())
    case.check(back.features, Grid(-padding, grid.step).read(dense, sites), [x, case.weight])


@pytest.mark.parametrize("seed", SEEDS)
def test_regular_transposed_convolution_equals_conv_transpose3d(seed):
    case = Case(seed)
    _, stride, dilation = case.window()
    padding, extra = triple(0, 2).tolist(), (triple(0, 2) % case.stride).tolist()
    grid = Grid(torch.tensor(0), torch.tensor(1))
    x = case.features(case.cells)
    tensor = SparseTensor(x, case.cells, ONES, case.shape)
    y = apply(
        sparse.RegularConvTranspose,
        tensor,
        case.weight,
        *case.window(),
        padding=padding,
        output_padding=extra,
    )

    def spread(features, kernel):
        dense = grid.fill(case.cells, features, case.shape)
        return functional.conv_transpose3d(dense, kernel, None, stride, padding, extra, 1, dilation)

    reached = spread(mask(x), case.ones())
    assert y.shape == reached.shape[2:]
    assert sorted(y.coordinates.tolist()) == grid.sites(reached).tolist()
    case.check(y.features, grid.read(spread(x, case.kernel()), y.coordinates), [x, case.weight])


def test_regular_pools_reduce_at_the_sites_of_a_regular_convolution():
    sites = torch.tensor([[0, x, 0, 0] for x in [0, 1, 2, 7]])
    tensor = SparseTensor(-1.0 - sites[:, 1:2], sites, ONES, [8, 1, 1])
    for pool, expected in (
        (sparse.RegularMaxPool, [-1, -2, -8]),
        (sparse.RegularAvgPool, [-1.5, -2.5, -8]),
    ):
        pooled = pool([3, 1, 1], 2, [1, 0, 0])(tensor)
        assert pooled.coordinates[:, 1].tolist() == [0, 1, 3]
        assert pooled.features[:, 0].tolist() == expected
        assert pool([2, 1, 1])(tensor).coordinates[:, 1].tolist() == [0, 1, 3]


@pytest.mark.parametrize("seed", SEEDS[:11])
def test_pruned_tensors_add_up_as_dense_ones(seed):
    case = Case(seed)
    grid, _ = case.grids()
    sites = case.place(grid)
    x, other = case.features(sites), case.features(sites)
    first, second = torch.rand(2, len(sites)) < 0.6
    a = SparseTensor(x, sites, case.unit.tolist()).prune(first)
    b = SparseTensor(other, sites, case.unit.tolist()).prune(second)
    total = a + b
    assert total.coordinates.tolist() == sites[first].tolist() + sites[second & ~first].tolist()
    dense = grid.fill(sites, x * first[:, None] + other * second[:, None], case.shape)
    case.check(total.features, grid.read(dense, total.coordinates), [x, other])


def test_after_generating_adding_and_pruning_a_decoder_returns_to_the_encoders_sites():
    torch.manual_seed(0)
    sites = (torch.rand(SAMPLES, 8, 8, 8) < 0.1).nonzero()
    fine = SparseTensor(mask(sites), sites)
    middle = sparse.Conv(1, 2, 2, 2)(fine)
    grown = sparse.ConvTranspose(2, 2, 2, 2, generative=True)(sparse.Conv(2, 2, 2, 2)(middle))
    total = grown + middle
    kept = sparse.Conv(2, 2, 3)(total.prune(total.features[:, 0] > total.features[:, 0].median()))
    layer = sparse.ConvTranspose(2, 1, 2, 2)
    back = sparse.cat(sparse.Conv(1, 1, 1)(layer(kept)), fine)
    assert back.coordinates.tolist() == sites.tolist()

    kernel = layer.weight.view(2, 2, 2, 2, 1).permute(3, 4, 2, 1, 0)
    dense = functional.conv_transpose3d(kept.dense(SAMPLES, 4), kernel, stride=2)
    torch.testing.assert_close(
        layer(kept).features, Grid(torch.tensor(0), torch.tensor(1)).read(dense, sites)
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_pooling_reduces_the_sites_that_are_present(seed):
    case = Case(seed)
    fine, coarse = case.grids()
    sites = case.place(fine)
    x = case.features(sites)
    tensor = SparseTensor(x, sites, case.unit.tolist())
    size, stride, dilation = case.window()
    if size == stride:
        # Such windows tile space, whatever their dilation.
        case.dilation, case.before, case.reach = (
            torch.ones_like(case.size),
            0 * case.size,
            case.size - 1,
        )
        dilation = 1

    y = sparse.MaxPool(*case.window())(tensor)
    dense = case.pad(fine.fill(sites, x, case.shape, -math.inf), -math.inf)
    highest = functional.max_pool3d(dense, size, stride, 0, dilation).nan_to_num(neginf=0)
    case.check(y.features, coarse.read(highest, y.coordinates), [x])

    def window_sums(features):
        planes = case.pad(fine.fill(sites, features, case.shape)).flatten(0, 1)[:, None]
        return case.convolve(planes, case.ones().to(case.type)).unflatten(0, (SAMPLES, -1))[:, :, 0]

    y = sparse.AvgPool(*case.window())(tensor)
    means = window_sums(x) / window_sums(mask(sites).to(case.type)).clamp(min=1)
    case.check(y.features, coarse.read(means, y.coordinates), [x])


@pytest.mark.parametrize("seed", SEEDS[:5])
def test_global_pooling_joining_and_making_dense(seed):
    case = Case(seed)
    grid, _ = case.grids()
    sites = case.place(grid)
    x, other = case.features(sites), case.features(sites)
    tensor = SparseTensor(x, sites, case.unit.tolist())
    samples = [x[sites[:, 0] == sample] for sample in range(SAMPLES)]
    for pool, reduce in [
        (SparseTensor.global_max, torch.amax),
        (SparseTensor.global_mean, torch.mean),
    ]:
        rows = [reduce(own, 0) if len(own) else own.sum(0) for own in samples]
        assert torch.allclose(pool(tensor, SAMPLES), torch.stack(rows), atol=1e-6)

    joined = sparse.cat(tensor, tensor + tensor.with_features(other))
    dense = joined.dense(SAMPLES, case.shape, grid.origin.tolist())
    case.check(dense, grid.fill(sites, torch.cat([x, x + other], 1), case.shape), [x, other])


def test_sites_far_from_the_origin_are_rounded_exactly():
    # float32 holds neither: 5.4e6 m of UTM in 5 cm voxels, and the end of the range.
    far = [108_000_001, -108_000_001, 2**30 - 1, -(2**30) + 1]
    sites = torch.tensor([[0, place, place, 0] for place in far])
    tensor = SparseTensor(mask(sites), sites, ONES)
    y = apply(sparse.Conv, tensor, torch.arange(8.0).view(8, 1, 1), [2, 2, 2], [2, 2, 2], ONES)
    assert y.coordinates[:, 1].tolist() == [place - 1 for place in far]
    assert y.features.tolist() == [[3]] * 4


def test_a_grid_of_more_than_2_to_the_31_cells_keeps_its_sites_apart():
    side = 1324
    # Numbered in 32 bits, these cells of two samples would be one.
    twin = torch.unravel_index(torch.tensor(2**32 - side**3), [side] * 3)
    sites = torch.tensor([[0, 0, 0, 0], [1, *twin], [0, *[side - 1] * 3]])
    tensor = SparseTensor(torch.tensor([[1.0], [2], [3]]), sites, ONES, [side] * 3)
    y = apply(sparse.RegularConv, tensor, torch.ones(27, 1, 1), CUBE, padding=1)
    assert y.features.flatten().long().bincount().tolist() == [0, 8, 27, 8]


@pytest.mark.slow
def test_7_million_rows_of_192_channels():
    """A line of sites, and a kernel that moves each row to the site before. 5.4 GB a tensor."""
    rows, channels = 7_000_000, 192
    sites = functional.pad(torch.arange(rows)[:, None], (1, 2))
    x = (torch.arange(rows)[:, None] % 11.0 + torch.arange(channels) % 3.0).requires_grad_()
    weight = torch.zeros(3, channels, 1)
    weight[2] = 1
    line = [3, 1, 1]
    tensor = SparseTensor(x, sites, ONES)
    y = apply(sparse.Conv, tensor, weight.requires_grad_(), line, ONES, ONES).features
    assert torch.equal(y[:-1, 0], x.detach()[1:].sum(1))

    y[-1000:].sum().backward()
    assert x.grad[-999:].eq(1).all()
    assert x.grad[:-999].count_nonzero() == 0
    assert torch.equal(weight.grad[2, :, 0], x.detach()[-999:].sum(0))


def tensor_at(*sites, stride=ONES, shape=None):
    return SparseTensor(mask(sites), torch.tensor(sites), stride, shape)


def convolved(weight_shape, size):
    return apply(sparse.Conv, tensor_at([0, 0, 0, 0]), torch.ones(weight_shape), size, ONES, ONES)


def inverted(size):
    tensor = tensor_at([0, 1, 1, 1], shape=CUBE)
    made = apply(sparse.RegularConv, tensor, torch.ones(27, 1, 1), CUBE, padding=1)
    return apply(sparse.InverseConv, made, torch.ones(math.prod(size), 1, 1), size)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: tensor_at([0, 1, 2, 3], [0, 1, 2, 3]), r"\(0, 1, 2, 3\) occurs twice"),
        (lambda: tensor_at([0, 2**30 + 1, 0, 0]), "out of range"),
        (lambda: tensor_at([0, 2**32, 0, 0]), "out of range for 32 bits"),
        (lambda: tensor_at([-1, 0, 0, 0]), "negative sample"),
        (lambda: tensor_at([0, 0.5, 0, 0]), "integers"),
        (lambda: tensor_at([0, 3, 0, 0], stride=[2, 2, 2]), "not a multiple of the stride"),
        (lambda: tensor_at([0, 3, 0, 0], shape=CUBE), "outside the grid"),
        (lambda: tensor_at([0, 0, 0, 0]).with_features(torch.ones(2, 1)), r"features of \[1, "),
        (lambda: convolved((8, 1, 1), CUBE), r"expected a weight of \[27, 1, out_channels\]"),
        (lambda: convolved((27, 2, 1), CUBE), r"got \[27, 2, 1\]"),
        (lambda: sparse.MaxPool([0, 1, 1])(tensor_at([0] * 4)), "kernel size from 1"),
        (lambda: inverted([2, 2, 2]), "kernel size of the regular convolution"),
        (
            lambda: apply(sparse.InverseConv, tensor_at([0, 0, 0, 0]), torch.ones(1, 1), ONES),
            "sites that a regular one made",
        ),
        (lambda: sparse.cat(tensor_at([0] * 4), tensor_at([1] * 4)), "share their sites"),
        (lambda: tensor_at([0] * 4) + tensor_at([0] * 4, stride=2), r"the other .* \(2, 2, 2\)"),
        (lambda: tensor_at([0] * 4).prune(torch.tensor([0])), r"expected torch.bool \[1\]"),
        (
            lambda: sparse.RegularConvTranspose(1, 1, 1, 1, 2)(tensor_at([0] * 4, shape=CUBE)),
            "does not make a grid",
        ),
        (lambda: tensor_at([2, 0, 0, 0]).global_max(2), "expected 2 samples"),
        (lambda: tensor_at([0, -1, 0, 0]).dense(1, CUBE), "not a cell"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(RuntimeError, match=message):
        mistake()


def test_pooling_whose_size_is_its_stride_tiles_space_as_minkowski_engines_does():
    sites = torch.tensor([[0, x, 0, 0] for x in [0, 1, 2, 3, 4, 5, 11]])
    tensor = SparseTensor(sites[:, 1:2] + 1.0, sites)
    for pool, expected in ((sparse.MaxPool, [3, 6, 12]), (sparse.AvgPool, [2, 5, 12])):
        pooled = pool(3, 3)(tensor)
        assert pooled.coordinates[:, 1].tolist() == [0, 3, 9]
        assert pooled.features[:, 0].tolist() == expected
