"""`tools/compare sparse_conv`: a submanifold 3x3x3 convolution, forward and backward.

    sparse_conv.py CLOUD

Shardline, spconv and plain PyTorch take turns in one process, on the same threads and tensors. Each
has its kernel map already, as all but the first layer at a resolution do. spconv's CPU build
sits out on a GPU.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import spconv.pytorch as spconv
import torch
from spconv.pytorch.utils import PointToVoxel
from timing import DEVICE, seconds_of
from torch import Tensor
from voxelize import MAX_VOXELS, RANGE, SIZE

import shardline

GRID_ZYX = [80, 1600, 1600]
CENTRE = 13
ROUNDS = 9
TOLERANCE = 1e-4

# Returns the output, and the gradients of the features and of the weight.
type Pass = Callable[[], tuple[Tensor, ...]]


def with_gradients(output: Tensor, inputs: list[Tensor], gradient: Tensor) -> tuple[Tensor, ...]:
    return output.detach(), *torch.autograd.grad(output, inputs, gradient)


def shardline_pass(cells: Tensor, features: Tensor, weight: Tensor, gradient: Tensor) -> Pass:
    sparse = shardline.sparse.SparseTensor(features, cells[:, [0, 3, 2, 1]])
    layer = shardline.sparse.Conv(weight.shape[1], weight.shape[2], 3)
    layer.weight.data = weight.detach()

    def run() -> tuple[Tensor, ...]:
        return with_gradients(layer(sparse).features, [features, layer.weight], gradient)

    return run


def spconv_pass(cells: Tensor, features: Tensor, weight: Tensor, gradient: Tensor) -> Pass:
    # Its backward pass asks for a CUDA stream even on the CPU, where it does not use it.
    spconv.ops.get_current_stream = lambda: 0
    channels = features.shape[1]
    layer = spconv.SubMConv3d(channels, channels, 3, bias=False, indice_key="map")
    layer.weight.data = weight.detach().permute(2, 0, 1).reshape(layer.weight.shape).contiguous()
    sparse = layer(spconv.SparseConvTensor(features, cells, GRID_ZYX, 1)).replace_feature(features)

    def run() -> tuple[Tensor, ...]:
        *rest, of_weight = with_gradients(
            layer(sparse).features, [features, layer.weight], gradient
        )
        return *rest, of_weight.flatten(1, 3).permute(1, 2, 0)

    return run


def pytorch_pass(cells: Tensor, features: Tensor, weight: Tensor, gradient: Tensor) -> Pass:
    """Its backward pass is written out, as autograd would fill a dense gradient for each offset."""
    steps = torch.tensor([1 << 32, 1 << 16, 1])
    keys = (cells[:, 1:] * steps).sum(1)
    ordered, rows = keys.sort()
    pairs = {}
    for k, offset in enumerate(torch.cartesian_prod(*[torch.arange(-1, 2)] * 3)):
        wanted = keys + offset @ steps
        at = torch.searchsorted(ordered, wanted).clamp(max=len(keys) - 1)
        found = (ordered[at] == wanted).nonzero()[:, 0]
        pairs[k] = rows[at[found]], found
    del pairs[CENTRE]

    def run() -> tuple[Tensor, ...]:
        x, w = features.detach(), weight.detach()
        output = x @ w[CENTRE]
        for k, (sources, targets) in pairs.items():
            output.index_add_(0, targets, x.index_select(0, sources) @ w[k])
        of_x, of_w = gradient @ w[CENTRE].T, torch.empty_like(w)
        of_w[CENTRE] = x.T @ gradient
        for k, (sources, targets) in pairs.items():
            gathered = gradient.index_select(0, targets)
            of_x.index_add_(0, sources, gathered @ w[k].T)
            of_w[k] = x.index_select(0, sources).T @ gathered
        return output, of_x, of_w

    return run


def error(results: tuple[Tensor, ...], expected: tuple[Tensor, ...]) -> float:
    pairs = zip(results, expected, strict=True)
    return float(torch.stack([(a - b).abs().max() / b.abs().max() for a, b in pairs]).max())


def compare(cells: Tensor, channels: int) -> dict[str, Any]:
    features, gradient = (torch.randn(len(cells), channels) for _ in range(2))
    weight = torch.randn(27, channels, channels)
    inputs = cells, features.requires_grad_(), weight.requires_grad_(), gradient
    passes = {
        "ours": shardline_pass(*inputs),
        "pytorch": pytorch_pass(*inputs),
    }
    if DEVICE == "cpu":
        passes["spconv"] = spconv_pass(*inputs)
    expected = passes["pytorch"]()
    errors = {name: error(passes[name](), expected) for name in passes if name != "pytorch"}
    if not errors["ours"] <= TOLERANCE:
        sys.exit(f"with {channels} channels, our results differ by {errors['ours']:.3g}")

    seconds: dict[str, list[float]] = {name: [] for name in passes}
    for _ in range(ROUNDS):
        for name, run in passes.items():
            seconds[name].append(seconds_of(run))
    ms = {name: round(1000 * float(np.median(each)), 1) for name, each in seconds.items()}
    ratio = round(min(each for name, each in ms.items() if name != "ours") / ms["ours"], 2)
    return {"channels": channels, "ms": ms, "errors": errors, "ratio": ratio}


def main() -> None:
    (path,) = sys.argv[1:]
    torch.manual_seed(0)
    cloud = torch.from_numpy(np.load(path)["pc"])
    cells = torch.nn.functional.pad(PointToVoxel(SIZE, RANGE, 3, MAX_VOXELS, 1)(cloud)[1], (1, 0))
    threads = torch.get_num_threads()
    print(
        f"convolving {len(cells):,} voxels on {threads} threads, against spconv and PyTorch "
        "(about a minute)",
        file=sys.stderr,
    )
    torch.set_default_device(DEVICE)
    cases = [compare(cells.to(DEVICE), channels) for channels in (32, 64, 128)]
    ratio = min(case["ratio"] for case in cases)
    setting = {"name": "sparse_conv", "device": DEVICE, "threads": threads}
    print(json.dumps(setting | {"cases": cases, "ratio": ratio}))


if __name__ == "__main__":
    main()
