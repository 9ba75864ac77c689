"""Runs the GPU check's cases with spconv-triton on the CPU, in Triton's interpreter."""

import numpy as np
import torch
from gpu_check.speed import convolution, inputs, race
from spconv_triton.pytorch._impl import gemm
from triton.runtime import interpreter


def patch_tensor(tensor, scope, patch=interpreter._patch_lang_tensor):
    """The interpreter calls int() on vectors of one element, which NumPy 2.5 refuses."""
    patch(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())


interpreter._patch_lang_tensor = patch_tensor
# It refuses other tensors, and its tuning would need a GPU's clock.
torch.Tensor.is_cuda = property(lambda _: True)
gemm._multiprocessor_count = lambda _: 1
convolution.TILINGS = [(kernel, chosen[:1]) for kernel, chosen in convolution.TILINGS]

peers_with = convolution.peers_with
convolution.peers_with = lambda tilings, pytorch, of_spconv: (
    peers_with(tilings, pytorch, of_spconv)
    | {"peer": lambda *arguments: of_spconv(convolution.spconv, *arguments)}
)
race.measure = race.profile = lambda work: {"ms": 1}
clusters = np.random.default_rng(0).uniform(0, 0.3, (6, 8, 3)) + np.arange(6)[:, None, None]
inputs.sweep = lambda: clusters.reshape(-1, 3).astype(np.float32)

for name in ("sparse_conv_32_float32", "sparse_conv_64_float16_with_map", "minkunet_step_float32"):
    *_, last = convolution.CASES[name](None)
    print(name, "agrees:", last["peer"])
