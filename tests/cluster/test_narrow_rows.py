"""Rows and gradients that travel in 16 bits, against PyTorch's rounding."""

import numpy as np
import pytest
import torch

from tests.cluster.harness import ClientError

pytestmark = [pytest.mark.sanitizable, pytest.mark.usefixtures("shared")]

IDS = np.arange(9000)
# An odd width, so that chunks end within rows.
DIM = 67


def rounded(values, wire):
    return torch.from_numpy(values).to(getattr(torch, wire)).float().numpy()


@pytest.mark.parametrize(("wire", "servers"), [("bfloat16", 1), ("float16", 3)])
def test_sums_of_gradients_and_pulled_rows_are_rounded_and_stored_rows_are_not(lab, wire, servers):
    job = lab.job(servers, trainers=2).start("--durability", "log")
    narrow, wide = job.trainers
    narrow.open_table("t", DIM, wire=wire)
    wide.open_table("t", DIM)
    narrow.open_tensor("w", [0])
    expected = np.zeros((len(IDS), DIM), np.float32)
    random = np.random.default_rng(0)
    for _ in range(3):
        halves = random.standard_normal((2, len(IDS), DIM), np.float32)
        narrow.push(("t", np.tile(IDS, 2), halves), ("w", [], [0.1]))
        expected -= rounded(halves.sum(0), wire)
    job.restart_pserver(0)
    assert (wide.pull("t", IDS) == expected).all()
    assert (narrow.pull("t", IDS) == rounded(expected, wire)).all()
    assert narrow.pull("w") == pytest.approx(-0.3, rel=1e-6)
    job.finish()


def test_a_value_beyond_float16_is_named_and_changes_nothing(lab):
    job = lab.job(servers=2).start()
    (trainer,) = job.trainers
    trainer.open_table("t", 1, wire="float16")
    with pytest.raises(ClientError, match="table t: a value for id 7 is not finite as a float16"):
        trainer.push(("t", [1, 2, 3, 7], [[1], [1], [1], [70_000]]))
    assert not trainer.pull("t", [1, 2, 3, 7]).any()
    trainer.push(("t", [7], [[40_000]]), times=2)
    with pytest.raises(ClientError, match="table t: a weight is not finite as a float16"):
        trainer.pull("t", [7])
