"""The fused batch norm, residual sum and ReLU, against PyTorch's three layers."""

import itertools

import pytest
import torch

from shardline import sparse


def on_a_line(features):
    sites = torch.nn.functional.pad(torch.arange(len(features))[:, None], (1, 2))
    return sparse.SparseTensor(features, sites)


def both_layers(channels, relu, dtype, **options):
    ours = sparse.BatchNorm(channels, relu=relu, dtype=dtype, **options)
    for parameter in ours.parameters():
        parameter.data.normal_()
    theirs = torch.nn.BatchNorm1d(channels, dtype=dtype, **options)
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


@pytest.mark.parametrize(
    "options",
    [{}, {"momentum": None, "eps": 0.1}, {"affine": False}, {"track_running_stats": False}],
    ids=str,
)
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_it_equals_pytorchs_layers(options, dtype, bound):
    torch.manual_seed(0)
    for (rows, channels), relu, adds in itertools.product(
        [(9, 1), (70, 5), (1100, 33)], [0, 1], [0, 1]
    ):
        ours, theirs = both_layers(channels, bool(relu), dtype, **options)
        for training in (True, True, False):
            x, residual = (
                torch.randn(channels, rows, dtype=dtype).T.requires_grad_() for _ in "xr"
            )
            tensor, gradient = on_a_line(x), torch.randn(rows, channels, dtype=dtype)
            actual = ours.train(training)(
                tensor, tensor.with_features(residual) if adds else None
            ).features
            assert "Fused" in actual.grad_fn.name()
            expected = theirs.train(training)(x) + adds * residual
            results = [
                [
                    y,
                    *torch.autograd.grad(y, [x, *[residual] * adds, *layer.parameters()], gradient),
                    *layer.buffers(),
                ]
                for layer, y in ((ours, actual), (theirs, expected.relu() if relu else expected))
            ]
            for a, b in zip(*results, strict=True):
                assert (a - b).abs().max() <= bound * max(b.abs().max(), 1)


def test_a_mean_far_from_zero_does_not_swamp_the_variance():
    x = 3000 + torch.randn(5000, 3, generator=torch.Generator().manual_seed(0))
    layer = sparse.BatchNorm(3, momentum=1)
    layer(on_a_line(x))
    torch.testing.assert_close(layer.running_var, x.double().var(0).float())


def test_the_bits_do_not_depend_on_the_threads():
    x, threads = torch.randn(3000, 7, requires_grad=True), torch.get_num_threads()
    results = []
    for count in (1, 3, threads):
        torch.set_num_threads(count)
        y = sparse.BatchNorm(7, relu=True)(on_a_line(x)).features
        results.append(torch.cat([y, *torch.autograd.grad(y, x, x)]))
    assert torch.equal(results[0], results[1])


def test_nan_passes_the_relu():
    layer = sparse.BatchNorm(2, relu=True).eval()
    output = layer(on_a_line(torch.tensor([[torch.nan, -1.0]]))).features
    assert output.isnan().tolist() == [[True, False]]


def test_what_pytorch_refuses_is_refused():
    with pytest.raises(ValueError, match="more than 1 value"):
        sparse.BatchNorm(2)(on_a_line(torch.ones(1, 2)))
    with pytest.raises(RuntimeError, match="should contain 3 elements"):
        sparse.BatchNorm(2)(on_a_line(torch.ones(4, 3)))
    with pytest.raises(RuntimeError, match="share their sites"):
        sparse.BatchNorm(2)(on_a_line(torch.ones(4, 2)), on_a_line(torch.ones(4, 2)))
