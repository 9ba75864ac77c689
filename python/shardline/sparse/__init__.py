"""Sparse tensors over three axes, and layers on them.

Coordinates are (sample, x, y, z), and a size, stride or the like is one number or three, by x, y
and z. A bad tensor raises RuntimeError, as it does in PyTorch.
"""

from shardline.sparse._layers import (
    AvgPool,
    BatchNorm,
    Conv,
    ConvTranspose,
    InverseConv,
    MaxPool,
    RegularAvgPool,
    RegularConv,
    RegularConvTranspose,
    RegularMaxPool,
    ReLU,
    SyncBatchNorm,
)
from shardline.sparse._tensor import SparseTensor, cat, collate
from shardline.sparse._weights import load_weights

__all__ = [
    "AvgPool",
    "BatchNorm",
    "Conv",
    "ConvTranspose",
    "InverseConv",
    "MaxPool",
    "ReLU",
    "RegularAvgPool",
    "RegularConv",
    "RegularConvTranspose",
    "RegularMaxPool",
    "SparseTensor",
    "SyncBatchNorm",
    "cat",
    "collate",
    "load_weights",
]
