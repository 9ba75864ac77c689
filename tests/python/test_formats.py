"""Models' checkpoints of every format resume. tests/cluster has those of tables.

Each folder in formats/ was written by `train(mode, 3, ...)` with the build that had its format.
"""

import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import shardline
from tests.python.jobs import run_job

FORMATS = Path(__file__).parent / "formats"
IDS = torch.arange(4)


class Model(nn.Module):
    def __init__(self, rows):
        super().__init__()
        self.rows = rows
        self.weight = self.tied = nn.Parameter(torch.linspace(-1, 1, 4))
        self.scale = nn.Parameter(torch.tensor(2.0))
        self.register_buffer("average", torch.zeros(()))
        self.register_buffer("passes", torch.tensor(0))

    def forward(self):
        loss = ((self.rows(IDS)[:, 0] + self.weight) * self.scale - IDS).square().mean()
        self.average.lerp_(loss.detach(), 0.5)
        self.passes += 1
        return loss


def train(mode, end, start=None):
    with shardline.init() as worker:
        model = Model(shardline.nn.Embedding("rows", 1, init_range=0))
        optimizer = worker.distribute(model, shardline.optim.Adam(0.1), mode=mode, geo_steps=2)
        if start:
            worker.load(start)
        while worker.step < end:
            model().backward()
            optimizer.step()
        worker.save("saved")
        return {k: v for k, v in model.state_dict().items() if not k.startswith("rows.")}


@pytest.mark.parametrize("name", ["2-allreduce", "2-geo", "2-hybrid", "2-sync", "3-allreduce"])
def test_training_goes_on_as_pytorchs_would(lab, name):
    version, mode = name.split("-")
    shutil.copytree(FORMATS / name, lab.folder / "start")
    (resumed,) = run_job(lab, 1, 1, train, mode, 6, "start")
    twin = Model(nn.Embedding.from_pretrained(torch.zeros(4, 1), freeze=False))
    adam = torch.optim.Adam(twin.parameters(), 0.1)
    for _ in range(6):
        adam.zero_grad()
        twin().backward()
        adam.step()
    expected = twin.state_dict()
    del expected["rows.weight"]
    # Format 2 has no integers.
    expected["passes"] -= 3 * (version == "2")
    torch.testing.assert_close(resumed, expected)
