"""A click model's life: train, grow, forget a user, serve while training goes on, and export.

    python model_life.py [FILE] [--folder DIR]

FILE is a log in Criteo's layout. With no file it learns a generated one. It starts its own
read-only pserver, and prints how far the served and the exported outputs are from the trainer's.
"""

import argparse
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from click_model import CATEGORIES, COUNTS, DIM, generate_log, read_log
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import shardline

# It is run by a Python that cannot import Shardline.
USE_EXPORT = """
import sys, torch
sys.modules["shardline"] = None
model = torch.export.load("model.pt2").module()
torch.save(model(*torch.load("inputs.pt")).detach(), "outputs.pt")
"""


class Clicks(nn.Module):
    """The second version has one more table, for the pairs of the first two categories."""

    def __init__(self, with_pairs: bool) -> None:
        super().__init__()
        self.categories = shardline.nn.Embedding("category", DIM)
        self.pairs = shardline.nn.Embedding("pair", 1, init_range=0.01) if with_pairs else None
        self.layers = nn.Sequential(
            nn.Linear(COUNTS + CATEGORIES * DIM, 64), nn.ReLU(), nn.Linear(64, 1)
        )

    def forward(self, counts: Tensor, ids: Tensor) -> Tensor:
        """Returns the chance of a click."""
        logits: Tensor = self.layers(torch.cat([counts, self.categories(ids).flatten(1)], 1))
        if self.pairs is not None:
            logits = logits + self.pairs(ids[:, 0] * 1_000_003 + ids[:, 1])
        return logits[:, 0].sigmoid()


def train(model: Clicks, optimizer: torch.optim.Optimizer, log: TensorDataset) -> None:
    for counts, ids, clicks in DataLoader(log, batch_size=64):
        nn.functional.binary_cross_entropy(model(counts, ids), clicks).backward()  # type: ignore[no-untyped-call]
        optimizer.step()


def start_server(folder: Path) -> tuple[subprocess.Popen[bytes], str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return subprocess.Popen(["shardline", "serve", folder, f"--port={port}"]), f"127.0.0.1:{port}"


def served_model(served: shardline.ServedTables, checkpoint: Path) -> Clicks:
    """What a service would build: the rows from the pserver, and the rest from the checkpoint."""
    deadline = time.monotonic() + 30
    while served.versions()[0].name != checkpoint.name:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{checkpoint} is not being served")
        time.sleep(0.05)
    dense = checkpoint.parent.with_name(f"dense-{checkpoint.name}")
    command = ["shardline", "export", str(checkpoint), "--rows=false", "--format=npy"]
    subprocess.run([*command, f"--output={dense}"], check=True, stdout=subprocess.DEVNULL)
    model = served.bind(Clicks(with_pairs=True))
    model.load_state_dict(
        {path.stem: torch.from_numpy(np.load(path)) for path in dense.glob("*.npy")}
    )
    return model


def exported_outputs(model: Clicks, inputs: tuple[Tensor, Tensor], folder: Path) -> Tensor:
    batch = torch.export.Dim.DYNAMIC
    sample = tuple(each[:8].clone() for each in inputs)
    program = torch.export.export(
        shardline.nn.to_torch(model), sample, dynamic_shapes=({0: batch}, {0: batch})
    )
    torch.export.save(program, folder / "model.pt2")
    torch.save(inputs, folder / "inputs.pt")
    subprocess.run([sys.executable, "-c", USE_EXPORT], cwd=folder, check=True)
    outputs: Tensor = torch.load(folder / "outputs.pt")
    return outputs


def main() -> None:
    parser = argparse.ArgumentParser(description="Takes a click model through its life.")
    parser.add_argument("file", nargs="?")
    parser.add_argument("--folder", type=Path, default=Path("life"))
    flags = parser.parse_args()
    log = read_log(flags.file) if flags.file else generate_log()
    *days, test = (
        TensorDataset(*day) for day in zip(*(each.chunk(5) for each in log.tensors), strict=True)
    )
    inputs = test.tensors[0], test.tensors[1]
    print("data:", flags.file or "generated")
    torch.manual_seed(0)

    with shardline.init() as worker:
        model = Clicks(with_pairs=False)
        train(model, worker.distribute(model, shardline.optim.Adam(lr=0.003)), days[0])
        worker.save(flags.folder / "first")

    with shardline.init() as worker:
        model = Clicks(with_pairs=True)
        optimizer = worker.distribute(model, shardline.optim.Adam(lr=0.003))
        print(
            "new_in_the_second_version:", *worker.load(flags.folder / "first", strict=False).missing
        )
        train(model, optimizer, days[1])

        table = model.categories.table
        before = len(table)
        table.delete(days[0].tensors[1][0])
        print("deleted_rows:", before - len(table))
        worker.save(flags.folder / "second")

        server, address = start_server(flags.folder / "second")
        try:
            served = shardline.connect(address)
            worst = 0.0
            for day in days[2:]:
                train(model, optimizer, day)
                checkpoint = worker.save(flags.folder / "second", increments=10)
                assert checkpoint is not None
                with torch.no_grad():
                    expected = model(*inputs)
                    worst = max(
                        worst,
                        float((served_model(served, checkpoint)(*inputs) - expected).abs().max()),
                    )
        finally:
            server.terminate()
            server.wait()

        stored = torch.cat([torch.from_numpy(ids) for ids, _ in table.scan()])
        print(f"unseen_test_ids: {1 - torch.isin(inputs[1], stored).float().mean():.3f}")
        print(f"test_log_loss: {nn.functional.binary_cross_entropy(expected, test.tensors[2]):.4f}")
        print(f"served_error: {worst:.1e}")
        exported = exported_outputs(model, inputs, flags.folder)
        print(f"exported_error: {(exported - expected).abs().max():.1e}")


if __name__ == "__main__":
    main()
