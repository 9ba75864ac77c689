"""BMN and its matching operator against bmn_twin.py."""

import importlib
import json
import math

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.reference import bmn_twin
from tests.reference.dumps import assert_close, dump, error

SECONDS = 50


@pytest.fixture(scope="module")
def match():
    importlib.import_module("shardline.ops")
    return torch.ops.shardline.boundary_match


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def write_annotations(folder, videos):
    annotations = {
        f"v_{i}": {"duration_second": SECONDS, "annotations": [{"segment": s} for s in segments]}
        for i, segments in enumerate(videos)
    }
    (folder / "annotations.json").write_text(json.dumps(annotations))
    return folder / "annotations.json"


@pytest.mark.parametrize(
    ("steps", "durations", "videos"),
    [
        pytest.param(
            100, 100, [[(3.3, 12.1), (20, 57)], [(0, 35)]], id="full size", marks=pytest.mark.slow
        ),
        pytest.param(23, 9, [[(3, 14)], [], [(30, 41), (33, 49)]], id="short proposals"),
        pytest.param(
            6, 8, [[(a, b) for a in (0, 8, 17) for b in (25, 33, 42, 50)]], id="mostly high"
        ),
        pytest.param(12, 12, [[], []], id="no positive"),
    ],
)
@pytest.mark.usefixtures("float64")
def test_labels_outputs_losses_and_gradients_match_pytorch(
    tmp_path, steps, durations, videos, record_property
):
    tensors, weights = dump(
        tmp_path, "bmn_dump", write_annotations(tmp_path, videos), steps, durations
    )
    assert sum(weight.numel() for weight in weights.values()) == 2_782_980
    twin = bmn_twin.Bmn(steps, durations)
    twin.load_state_dict(weights)
    each = [bmn_twin.labels(np.reshape(v, (-1, 2)) / SECONDS, steps, durations) for v in videos]
    labels = [torch.stack(kind) for kind in zip(*each, strict=True)]
    outputs = twin(tensors["features"])
    losses = bmn_twin.losses(outputs, labels, tensors["draws"].float())
    losses["total"].backward()

    for i, label in enumerate(labels):
        torch.testing.assert_close(tensors[f"labels/{i}"].float(), label, rtol=0, atol=1e-7)
    expected = losses | {f"outputs/{i}": output for i, output in enumerate(outputs)}
    expected |= {f"gradients/{name}": weight.grad for name, weight in twin.named_parameters()}
    assert_close(tensors, expected, 1e-9, record_property)


def test_weights_begin_with_paddles_distributions(tmp_path):
    _, weights = dump(tmp_path, "bmn_dump", write_annotations(tmp_path, [[]]), 4, 4)
    assert weights["Base_1.weight"].abs().max() == pytest.approx(1 / math.sqrt(400 * 3), rel=0.01)
    assert weights["PEM_1d.weight"].abs().max() == pytest.approx(1 / math.sqrt(256 * 3), rel=0.01)
    assert weights["PEM_3d1.weight"].std() == pytest.approx(math.sqrt(2 / (128 * 32)), rel=0.02)
    assert weights["PEM_2d2.weight"].std() == pytest.approx(math.sqrt(2 / (128 * 9)), rel=0.02)


def test_the_default_mask_has_upstreams_entries(match):
    one_hot = torch.eye(100, dtype=torch.float64)[:, None]
    mask = match(one_hot, torch.eye(32, dtype=torch.float64)[:, None], 100, 3, 0.5)
    assert mask.shape == (100, 5050, 32)
    assert (mask > 1e-9).sum() == 476_788
    assert mask.sum() == pytest.approx(145_904.414, abs=1e-3)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_matching_equals_the_dense_mask(match, seed, dtype, bound):
    random = np.random.default_rng(seed)
    steps, durations, bins, per_bin, outputs = random.integers(
        [1, 1, 2, 1, 1], [20, 24, 9, 5, 150]
    ).tolist()
    ratio = random.choice([0, 0.25, 0.5, 1.3])
    features = torch.tensor(random.normal(size=(2, 5, steps)), dtype=dtype, requires_grad=True)
    weight = torch.tensor(random.normal(size=(outputs, 5, bins)), dtype=dtype, requires_grad=True)
    mask = bmn_twin.dense_mask(steps, durations, bins, per_bin, ratio).to(dtype)
    valid = torch.arange(durations)[:, None] + torch.arange(steps) < steps
    expected = torch.einsum("bct,tnp,ocn->bpo", features, mask[:, :, valid], weight)
    ours = match(features, weight, durations, per_bin, ratio)

    gradient = torch.tensor(random.normal(size=expected.shape), dtype=dtype)
    results = [(y, *torch.autograd.grad(y, [features, weight], gradient)) for y in (ours, expected)]
    assert max(error(*pair) for pair in zip(*results, strict=True)) < bound


def test_matching_takes_an_empty_batch_and_names_bad_arguments(match):
    assert match(torch.ones(0, 3, 4), torch.ones(5, 3, 2), 4, 3, 0.5).shape == (0, 10, 5)
    with pytest.raises(RuntimeError, match=r"boundary_match: expected \[videos, channels, steps\]"):
        match(torch.ones(1, 2, 4), torch.ones(5, 3, 2), 4, 3, 0.5)
    with pytest.raises(RuntimeError, match="two samples for each proposal"):
        match(torch.ones(1, 3, 4), torch.ones(5, 3, 1), 4, 1, 0.5)


@pytest.mark.parametrize("length", [24, 7, 61], ids=["as it is", "stretched", "squeezed"])
def test_predictions_follow_the_recipe(lab, length):
    torch.manual_seed(length)
    twin = bmn_twin.Bmn(24, 24, channels=8, bins=4)
    for layer in twin.TEM_s2, twin.TEM_e2:
        layer.weight.data *= 60
    save_file(twin.state_dict(), lab.folder / "twin.safetensors")
    features = 5 * torch.randn(length, 8)
    np.save(lab.folder / "v_0.npy", features)
    write_annotations(lab.folder, [[(5, 20)]])
    shape = ["--tscale", 24, "--dscale", 24, "--feat_dim", 8, "--num_sample", 4]
    data = ["bmn", "--data", "annotations.json", "--json"]
    lab.shardline(
        "train", *data, *shape, "--pre_trained", "twin.safetensors", "--epochs", 0
    ).result()
    lab.shardline("predict", *data, "--checkpoint", "checkpoints", "--output", "out").result()

    resampled = torch.nn.functional.interpolate(
        features[None, None], (24, 8), mode="bilinear", antialias=True
    )
    with torch.no_grad():
        expected = bmn_twin.candidates(*(output[0] for output in twin(resampled[0].mT)))
    assert 10 < len(expected) < 300
    ours = np.loadtxt(lab.folder / "out/BMN_results/v_0.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(ours, expected, rtol=1e-3)

    result = json.loads((lab.folder / "out/bmn_results_all.json").read_text())
    assert (result["version"], result["external_data"]) == ("VERSION 1.3", {})
    kept = [[*each["segment"], each["score"]] for each in result["results"]["0"]]
    np.testing.assert_allclose(
        kept, np.multiply(bmn_twin.soft_nms(ours.tolist()), [SECONDS, SECONDS, 1])
    )
