"""A deleted row stays deleted, and a load of some tables outlasts a restart."""

import numpy as np
import pytest

pytestmark = pytest.mark.sanitizable

IDS = np.arange(200)


def count(trainer, ids=IDS, table="t"):
    trainer.push((table, ids, -np.ones((len(ids), 1))))


def stored(trainer, table="t"):
    return np.flatnonzero(trainer.pull(table, IDS)).tolist()


@pytest.mark.parametrize("durability", ["log", "lossy"])
@pytest.mark.parametrize("saved_before", [False, True])
def test_a_deleted_row_stays_deleted_after_a_restart_and_in_later_checkpoints(
    lab, durability, saved_before
):
    job = lab.job(servers=2).start("--durability", durability)
    (trainer,) = job.trainers
    trainer.open_table("t", 1)
    count(trainer)
    if saved_before:
        trainer.save(lab.folder / "saved")
    trainer.delete("t", IDS[:50])
    job.restart_pserver(0)
    job.restart_pserver(1)
    left = IDS[50:].tolist() if saved_before or durability == "log" else []
    assert stored(trainer) == left

    (reader,) = lab.job().start().trainers
    reader.open_table("t", 1)
    for turn in range(3):
        count(trainer, IDS[-1:])
        trainer.delete("t", IDS[50 : 50 + turn])
        checkpoint = trainer.save(lab.folder / "saved", increments=9)
        expected = sorted({*left, 199} - {*IDS[50 : 50 + turn]})
        reader.start_restore(checkpoint).reply()
        assert stored(reader) == expected
    job.restart_pserver(1)
    assert stored(trainer) == expected
    job.finish()


@pytest.mark.parametrize("durability", ["log", "lossy"])
def test_a_restart_after_a_partial_load_has_both_what_was_loaded_and_what_was_kept(lab, durability):
    (first,) = lab.job().start().trainers
    first.open_table("t", 1)
    first.open_table("old", 1)
    count(first, IDS[:10])
    first.save(lab.folder / "saved")

    job = lab.job(servers=2).start("--durability", durability)
    (trainer,) = job.trainers
    for table in ("t", "new"):
        trainer.open_table(table, 1)
        count(trainer, IDS[100:], table)
    assert trainer.start_restore(lab.folder / "saved", partial=True).reply() == 1
    job.restart_pserver(0)
    assert (stored(trainer), stored(trainer, "new")) == (IDS[:10].tolist(), IDS[100:].tolist())
    count(trainer)
    job.finish()
