"""MinkUNet against a plain PyTorch version that looks up each neighbour in a dictionary."""

import itertools
import math

import pytest
import torch
from torch.nn import functional

from tests.reference.dumps import assert_close, dump

BLOCKS = {"14": [1] * 8, "18": [2] * 8, "34": [2, 3, 4, 6, 2, 2, 2, 2]}
DECODERS = {
    "14A": [128, 128, 96, 96],
    "14B": [128] * 4,
    "14C": [192, 192, 128, 128],
    "14D": [384] * 4,
    "18A": [128, 128, 96, 96],
    "18B": [128] * 4,
    "18D": [384] * 4,
    "34A": [256, 128, 64, 64],
    "34B": [256, 128, 64, 32],
    "34C": [256, 128, 96, 96],
}


class Twin:
    def __init__(self, variant, weights, sites):
        self.blocks, self.widths = BLOCKS[variant[:2]], [32, 64, 128, 256, *DECODERS[variant]]
        self.weights = weights
        self.statistics = {}
        self.training = True
        # By stride: the row of each site.
        self.rows = {}
        for t in (1, 2, 4, 8, 16):
            distinct = dict.fromkeys(
                (b, x // t * t, y // t * t, z // t * t) for b, x, y, z in sites
            )
            self.rows[t] = {site: row for row, site in enumerate(distinct)}

    def pairs(self, size, fine, coarse):
        """For each offset, the rows at stride `fine` and the rows at `coarse` that read them."""
        steps = [(i - size // 2 * (size % 2)) * fine for i in range(size)]
        for dz, dy, dx in itertools.product(steps, repeat=3):
            found = [
                (self.rows[fine][near], row)
                for (b, x, y, z), row in self.rows[coarse].items()
                if (near := (b, x + dx, y + dy, z + dz)) in self.rows[fine]
            ]
            yield torch.tensor(found, dtype=torch.long).view(-1, 2).T

    def conv(self, name, x, width, size, t_in, t_out):
        kernel = self.weights[f"{name}.kernel"]
        assert kernel.shape == (size**3, x.shape[1], width)[size == 1 :], name
        y = x.new_zeros(len(self.rows[t_out]), width)
        matrices = kernel.view(size**3, -1, width).unbind()
        for matrix, rows in zip(matrices, self.pairs(size, *sorted([t_in, t_out])), strict=True):
            sources, targets = rows if t_in <= t_out else rows.flip(0)
            y = y.index_add(0, targets, x[sources] @ matrix)
        return y

    def norm(self, name, x):
        scale, shift = self.weights[f"{name}.bn.weight"], self.weights[f"{name}.bn.bias"]
        running = self.statistics.setdefault(name, [x.new_full([x.shape[1]], v) for v in (0, 1)])
        return functional.batch_norm(x, *running, scale, shift, self.training)

    def stage(self, index, x, t):
        width = self.widths[index]
        for name in (f"block{index + 1}.{i}" for i in range(self.blocks[index])):
            y = self.norm(f"{name}.norm1", self.conv(f"{name}.conv1", x, width, 3, t, t)).relu()
            y = self.norm(f"{name}.norm2", self.conv(f"{name}.conv2", y, width, 3, t, t))
            if x.shape[1] != width:
                x = self.conv(f"{name}.downsample.0", x, width, 1, t, t)
                x = self.norm(f"{name}.downsample.1", x)
            x = (x + y).relu()
        return x

    def __call__(self, features):
        x = self.norm("bn0", self.conv("conv0p1s1", features, 32, 5, 1, 1)).relu()
        skips = []
        for i, t in enumerate([1, 2, 4, 8], 1):
            skips.append(x)
            x = self.norm(f"bn{i}", self.conv(f"conv{i}p{t}s2", x, x.shape[1], 2, t, 2 * t))
            x = self.stage(i - 1, x.relu(), 2 * t)
        for i, t in enumerate([16, 8, 4, 2], 4):
            x = self.norm(
                f"bntr{i}", self.conv(f"convtr{i}p{t}s2", x, self.widths[i], 2, t, t // 2)
            )
            x = self.stage(i, torch.cat([x.relu(), skips.pop()], 1), t // 2)
        return self.conv("final", x, 20, 1, 1, 1) + self.weights["final.bias"]


@pytest.mark.parametrize(
    "variant",
    [v if v in ("14A", "34C") else pytest.param(v, marks=pytest.mark.slow) for v in DECODERS],
)
def test_logits_and_gradients_match_pytorch(tmp_path, variant, record_property):
    tensors, weights = dump(tmp_path, "minkunet_dump", f"MinkUNet{variant}")
    published = {"14A": 8_024_500, "34C": 37_856_052}
    if variant in published:
        assert sum(weight.numel() for weight in weights.values()) == published[variant]
    for weight in weights.values():
        weight.requires_grad_()
    twin = Twin(variant, weights, tensors["sites"].tolist())
    logits = twin(tensors["features"])
    functional.cross_entropy(logits, tensors["labels"]).backward()
    twin.training = False

    expected = {f"gradients/{name}": weight.grad for name, weight in weights.items()}
    expected |= {"logits": logits, "logits_for_inference": twin(tensors["features"])}
    assert_close(tensors, expected, 1e-10, record_property)


def test_weights_begin_with_minkowski_engines_distributions(tmp_path):
    _, weights = dump(tmp_path, "minkunet_dump", "MinkUNet14A")
    assert 0.05 < weights["final.bias"].abs().max() <= 1 / math.sqrt(96)
    for name, kernel in weights.items():
        if not name.endswith("kernel"):
            continue
        fan = len(kernel) * (kernel.shape[2] if kernel.dim() == 3 else 1)
        uniform = name.startswith("convtr")
        variance = 1 / (3 * fan) if uniform else 2 / fan
        assert kernel.std().item() == pytest.approx(math.sqrt(variance), rel=0.05), name
        assert (kernel.abs().max() < 2 * kernel.std()) == uniform, name
