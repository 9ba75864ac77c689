"""Tables and pservers whose memory stays within bounds."""

import threading
import time

import numpy as np
import pytest

from tests.cluster.harness import ClientError
from tests.cluster.wire import Wire

MB = 1 << 20


@pytest.mark.sanitizable
def test_the_rows_that_are_kept_depend_on_neither_the_pservers_nor_a_resume(lab):
    def new_trainer(servers):
        (trainer,) = lab.job(servers).start().trainers
        trainer.open_table("t", 3, optimizer="adam", admit_after=2, evict_after=12)
        return trainer

    def train(trainer, steps):
        for step in steps:
            random = np.random.default_rng(step)
            trainer.push(("t", random.integers(2000, size=150), random.normal(size=(150, 3))))
        return trainer

    whole = train(new_trainer(1), range(60)).pull("t", np.arange(2000))
    assert 0.2 < whole.any(axis=1).mean() < 0.6
    first = train(new_trainer(2), range(5))
    first.save(lab.folder / "saved")
    train(first, range(5, 8)).save(lab.folder / "saved", increments=5)
    train(first, range(8, 29)).save(lab.folder / "saved", increments=5)
    for step in (8, 29):
        resumed = new_trainer(3)
        resumed.start_restore(lab.folder / f"saved/step-{step}").reply()
        assert (train(resumed, range(step, 60)).pull("t", np.arange(2000)) == whole).all()


def push_new_rows(trainer, step, also=()):
    ids = [*also, *range(1000 * step, 1000 * (step + 1))]
    trainer.push(("t", ids, -np.ones((len(ids), 256))))


@pytest.mark.sanitizable
def test_at_the_memory_limit_new_rows_get_an_error_that_says_what_to_do(lab):
    job = lab.job(trainers=2).start("--memory_limit_mb", 10)
    first, second = job.trainers
    for trainer in job.trainers:
        trainer.open_table("t", 256)
    for step in range(10):
        push_new_rows(first, step)
    with pytest.raises(
        ClientError, match=r"table t, which has 10000 here, would pass .* 10 MB \(--memory"
    ):
        push_new_rows(second, 10)
    # Nothing of that push was applied, and rows that are there can still be trained.
    push_new_rows(first, 9)
    assert first.pull("t", [0, 9999, 10_000])[:, 0].tolist() == [1, 2, 0]

    checkpoint = first.save(lab.folder / "saved")
    small = lab.job(trainers=2).start("--memory_limit_mb", 5)
    for trainer in small.trainers:
        trainer.open_table("t", 256)
        trainer.start_restore(checkpoint)
    with pytest.raises(ClientError, match=r"the rows of .* would pass the limit of 5 MB"):
        small.trainers[0].reply()


def test_with_eviction_an_endless_stream_keeps_its_recent_rows_in_flat_memory(lab):
    job = lab.job().start("--memory_limit_mb", 50, "--when_full", "evict")
    (trainer,), (pserver,) = job.trainers, job.pservers
    trainer.open_table("t", 256)
    empty = pserver.memory("VmHWM")
    for step in range(1, 401):
        push_new_rows(trainer, step, also=[7])
    assert pserver.memory("VmHWM") - empty < (50 + 15) * MB
    assert trainer.pull("t", [7, 1000, 340_000, 365_000])[:, 0].tolist() == [400, 0, 0, 1]
    (table,) = Wire(lab, job.ports[0]).call("Report").tables
    assert table.bytes <= 50 * MB
    assert table.rows + table.evicted_rows == 400_001


@pytest.mark.punctual
@pytest.mark.parametrize("rows", [1_000_000, pytest.param(10_000_000, marks=pytest.mark.slow)])
def test_saving_under_load_raises_peak_memory_by_under_15_percent(lab, rows, record_property):
    job = lab.job(trainers=3).start()
    (saver, pusher, puller), (pserver,) = job.trainers, job.pservers
    for trainer in job.trainers:
        trainer.open_table("t", 64, optimizer="adam")
    gradient = np.ones((20_000, 64), np.float32)
    for first in range(0, rows, len(gradient)):
        pusher.push(("t", np.arange(first, first + len(gradient)), gradient))
    before = pserver.memory("VmHWM")

    saved = threading.Event()
    waits = {pusher: [], puller: []}

    def load(trainer):
        random = np.random.default_rng(0)
        while not saved.is_set():
            ids = random.integers(rows, size=len(gradient) if trainer is pusher else 4096)
            start = time.monotonic()
            trainer.push(("t", ids, gradient)) if trainer is pusher else trainer.pull("t", ids)
            waits[trainer].append(time.monotonic() - start)

    threads = [threading.Thread(target=load, args=(trainer,)) for trainer in waits]
    for thread in threads:
        thread.start()
    start = time.monotonic()
    try:
        checkpoint = saver.save(lab.folder / "saved")
    finally:
        saved.set()
        for thread in threads:
            thread.join()
    figures = {"seconds": time.monotonic() - start, "rise": pserver.memory("VmHWM") / before - 1}
    for name, trainer in (("push", pusher), ("pull", puller)):
        milliseconds = 1000 * np.array(waits[trainer])
        figures[name] = [len(milliseconds), np.median(milliseconds), milliseconds.max()]
    print(figures)
    record_property("figures", figures)
    (file,) = checkpoint.glob("*.safetensors")
    assert file.stat().st_size > rows * 3 * 64 * 4
    file.unlink()
    assert figures["rise"] < 0.15
    job.finish()


@pytest.mark.slow
def test_a_pservers_memory_is_flat_while_64_trainers_work(lab):
    job = lab.job(trainers=64, SHARDLINE_HEARTBEAT_TIMEOUT=120).start()
    ids, gradient = np.arange(4000), np.ones((4000, 64), np.float32)
    for trainer in job.trainers:
        trainer.open_table("t", 64)
    sizes = []
    for _ in range(20):
        for trainer in job.trainers:
            trainer.start_push(("t", ids, gradient), times=15)
        for trainer in job.trainers:
            trainer.reply()
            trainer.pull("t", ids)
        sizes.append(job.pservers[0].memory("VmRSS") // MB)
    print(sizes)
    assert (job.trainers[0].pull("t", ids) == -64 * 20 * 15).all()
    assert max(sizes[10:]) < 1.15 * max(sizes[:10])
