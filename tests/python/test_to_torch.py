"""`nn.to_torch` against the model that it copies."""

import copy
import sys

import pytest
import torch

import shardline
from shardline import nn, optim
from tests.cluster.harness import Process
from tests.python.jobs import run_job
from tests.training.toy import MODES

EXTREMES = torch.tensor([[0, -1, 2**63 - 1], [-(2**63), 3, 1]])


class Everything(torch.nn.Module):
    def __init__(self):
        super().__init__()
        members = {
            mode: nn.EmbeddingBag("bags", 3, mode=mode, padding_idx=1, init_range=1)
            for mode in ("sum", "mean", "max")
        }
        self.all = nn.EmbeddingCollection(members | {"one": nn.Embedding("one", 2, padding_idx=3)})
        self.ragged = nn.EmbeddingBag("bags", 3, mode="sum", include_last_offset=True, init_range=1)
        self.zeros = nn.Embedding("zeros", 1, init_range=0)
        self.norm, self.head = nn.SyncBatchNorm(21), torch.nn.Linear(21, 2)

    def forward(self, ids):
        self.zeros.prefetch(ids)
        offsets, flat = 3 * torch.arange(ids.shape[0] + 1), ids.flatten()
        ragged = self.ragged(flat, offsets, (flat % 5).float() / 5)
        rows = self.all(dict.fromkeys(self.all, ids), concatenate=True)
        return self.head(self.norm(torch.cat([rows, ragged, self.zeros(ids)[..., 0]], 1)))


def trained(worker, **how):
    torch.manual_seed(0)
    model = Everything()
    optimizer = worker.distribute(model, optim.Adam(0.05), seed=4, **how)
    for _ in range(4):
        model(torch.randint(30, (16, 3)) * (1 + worker.rank)).square().mean().backward()
        optimizer.step()
    optimizer.join()
    return model.eval(), optimizer


def probes():
    return torch.cat([torch.arange(120).view(-1, 3), EXTREMES, torch.randint(2**62, (50, 3))])


def compare(how):
    with shardline.init() as worker:
        model, _ = trained(worker, **how)
        ids = probes()
        expected, twin = model(ids), nn.to_torch(model)
        assert torch.equal(twin.all["one"](ids), model.all["one"](ids))
    torch.testing.assert_close(twin(ids), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("mode", "wire"),
    [
        *((mode, "float32") for mode in MODES),
        ("async", "bfloat16"),
        ("hybrid", "float16"),
        ("geo", "bfloat16"),
        ("allreduce", "bfloat16"),
    ],
)
def test_the_copy_gives_the_models_outputs_for_seen_and_unseen_ids(lab, mode, wire):
    run_job(lab, 0 if mode == "allreduce" else 2, 2, compare, {"mode": mode, "wire": wire})


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_it_exports_and_traces_into_files_that_run_without_shardline(lab, worker):
    model, _ = trained(worker)
    twin, sample, ids = nn.to_torch(model), (torch.randint(9, (4, 3)),), probes()
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    torch.export.save(
        torch.export.export(twin, sample, dynamic_shapes=shapes), lab.folder / "m.pt2"
    )
    torch.jit.trace(twin, sample).save(lab.folder / "m.pt")
    torch.save((ids, model(ids).detach()), lab.folder / "cases.pt")
    script = """
import importlib.util, torch
assert not importlib.util.find_spec("shardline")
ids, expected = torch.load("cases.pt")
for model in torch.export.load("m.pt2").module(), torch.jit.load("m.pt"):
    torch.testing.assert_close(model(ids), expected, atol=1e-6, rtol=0)
"""
    process = Process(lab, [sys.executable, "-Ic", script], {})
    assert process.wait() == 0, process.log


def test_a_moving_average_is_copied_with_its_own_rows(worker):
    model, optimizer = trained(worker)
    average = copy.deepcopy(model)
    model(torch.arange(90).view(-1, 3)).sum().backward()
    optimizer.step()
    with torch.no_grad():
        for own, new in zip(average.parameters(), model.parameters(), strict=True):
            own.lerp_(new, 0.25)
        model.zeros.table.delete([2])
        ids = probes()
        torch.testing.assert_close(nn.to_torch(average)(ids), average(ids), atol=1e-6, rtol=0)
        assert not torch.allclose(average(ids), model(ids), atol=1e-3)


def test_what_cannot_be_copied_is_named(worker):
    class Doubled(nn.Embedding):
        def forward(self, ids):
            return 2 * super().forward(ids)

    with pytest.raises(ValueError, match="distribute"):
        nn.to_torch(nn.Embedding("t", 1))
    with pytest.raises(TypeError, match="0, a Doubled, has a forward"):
        nn.to_torch(torch.nn.Sequential(Doubled("t", 1)))
    with pytest.raises(TypeError, match="no equivalent"):
        nn.to_torch(shardline.sparse.Conv(1, 1, 3))
