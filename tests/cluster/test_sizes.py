"""Large messages, large tables, many trainers and extreme ids."""

import re
import signal
import time

import numpy as np
import pytest

MB = 1 << 20


def pattern(*shape):
    """Whole numbers that float32 holds exactly and that differ from row to row."""
    return np.resize(np.arange(65_521, dtype=np.float32), shape)


@pytest.mark.sanitizable
@pytest.mark.parametrize(
    ("rows", "dim"),
    [(32_768, 64), (700_000, 3), (3, 1 << 20)],
    ids=["8 MB", "more ids than one call takes", "rows wider than a chunk"],
)
def test_large_pushes_and_replies_arrive_whole(lab, shared, rows, dim):
    (trainer,) = lab.job().start().trainers
    trainer.open_table("t", dim)
    ids = np.arange(rows)
    trainer.push(("t", ids, pattern(rows, dim)))
    assert (trainer.pull("t", ids[::-1]) == -pattern(rows, dim)[::-1]).all()


@pytest.mark.slow
@pytest.mark.parametrize("dense", [True, False], ids=["tensor", "table"])
def test_2_5_gb_go_through_one_push_one_pull_and_a_checkpoint(lab, dense):
    job = lab.job().start()
    (trainer,) = job.trainers
    values = pattern(625_001, 1001)
    ids = None if dense else np.arange(len(values))
    if dense:
        trainer.open_tensor("t", values)
        trainer.push(("t", [], values), times=2)
    else:
        trainer.open_table("t", values.shape[1])
        trainer.push(("t", ids, values))
    saved = trainer.save(lab.folder / "saved")
    assert trainer.start_restore(saved).reply() == (2 if dense else 1)
    assert np.array_equal(trainer.pull("t", ids), np.negative(values, out=values))
    job.finish()
    for file in saved.iterdir():
        file.unlink()


def test_consecutive_ids_load_pservers_evenly_and_every_id_is_valid(lab):
    job = lab.job(servers=3).start()
    (trainer,) = job.trainers
    trainer.open_table("t", 1)
    ids = np.array([*range(89_998), 2**63, 2**64 - 1], np.uint64)
    trainer.push(("t", ids, pattern(90_000, 1) + 1))
    assert (trainer.pull("t", ids) == -pattern(90_000, 1) - 1).all()
    job.finish()
    held = [int(re.search(r"held (\d+) rows", pserver.log)[1]) for pserver in job.pservers]
    assert sum(held) == 90_000
    assert held == pytest.approx([30_000] * 3, rel=0.02)


@pytest.mark.slow
def test_64_trainers_wait_for_one_slow_pserver_whose_memory_stays_bounded(lab, shared):
    job = lab.job(trainers=64, SHARDLINE_HEARTBEAT_TIMEOUT=120).start("--push_buffer_mb", 48)
    (pserver,) = job.pservers
    ids, gradient = np.arange(6000), np.ones((6000, 1024), np.float32)
    for trainer in job.trainers:
        trainer.open_table("t", 1024)
    # While the pserver is stopped, 1.5 GB of pushes line up in front of it.
    pserver.signal(signal.SIGSTOP)
    for trainer in job.trainers:
        trainer.start_push(("t", ids, gradient), times=2)
    for _ in range(10):
        pserver.signal(signal.SIGSTOP)
        time.sleep(0.1)
        pserver.signal(signal.SIGCONT)
        time.sleep(0.05)
    for trainer in job.trainers:
        trainer.reply()
    assert (job.trainers[0].pull("t", ids) == -128).all()
    # The buffer, the documented 5 MB for each trainer, the table, and the program.
    peak = pserver.memory("VmHWM")
    print(f"peak {peak / MB:.0f} MB")
    assert peak < (48 + 64 * 5 + 24 + 200) * MB


@pytest.mark.parametrize("dim", [2, pytest.param(64, marks=pytest.mark.slow)])
def test_10_million_rows_take_at_most_24_bytes_each_beyond_their_floats(lab, dim):
    job = lab.job().start()
    (trainer,), (pserver,) = job.trainers, job.pservers
    trainer.open_table("t", dim, optimizer="adam")
    empty = pserver.memory("VmRSS")
    rows, batch = 10_000_000, 20_000
    gradient = np.ones((batch, dim), np.float32)
    for first in range(0, rows, batch):
        trainer.push(("t", np.arange(first, first + batch), gradient))
    overhead = (pserver.memory("VmRSS") - empty) / rows - 3 * dim * 4
    print(f"{overhead:.1f} bytes a row beyond {3 * dim} floats")
    job.finish()
    assert f"held {rows} rows" in pserver.log
    assert 12 <= overhead <= 24
