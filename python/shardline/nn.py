"""Layers that work through the job, and the optimizer of a model that the job shares."""

from shardline._torch.batch_norm import SyncBatchNorm
from shardline._torch.collection import EmbeddingCollection
from shardline._torch.embedding import Embedding, EmbeddingBag, dense_parameters
from shardline._torch.optimizer import DistributedOptimizer
from shardline._torch.standalone import to_torch

__all__ = [
    "DistributedOptimizer",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingCollection",
    "SyncBatchNorm",
    "dense_parameters",
    "to_torch",
]
