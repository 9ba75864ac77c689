"""MinkUNet against a plain PyTorch version that looks up each neighbour in a dictionary."""

import itertools
import math

import pytest
import torch
from torch.nn import functional

from tests.reference.dumps import assert_close, dump
from tests.reference.minkunet_twin import DECODERS, MinkUNet


class Twin(MinkUNet):
    def __init__(self, variant, weights, sites):
        super().__init__(variant, weights)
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
