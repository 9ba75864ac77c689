"""Weights in the layouts of MinkowskiEngine and spconv, against conv3d with the same numbers."""

import pytest
import torch

from shardline import sparse

# By x, y, z.
SIZE, SHAPE = (3, 1, 5), (4, 5, 6)


def network():
    return torch.nn.Sequential(sparse.Conv(2, 3, SIZE, bias=True), sparse.BatchNorm(3)).eval()


def reference():
    """Over (z, y, x)."""
    torch.manual_seed(0)
    dense = torch.nn.Sequential(
        torch.nn.Conv3d(2, 3, SIZE[::-1], padding="same"), torch.nn.BatchNorm3d(3)
    )
    dense(torch.randn(2, 2, 5, 5, 5))
    return dense.eval()


def state_in(source):
    state = reference().state_dict()
    weight = state.pop("0.weight")
    if source == "spconv1":
        return state | {"0.weight": torch.einsum("oizyx->zyxio", weight)}
    if source == "spconv2":
        return state | {"0.weight": torch.einsum("oizyx->ozyxi", weight)}
    offsets = [(x, y, z) for z in range(SIZE[2]) for y in range(SIZE[1]) for x in range(SIZE[0])]
    kernel = torch.stack([weight[:, :, z, y, x].T for x, y, z in offsets])
    own = {"0.kernel": kernel, "0.bias": state.pop("0.bias")[None]}
    return own | {key.replace("1.", "1.bn."): value for key, value in state.items()}


@pytest.mark.parametrize("source", ["minkowski", "spconv1", "spconv2"])
def test_loaded_weights_compute_what_they_did(source):
    model = network()
    sparse.load_weights(model, state_in(source), source)
    sites = (torch.rand(1, *SHAPE) < 0.5).nonzero()
    tensor = sparse.SparseTensor(torch.randn(len(sites), 2), sites)
    expected = reference()(tensor.dense(1, SHAPE).transpose(2, 4))
    _, x, y, z = sites.T
    torch.testing.assert_close(model(tensor).features, expected[0, :, z, y, x].T)


def test_minkowskis_pointwise_kernel_is_a_matrix():
    layer, kernel = sparse.Conv(2, 3, 1), torch.randn(2, 3)
    sparse.load_weights(layer, {"kernel": kernel}, "minkowski")
    assert torch.equal(layer.weight[0], kernel)


@pytest.mark.parametrize(
    ("stride", "matrix"), [(1, [[0, 1, 2], [3, 4, 5]]), (2, [[0, 2, 4], [1, 3, 5]])]
)
def test_spconv_2_reads_a_pointwise_weight_by_its_shape_only_with_a_stride(stride, matrix):
    """As spconv 2.3.8 computes."""
    layer = sparse.RegularConv(2, 3, 1, stride)
    sparse.load_weights(layer, {"weight": torch.arange(6.0).view(3, 1, 1, 1, 2)}, "spconv2")
    assert layer.weight[0].tolist() == matrix


@pytest.mark.parametrize(
    ("state", "source", "message"),
    [
        (state_in("spconv1"), "spconv2", r"0.weight of shape \[3, 5, 1, 3, 2\] from spconv2"),
        (state_in("spconv1"), "minkowski", "have no 0.kernel"),
        (state_in("spconv2") | {"2.weight": torch.ones(1)}, "spconv2", "no place for 2.weight"),
        ({}, "spconv", "source must be one of"),
    ],
)
def test_weights_that_do_not_fit_are_named_and_none_is_loaded(state, source, message):
    model = network()
    before = model[0].weight.clone()
    with pytest.raises(ValueError, match=message):
        sparse.load_weights(model, state, source)
    assert torch.equal(model[0].weight, before)
