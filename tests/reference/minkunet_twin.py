"""MinkUNet in plain PyTorch, but for its convolutions."""

import torch
from torch.nn import functional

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


class MinkUNet:
    """`weights` go by MinkowskiEngine's names."""

    def __init__(self, variant, weights):
        self.blocks, self.widths = BLOCKS[variant[:2]], [32, 64, 128, 256, *DECODERS[variant]]
        self.weights = weights
        self.statistics = {}
        self.training = True

    def conv(self, name, x, width, size, t_in, t_out):
        """From the rows at stride `t_in` to those at `t_out`."""
        raise NotImplementedError

    def norm(self, name, x):
        scale, shift = self.weights[f"{name}.bn.weight"], self.weights[f"{name}.bn.bias"]
        running = self.statistics.setdefault(name, [x.new_full([x.shape[1]], v) for v in (0, 1)])
        return functional.batch_norm(x, *running, scale, shift, self.training)

    def stage(self, index, x, t):
        width = self.widths[index]
        for name in (f"block{index + 1}.{i}" for i in range(self.blocks[index])):
            y = self.norm(f"{name}.norm1", self.conv(f"{name}.conv1", x, width, 3, t, t)).relu_()
            y = self.norm(f"{name}.norm2", self.conv(f"{name}.conv2", y, width, 3, t, t))
            if x.shape[1] != width:
                x = self.conv(f"{name}.downsample.0", x, width, 1, t, t)
                x = self.norm(f"{name}.downsample.1", x)
            x = y.add_(x).relu_()
        return x

    def __call__(self, features):
        x = self.norm("bn0", self.conv("conv0p1s1", features, 32, 5, 1, 1)).relu_()
        skips = []
        for i, t in enumerate([1, 2, 4, 8], 1):
            skips.append(x)
            x = self.norm(f"bn{i}", self.conv(f"conv{i}p{t}s2", x, x.shape[1], 2, t, 2 * t))
            x = self.stage(i - 1, x.relu_(), 2 * t)
        for i, t in enumerate([16, 8, 4, 2], 4):
            x = self.norm(
                f"bntr{i}", self.conv(f"convtr{i}p{t}s2", x, self.widths[i], 2, t, t // 2)
            )
            x = self.stage(i, torch.cat([x.relu_(), skips.pop()], 1), t // 2)
        return self.conv("final", x, 20, 1, 1, 1) + self.weights["final.bias"]
