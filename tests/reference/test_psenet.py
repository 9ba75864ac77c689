"""PSENet and its operators against psenet_twin.py, timm and Clipper."""

import importlib
import math
import zipfile

import numpy as np
import pyclipper
import pytest
import torch
from safetensors.torch import load_file

from tests.reference.dumps import assert_close, dump, error

timm = pytest.importorskip("timm", reason="the CUDA environment has no timm or torchvision")
from tests.reference import psenet_twin  # noqa: E402


@pytest.fixture(scope="module")
def ops():
    importlib.import_module("shardline.ops")
    return torch.ops.shardline


def test_logits_losses_and_gradients_match_pytorch(tmp_path, record_property):
    tensors, weights = dump(tmp_path, "psenet_dump", "network")
    assert sum(weight.numel() for weight in weights.values()) == 28_627_783
    # A normal distribution keeps 88% of its deviation when it is cut off at twice that.
    assert weights["fusion.conv.weight"].std() == pytest.approx(0.02 * 0.8796, rel=0.01)
    assert weights["fusion.conv.weight"].abs().max() == pytest.approx(0.04, rel=0.001)

    twin = psenet_twin.PseNet().double()
    twin.load_state_dict(dict(twin.named_buffers()) | weights)
    logits = twin(tensors["images"].contiguous())
    losses = psenet_twin.losses(logits, tensors["targets"], tensors["mask"])
    assert 0 < losses["kernels"] < 1
    losses["total"].backward()
    expected = losses | {"logits": logits, "logits_for_inference": twin.eval()(tensors["images"])}
    # The true gradient of a bias before batch norm is zero.
    expected |= {
        f"gradients/{k}": v.grad for k, v in twin.named_parameters() if not k.endswith("conv.bias")
    }
    assert_close(tensors, expected, 1e-9, record_property)


def test_the_pretrained_backbone_gives_timms_feature_maps(tmp_path, resnet50, record_property):
    tensors, _ = dump(tmp_path, "psenet_dump", "backbone", resnet50)
    theirs = timm.create_model("resnet50.a1_in1k")
    theirs.load_state_dict(load_file(resnet50))
    maps = (
        theirs.double().eval().forward_intermediates(tensors["images"], 4, intermediates_only=True)
    )
    assert_close(
        tensors, {f"stage{i}": each for i, each in enumerate(maps, 1)}, 1e-12, record_property
    )


@pytest.mark.parametrize("share_of_text", [0, 0.02, 0.5, 1])
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_mining_and_dice_match_pytorch(ops, share_of_text, dtype, bound):
    torch.manual_seed(0)
    # Rounded, so that many tie.
    logits = torch.randn(4, 2, 19, 23, dtype=dtype).round(decimals=1).requires_grad_()
    targets = (torch.rand_like(logits) < share_of_text).to(dtype)
    mask = torch.rand(4, 19, 23, dtype=dtype) * 2
    mask[3] = 0
    images = zip(logits[:, 0].detach(), targets[:, 0], mask, strict=True)
    selected = torch.stack([psenet_twin.mine(*image) for image in images])
    assert torch.equal(ops.select_hard_examples(logits[:, 0], targets[:, 0], mask), selected)

    gradient = torch.randn(4, 2, dtype=dtype)
    both = ops.dice(logits, targets, selected), psenet_twin.dice(logits, targets, selected[:, None])
    results = [(y, *torch.autograd.grad(y, logits, gradient)) for y in both]
    assert max(error(*pair) for pair in zip(*results, strict=True)) < bound


def test_mining_and_dice_name_bad_arguments(ops):
    maps = torch.zeros(1, 2, 3, 4)
    with pytest.raises(RuntimeError, match="select_hard_examples: expected tensors of one shape"):
        ops.select_hard_examples(maps[0], maps[0], maps[:, 0])
    with pytest.raises(RuntimeError, match=r"dice: expected a selection \[1, 3, 4\] of bool"):
        ops.dice(maps, maps, maps[:, 0])


def distance(points, polygon):
    """The furthest that any of the points is from the polygon's outline."""
    a, edges = polygon[:, None], (np.roll(polygon, -1, 0) - polygon)[:, None]
    along = ((points - a) * edges).sum(2) / np.maximum((edges**2).sum(2), 1e-9)
    return np.linalg.norm(a + along.clip(0, 1)[..., None] * edges - points, axis=2).min(0).max()


def clipper_kernel(box):
    perimeter = np.linalg.norm(box - np.roll(box, 1, 0), axis=1).sum()
    area = abs(pyclipper.Area(box.tolist()))
    clipper = pyclipper.PyclipperOffset()
    clipper.AddPath(box.tolist(), pyclipper.JT_ROUND, pyclipper.ET_CLOSEDPOLYGON)
    parts = clipper.Execute(-min(20, math.floor(area * (1 - 0.4**2) / (perimeter + 0.001) + 0.5)))
    return np.array(parts[0]) if parts and len(parts[0]) > 2 else box


def test_kernels_of_real_boxes_are_clippers_to_the_pixel(tmp_path, icdar, record_property):
    tensors, _ = dump(tmp_path, "psenet_dump", "kernels", icdar / "eval/gt.zip")
    distances = []
    with zipfile.ZipFile(icdar / "eval/gt.zip") as archive:
        for name in archive.namelist():
            for i, line in enumerate(archive.read(name).decode().splitlines()):
                theirs = clipper_kernel(np.array(line.split(",")[:8], int).reshape(4, 2))
                ours = tensors[f"{name[3:-4]}/{i}"].numpy()
                distances.append(max(distance(ours, theirs), distance(theirs, ours)))
    assert len(distances) == 5230
    # Clipper rounds each moved edge before it crosses them, which can shift a sharp corner further.
    within = np.mean(np.less(distances, 1.5))
    record_property("within", [within, np.mean(np.equal(distances, 0)), max(distances)])
    assert within > 0.99
