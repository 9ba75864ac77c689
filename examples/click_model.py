"""Predicts clicks from 13 counts and 26 categories, as in Criteo's log.

    shardline launch --servers 2 --trainers 2 -- python click_model.py [FILE] [--device cuda]

With no file it learns a generated log.
"""

import argparse
import zlib

import torch
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

import shardline

COUNTS, CATEGORIES, DIM = 13, 26, 8


class ClickModel(torch.nn.Module):
    def __init__(self, embedding: torch.nn.Module) -> None:
        super().__init__()
        self.embedding = embedding
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(COUNTS + CATEGORIES * DIM, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
        )

    def forward(self, counts: Tensor, ids: Tensor, clicks: Tensor) -> Tensor:
        """Returns the log-loss."""
        logits = self.layers(torch.cat([counts, self.embedding(ids).flatten(1)], 1))
        return torch.nn.functional.binary_cross_entropy_with_logits(logits[:, 0], clicks)


def with_columns(categories: Tensor) -> Tensor:
    """Ids need no vocabulary, so one table serves all features: the high bits say which."""
    return categories + (torch.arange(CATEGORIES) << 32)


def read_log(path: str) -> TensorDataset:
    rows = shardline.io.read_table(path).rows
    if not rows or len(rows[0]) != 1 + COUNTS + CATEGORIES:
        raise ValueError(f"{path}: expected a label, {COUNTS} counts and {CATEGORIES} categories")
    numbers = torch.tensor([[float(cell or 0) for cell in row[: 1 + COUNTS]] for row in rows])
    hashes = torch.tensor([[zlib.crc32(c.encode()) for c in row[1 + COUNTS :]] for row in rows])
    return TensorDataset(numbers[:, 1:].clamp(min=0).log1p(), with_columns(hashes), numbers[:, 0])


def generate_log(rows: int = 10_000) -> TensorDataset:
    """Each category has a hidden appeal."""
    random = torch.Generator().manual_seed(0)
    categories = torch.randint(20, (rows, CATEGORIES), generator=random)
    appeal = 0.5 * torch.randn(20, CATEGORIES, generator=random)
    clicks = appeal.gather(0, categories).sum(1).sigmoid().bernoulli(generator=random)
    counts = torch.rand(rows, COUNTS, generator=random)
    return TensorDataset(counts, with_columns(categories), clicks)


def split_log(log: TensorDataset, worker: shardline.Worker) -> tuple[TensorDataset, TensorDataset]:
    """This trainer's shares of the rows to train on, and of the last fifth, which is the test."""
    split, rank, step = len(log) * 4 // 5, worker.rank, worker.trainers
    return TensorDataset(*log[rank:split:step]), TensorDataset(*log[split + rank :: step])


@torch.no_grad()
def report(model: torch.nn.Module, test: TensorDataset, worker: shardline.Worker) -> None:
    device = next(model.parameters()).device
    loss = model(*(each.to(device) for each in test.tensors)).item() if len(test) else 0
    total, rows = worker.all_reduce([loss * len(test), len(test)])
    print(f"test_log_loss: {total / rows:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Predicts clicks.")
    parser.add_argument("file", nargs="?")
    parser.add_argument("--mode")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--epochs", type=int, default=1)
    # Not `checkpoints`, which may hold a run of `shardline train`.
    parser.add_argument("--output", default="click_checkpoints")
    flags = parser.parse_args()

    worker = shardline.init(pserver={"folder": flags.output})
    own, test = split_log(read_log(flags.file) if flags.file else generate_log(), worker)

    torch.manual_seed(0)
    model = ClickModel(shardline.nn.Embedding("category", DIM)).to(flags.device)
    optimizer = worker.distribute(model, shardline.optim.Adam(lr=0.003), mode=flags.mode)
    for _ in range(flags.epochs):
        for batch in DataLoader(own, batch_size=64, shuffle=True):
            counts, ids, clicks = (each.to(flags.device) for each in batch)
            model(counts, ids, clicks).backward()
            optimizer.step(weight=len(clicks))
        optimizer.join()

    print("data:", flags.file or "generated")
    report(model, test, worker)
    print("checkpoint:", worker.save(flags.output))


if __name__ == "__main__":
    main()
