"""A Deep & Cross Network (DCN V2) that predicts clicks, with a table for each of 26 categories.

    shardline launch --servers 2 --trainers 2 -- python dcn.py [FILE] [--device cuda]

FILE is a log in Criteo's layout. With no file it learns a generated one.
"""

import argparse

import torch
from click_model import CATEGORIES, COUNTS, DIM, generate_log, read_log, split_log
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import shardline

WIDTH = COUNTS + CATEGORIES * DIM
# Of the histograms from which the trainers find the AUC together.
BINS = 100_000


class DeepAndCross(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # A category that has been seen only once would be learnt by heart, so it gets no row.
        rule = shardline.optim.RowwiseAdagrad(lr=0.02)
        self.tables = shardline.nn.EmbeddingCollection(
            {
                f"c{column}": shardline.nn.Embedding(
                    f"c{column}", DIM, init_range=0.01, optimizer=rule, admit_after=2
                )
                for column in range(CATEGORIES)
            }
        )
        self.cross = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        self.deep = nn.Sequential(nn.Linear(WIDTH, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU())
        self.head = nn.Linear(WIDTH + 32, 1)

    def forward(self, counts: Tensor, ids: Tensor) -> Tensor:
        """Returns the logit of a click."""
        rows = self.tables(dict(zip(self.tables, ids.T, strict=True)), concatenate=True)
        first = crossed = torch.cat([counts / 4, rows], 1)
        for layer in self.cross:
            crossed = first * layer(crossed) + crossed
        logits: Tensor = self.head(torch.cat([crossed, self.deep(first)], 1))
        return logits[:, 0]


def score(logits: Tensor, clicks: Tensor, worker: shardline.Worker) -> tuple[float, float]:
    """The AUC and the log loss over all trainers' samples."""
    loss = nn.functional.binary_cross_entropy_with_logits(logits, clicks, reduction="sum")
    bins = (logits.sigmoid() * (BINS - 1)).long() + BINS * clicks.long()
    missed, clicked = worker.all_reduce(bins.bincount(minlength=2 * BINS)).double().view(2, BINS)
    # The chance that a click is ranked above a miss. A tie counts half.
    auc = (clicked * (missed.cumsum(0) - missed / 2)).sum() / (clicked.sum() * missed.sum())
    return float(auc), worker.all_reduce(float(loss)) / float(missed.sum() + clicked.sum())


def train(
    model: nn.Module, own: TensorDataset, worker: shardline.Worker, flags: argparse.Namespace
) -> None:
    optimizer = worker.distribute(model, shardline.optim.Adam(lr=0.002), mode=flags.mode)
    for _ in range(flags.epochs):
        for batch in DataLoader(own, batch_size=32, shuffle=True):
            counts, ids, clicks = (each.to(flags.device) for each in batch)
            loss = nn.functional.binary_cross_entropy_with_logits(model(counts, ids), clicks)
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step(weight=len(clicks))
        optimizer.join()


def main() -> None:
    parser = argparse.ArgumentParser(description="Predicts clicks with a DCN.")
    parser.add_argument("file", nargs="?")
    parser.add_argument("--mode")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--epochs", type=int, default=1)
    flags = parser.parse_args()

    worker = shardline.init()
    own, test = split_log(read_log(flags.file) if flags.file else generate_log(), worker)
    torch.manual_seed(0)
    model = DeepAndCross().to(flags.device)
    train(model, own, worker, flags)

    counts, ids, clicks = test.tensors
    with torch.no_grad():
        logits = model(counts.to(flags.device), ids.to(flags.device)).cpu()
    auc, loss = score(logits, clicks, worker)
    print("data:", flags.file or "generated")
    print(f"test_auc: {auc:.4f}")
    print(f"test_log_loss: {loss:.4f}")


if __name__ == "__main__":
    main()
