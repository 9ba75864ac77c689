"""Runs on Shardline, and with its imports changed on spconv. `spconv_cases.py IN OUT` does that."""

import sys

import numpy as np
import spconv_networks
import torch

import shardline.spconv as spconv
from shardline.spconv import functional
from shardline.spconv.utils import PointToVoxel, gather_features_by_pc_voxel_id

SHAPE = [9, 8, 11]


def with_each_axis_count(name, *arguments, **options):
    return {
        f"{name}{n}d {arguments} {options}": (
            n,
            getattr(spconv, f"{name}{n}d")(*arguments, **options),
        )
        for n in (1, 2, 3)
    }


def layers():
    """Each with its number of axes."""
    found = {
        "uneven": (3, spconv.SparseConv3d(3, 4, (3, 1, 2), (2, 1, 3), (1, 0, 2))),
        "uneven subm": (3, spconv.SubMConv3d(3, 4, (1, 5, 3), dilation=(1, 1, 2))),
        "uneven transposed": (2, spconv.SparseConvTranspose2d(3, 4, (2, 3), (3, 1), (0, 1))),
        "counted": (3, spconv.SparseConv3d(3, 4, 2, 2, record_voxel_count=True)),
        "output padding": (
            2,
            spconv.conv.SparseConvolution(2, 3, 4, 3, 2, 1, output_padding=1, transposed=True),
        ),
    }
    for name, *arguments in [
        ("SubMConv", 3, 4, 3),
        ("SubMConv", 3, 4, 3, 2, 0),
        ("SubMConv", 3, 4, 1),
        ("SparseConv", 3, 4, 1),
        ("SparseConv", 3, 4, 1, 2),
        ("SparseConv", 3, 4, 3, 1, 2, 2),
        ("SparseConvTranspose", 3, 4, 3, 2, 1),
        ("SparseConvTranspose", 3, 4, 3, 1, 0, 2),
        ("SparseMaxPool", 2),
        ("SparseMaxPool", 3, 2, 1),
    ]:
        found |= with_each_axis_count(name, *arguments)
    for n in (1, 2, 3):
        for first in ("SparseConv", "SparseMaxPool"):
            channels = (3, 3) if first == "SparseConv" else ()
            there = getattr(spconv, f"{first}{n}d")(*channels, 3, 2, indice_key="key")
            back = getattr(spconv, f"SparseInverseConv{n}d")(3, 4, 3, "key")
            found[f"{first} and back {n}"] = n, spconv.SparseSequential(there, back)
    return found


def modules():
    named = {name: layer for name, (_, layer) in layers().items()}
    return named | {"backbone": spconv_networks.Backbone(), "unet": spconv_networks.UNet()}


def random_tensor(axes, seed):
    """Its features are positive, as spconv's pools on the CPU give no maximum below 0."""
    random = np.random.default_rng(seed)
    indices = random.permutation(np.argwhere(random.random((2, *SHAPE[:axes])) < 0.3))
    features = torch.tensor(random.random((len(indices), 3), np.float32))
    return spconv.SparseConvTensor(features, torch.tensor(indices).int(), SHAPE[:axes], 2)


def summary(tensor):
    """The order of a strided layer's rows is spconv's own affair."""
    return [tensor.dense(), tensor.dense(channels_first=False), tensor.indices.unique(dim=0)]


@torch.no_grad()
def results(scans, states):
    """With no `states`, the modules keep their random weights."""
    found, made = {}, modules()
    for name, module in made.items():
        if states:
            module.load_state_dict(states[name])
    states = {
        name: {k: v.clone() for k, v in each.state_dict().items()} for name, each in made.items()
    }
    for name, (axes, _) in layers().items():
        found[name] = summary(made[name](random_tensor(axes, 0)))
    a, b = random_tensor(3, 1), random_tensor(3, 2)
    found["sum"] = summary(functional.sparse_add(a, b, a))
    found["joined"] = summary(
        spconv.JoinTable()([a, spconv.AddTable()([a, a.minus() + 3 * a.features])])
    )

    to_voxels = PointToVoxel([0.4, 0.2, 0.5], [0, -20, -3, 40, 20, 1], 4, 2000, 3)
    *voxels, of_point = to_voxels.generate_voxel_with_id(scans[0])
    found["voxels"] = [*voxels, of_point, gather_features_by_pc_voxel_id(voxels[0], of_point, -7)]
    found["grid"] = [torch.tensor(to_voxels.grid_size)]

    voxels = spconv_networks.voxelize(scans)
    for name in ("backbone", "unet"):
        norms = [each for each in made[name].modules() if isinstance(each, torch.nn.BatchNorm1d)]
        for norm in norms:
            # Inference then has the scans' own statistics.
            norm.momentum = 1.0
        found[name] = [made[name](voxels)]
        # Not the whole network, as spconv on the CPU refuses a bias in that mode.
        for norm in norms:
            norm.eval()
        found[name].append(made[name](voxels))
    return found, states


if __name__ == "__main__":
    # On more threads, spconv's results on the CPU are wrong.
    torch.set_num_threads(1)
    torch.save(results(torch.load(sys.argv[1]), None), sys.argv[2])
