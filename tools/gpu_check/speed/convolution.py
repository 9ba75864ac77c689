"""Sparse convolution and MinkUNet, against plain PyTorch and spconv-triton."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import convolution_sides as sides
import minkunet_peers
import numpy as np
import spconv_triton.pytorch as spconv
import torch
from spconv_triton import constants
from spconv_triton.pytorch._impl import gemm, pair_kernels
from timing import DEVICE

import shardline.ops as ops
from gpu_check.lab import Case, Figures, Lab
from gpu_check.speed import inputs
from gpu_check.speed.race import ON_GPU, TOLERANCE, Work, measure_training, race, race_to_same

# For each shape of layer, spconv-triton would compile and try 37 tilings of one kernel and 21 of
# the other, at about a second each. These of them are for medium, narrow and wide layers.
TILINGS = [
    (kernel, [kernel.configs[i] for i in chosen])
    for kernel, chosen in [
        (gemm._gather_gemm_kernel, [0, 10, 4]),
        (gemm._dweight_masked_kernel, [0, 5, 9]),
    ]
]

# Those that build its kernel maps differ only in the size of a block.
for kernel in vars(pair_kernels).values():
    if hasattr(kernel, "configs"):
        kernel.configs = [kernel.configs[len(kernel.configs) // 2]]

# The ratio that is aimed at.
GOAL = 1.2
# Plain PyTorch sums float16 in float16, and each side rounds to TF32 in its own way.
TOLERANCES = {"float32": TOLERANCE, "tf32": 0.01, "float16": 0.01, "bfloat16": 0.05}
LEFT_OUT = {} if ON_GPU else {"skipped_peer": "spconv-triton, which needs a GPU"}


def peers_with(tilings: int, pytorch: Any, of_spconv: Any) -> dict[str, Any]:
    for kernel, chosen in TILINGS:
        kernel.configs = chosen[:tilings]
    name = f"spconv-triton with {tilings} of its tilings"
    return {"pytorch": pytorch} | ({name: partial(of_spconv, spconv)} if ON_GPU else {})


def use(precision: str) -> None:
    """On every side. Each case has its own process."""
    if precision == "tf32" and ON_GPU:
        torch.set_float32_matmul_precision("high")
        constants.SPCONV_ALLOW_TF32 = True
        os.environ["TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"] = "1"


def layer(channels: int, precision: str, with_map: bool, _: Lab) -> Figures:
    use(precision)
    dtype = torch.float16 if precision == "float16" and ON_GPU else torch.float32
    voxels = ops.voxelize(torch.tensor(inputs.sweep()), inputs.VOXEL_SIZE, inputs.POINT_RANGE, 1)
    cells = torch.nn.functional.pad(voxels.cells, (1, 0))
    x, gradient = (torch.randn(len(cells), channels, dtype=dtype) for _ in range(2))
    weight = torch.randn(27, channels, channels, dtype=dtype, requires_grad=True)
    run = partial(sides.both_passes, x=x.requires_grad_(), gradient=gradient)

    def work(side: sides.Side) -> Work:
        on = side(weight)
        return (lambda: run(on(cells))) if with_map else partial(run, on(cells))

    peers = peers_with(3, sides.pytorch, sides.of_spconv)
    yield {"voxels": len(cells), "goal": GOAL, **LEFT_OUT}
    yield from race_to_same(
        work(sides.ours),
        {name: partial(work, side) for name, side in peers.items()},
        TOLERANCES[precision],
    )


def minkunet(precision: str, _: Lab) -> Figures:
    """Ours also reads and voxelizes the scan. All sides build their kernel maps in every step.

    spconv-triton has no bfloat16, so against that the peers run under float16 autocast.
    """
    use(precision)
    narrow = precision == "bfloat16"
    variant, scan = "34C" if ON_GPU else "14A", str(Path("sweep").resolve())
    np.save(f"{scan}_points.npy", inputs.sweep())
    np.save(f"{scan}_labels.npy", np.hypot(*inputs.sweep()[:, :2].T).astype(np.int32) // 4)
    flags = [*minkunet_peers.our_flags(scan), f"--network=MinkUNet{variant}"]
    first = minkunet_peers.first_weights("shardline", Path.cwd(), [*flags, f"--device={DEVICE}"])
    voxels = minkunet_peers.read_voxels(scan)
    ours, training = measure_training(
        *flags, f"--lr={minkunet_peers.LR}", f"--bf16={str(narrow and ON_GPU).lower()}"
    )

    losses: list[float] = []

    def step(kind: Any) -> Work:
        return minkunet_peers.stepper(kind(variant, first()), voxels, losses, narrow and ON_GPU)

    def error_of(work: Work) -> float:
        # The second loss checks the first step's gradients too, but float16 ones need a loss scale.
        work()
        work()
        return float(
            np.abs(np.divide(training.losses[:2], losses[-2:]) - 1)[: 1 if narrow else 2].max()
        )

    peers = peers_with(1, minkunet_peers.OnPyTorch, minkunet_peers.OnSpconv)
    yield {"network": variant, "voxels": len(voxels[0]), "goal": GOAL, **LEFT_OUT}
    steps = {name: partial(step, kind) for name, kind in peers.items()}
    yield from race(ours, steps, error_of, TOLERANCES[precision])


CASES: dict[str, Case] = {
    **{
        f"sparse_conv_{width}_{precision}": partial(layer, width, precision, False)
        for precision, widths in {
            "float32": (32, 128),
            "tf32": (128,),
            "float16": (32, 64, 128),
        }.items()
        for width in widths
    },
    "sparse_conv_64_float16_with_map": partial(layer, 64, "float16", True),
    **{
        f"minkunet_step_{each}": partial(minkunet, each) for each in ("float32", "tf32", "bfloat16")
    },
}
