"""The part of the package that imports PyTorch. No native code here is built against it."""

import torch

OLDEST = (2, 6)

if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST:
    raise ImportError(
        f"Shardline needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later, but this is {torch.__version__}"
    )
