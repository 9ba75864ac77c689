"""The trainers of clicks.py, which describes their protocol: click_sides.py ours|fbgemm|torchrec"""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from processes import reply
from sizes import sized
from torch import Tensor, nn

TABLES, ROWS, DIM, BATCH = 26, sized(400_000, 4000), 16, 2048
# Enough different batches that no side finds its rows in a cache.
BATCHES = 64
# Gradients are about 1e-6. With a far smaller epsilon, a first step would magnify their rounding.
LR, EPSILON = 0.01, 1e-6
KEYS = [f"t{table}" for table in range(TABLES)]


def batches_of(rank: int) -> list[tuple[Tensor, Tensor]]:
    """Ids as [tables, batch], by Zipf's law, and labels that depend on them."""
    shares = 1 / np.arange(1, ROWS + 1)
    order = np.random.default_rng(0).permutation(ROWS)
    ids = np.random.default_rng(1 + rank).choice(
        order, (BATCHES, TABLES, BATCH), p=shares / shares.sum()
    )
    return [(each, (each[0] % 3 == 0).float()) for each in torch.from_numpy(ids)]


def jagged(ids: Tensor) -> Any:
    from torchrec import KeyedJaggedTensor

    lengths = torch.ones(ids.numel(), dtype=torch.int64)
    batch = KeyedJaggedTensor(KEYS, ids.flatten(), lengths=lengths).sync()
    batch.offsets()
    return batch


class Network(nn.Module):
    """All sides' rows start at 0."""

    def __init__(self, tables: nn.Module, look_up: Callable[..., Tensor]) -> None:
        super().__init__()
        self.tables, self.look_up = tables, look_up
        torch.manual_seed(0)
        self.head = nn.Sequential(nn.Linear(TABLES * DIM, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, *inputs: Any) -> Tensor:
        logits: Tensor = self.head(self.look_up(self.tables, *inputs))
        return logits[:, 0]


def serve(
    network: nn.Module,
    optimizer: Any,
    prepare: Callable[[Tensor], tuple[Any, ...]],
    rank: int = 0,
    flush: Callable[[], None] = lambda: None,
) -> None:
    batches = [(prepare(ids), labels) for ids, labels in batches_of(rank)]
    reply()
    for line in sys.stdin:
        if line == "predict\n":
            with torch.no_grad():
                reply(*network(*batches[0][0]).tolist())
            continue
        began = time.perf_counter()
        for step in range(*map(int, line.split())):
            inputs, labels = batches[step % BATCHES]
            loss: Any = nn.functional.binary_cross_entropy_with_logits(network(*inputs), labels)
            loss.backward()
            optimizer.step()
            if not hasattr(optimizer, "join"):
                optimizer.zero_grad()
        flush()
        reply(time.perf_counter() - began)


def ours() -> None:
    import shardline

    worker = shardline.init()
    bags = {key: shardline.nn.EmbeddingBag(key, DIM, mode="sum", init_range=0) for key in KEYS}
    tables = shardline.nn.EmbeddingCollection(bags)
    network = Network(tables, lambda module, batch: module(batch, concatenate=True))
    mode: Any = "hybrid" if "TRAINING_ROLE" in os.environ else None
    optimizer = worker.distribute(network, shardline.optim.Adagrad(LR, EPSILON), mode=mode)
    # A gradient of 0 stores every row, so that our tables are as large as the peers'.
    for ids in torch.arange(ROWS).view(-1, worker.trainers, ROWS // 40, 1)[:, worker.rank]:
        (0 * tables(dict.fromkeys(KEYS, ids), concatenate=True)).sum().backward()
        optimizer.step()
    serve(network, optimizer, lambda ids: (jagged(ids),), worker.rank, worker.flush)


def fbgemm() -> None:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as batched
    from fbgemm_gpu.split_embedding_configs import EmbOptimType

    spec = ROWS, DIM, batched.EmbeddingLocation.HOST, batched.ComputeDevice.CPU
    tables = batched.SplitTableBatchedEmbeddingBagsCodegen(
        [spec] * TABLES, optimizer=EmbOptimType.EXACT_ADAGRAD, learning_rate=LR, eps=EPSILON
    )
    for weights in tables.split_embedding_weights():
        weights.zero_()
    network = Network(tables, lambda module, *batch: module(*batch))
    optimizer = torch.optim.Adagrad(network.head.parameters(), LR, eps=EPSILON, fused=True)
    offsets = torch.arange(TABLES * BATCH + 1)
    serve(network, optimizer, lambda ids: (ids.flatten(), offsets))


def torchrec() -> None:
    """Each rank has half of the tables, on FBGEMM with its fused optimizer."""
    from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
    from torchrec.distributed import DistributedModelParallel, sharding_plan
    from torchrec.distributed.types import ShardingPlan
    from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward

    torch.distributed.init_process_group("gloo")
    ranks = int(os.environ["WORLD_SIZE"])
    configs = [
        EmbeddingBagConfig(
            ROWS, DIM, key, feature_names=[key], weight_init_min=0, weight_init_max=0
        )
        for key in KEYS
    ]
    tables = EmbeddingBagCollection(configs, device=torch.device("meta"))
    apply_optimizer_in_backward(
        torch.optim.Adagrad, tables.parameters(), {"lr": LR, "eps": EPSILON}
    )
    places = {
        key: sharding_plan.table_wise(rank=number * ranks // TABLES)
        for number, key in enumerate(KEYS)
    }
    plan = sharding_plan.construct_module_sharding_plan(tables, places, device_type="cpu")
    network = Network(tables, lambda module, batch: module(batch).values())
    parallel = DistributedModelParallel(
        network, device=torch.device("cpu"), plan=ShardingPlan({"tables": plan})
    )
    optimizer = torch.optim.Adagrad(network.head.parameters(), LR, eps=EPSILON, fused=True)
    serve(parallel, optimizer, lambda ids: (jagged(ids),), torch.distributed.get_rank())


if __name__ == "__main__":
    {"ours": ours, "fbgemm": fbgemm, "torchrec": torchrec}[sys.argv[1]]()
