"""A job whose right answer is known exactly, under a seeded series of faults."""

import random
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.cluster.harness import DEADLINE, wait_until
from tests.cluster.links import Valve

pytestmark = [pytest.mark.sanitizable, pytest.mark.punctual]

SERVERS, TRAINERS = 2, 3
# Each pserver's part of a push is two chunks.
SHARED, DIM = np.arange(5000), 64
MARKS = 16
FAULTS = ["kill pserver", "kill trainer", "tear pserver", "tear trainer", "stop", "drop"]


def marks(rank, steps):
    """Ids of their own for each step, so that a lost push cannot hide behind a doubled one."""
    return ((rank << 40) + np.asarray(steps)[:, None] * MARKS + np.arange(MARKS)).ravel()


class Rank:
    """Pushes one step after another, and starts its process again whenever that is killed."""

    def __init__(self, job, rank):
        self.job, self.rank = job, rank
        self.valves = [Valve(job.lab, port) for port in job.ports]
        self.process = job.start_trainer(rank, ports=[valve.port for valve in self.valves])
        self.killed = set()
        self.acknowledged = 0
        self.done = threading.Event()

    def kill(self):
        process = self.process
        self.killed.add(process)
        process.signal(signal.SIGKILL)
        wait_until(lambda: self.process is not process, "the trainer has been started again")

    def run(self):
        while True:
            try:
                return self.train(self.process)
            except (AssertionError, BrokenPipeError):
                if self.process not in self.killed:
                    raise
                self.process = self.process.kill().again()

    def train(self, process):
        step = process.reply()
        if not self.acknowledged <= step <= self.acknowledged + 1:
            raise RuntimeError(f"came back at {step} after {self.acknowledged} were acknowledged")
        self.acknowledged = step
        process.open_table("shared", DIM)
        process.open_table("marks", 1)
        gradient = np.tile(-np.eye(DIM)[self.rank], (len(SHARED), 1))
        while True:
            step += 1
            own = ("marks", marks(self.rank, [step]), -np.ones((MARKS, 1)))
            process.push(("shared", SHARED, gradient), own)
            self.acknowledged = step
            if self.rank == 0 and step % 8 == 0:
                self.save(process)
            if self.done.is_set():
                return

    def save(self, process):
        folder = self.job.lab.folder / "saved"
        newest = process.save(folder, increments=2)
        if '"parent": ""' in (newest / "manifest.json").read_text():
            for old in set(folder.glob("step-*")) - {newest}:
                shutil.rmtree(old)


def cause(fault, job, ranks, choices, shared):
    server, rank = choices.randrange(SERVERS), choices.choice(ranks)
    valve = rank.valves[server]
    if fault == "stop":
        process = choices.choice([job.pservers[server], rank.process])
        process.signal(signal.SIGSTOP)
        time.sleep(choices.uniform(0.05, 0.4))
        process.signal(signal.SIGCONT)
        return
    # The kill then falls within a push: before this pserver's part, or within its messages.
    if not fault.startswith("kill"):
        valve.stop_after(choices.randrange(1500 if shared else 700_000))
        valve.await_stop()
    if fault.endswith("pserver"):
        job.restart_pserver(server)
    elif fault.endswith("trainer"):
        rank.kill()
    valve.drop()


@pytest.mark.parametrize(
    ("seed", "kills"),
    [(0, 12), *(pytest.param(seed, 50, marks=pytest.mark.slow) for seed in (1, 2, 3))],
)
def test_nothing_acknowledged_is_lost_or_doubled_and_nothing_hangs(
    lab, shared, seed, kills, record_property
):
    job = lab.job(SERVERS, TRAINERS)
    job.pservers = [job.start_pserver(i, "--durability", "log") for i in range(SERVERS)]
    ranks = [Rank(job, rank) for rank in range(TRAINERS)]
    choices = random.Random(seed)
    plan = FAULTS * -(-kills // 4)
    choices.shuffle(plan)
    with ThreadPoolExecutor(TRAINERS) as pool:
        runs = [pool.submit(rank.run) for rank in ranks]
        try:
            for fault in plan:
                # Often too short for the last victim to be back, so that faults overlap.
                time.sleep(choices.uniform(0, 0.4))
                assert not any(run.done() for run in runs)
                cause(fault, job, ranks, choices, shared)
        finally:
            for rank in ranks:
                rank.done.set()
            for run in runs:
                run.result(2 * DEADLINE)

    steps = [rank.acknowledged for rank in ranks]
    record_property("faults and steps", [Counter(plan), steps])
    job.trainers = [rank.process for rank in ranks]
    assert (job.trainers[0].pull("shared", SHARED) == steps + [0] * (DIM - TRAINERS)).all()
    for rank, last in enumerate(steps):
        assert last > 1
        assert (job.trainers[0].pull("marks", marks(rank, range(1, last + 1))) == 1).all()
        assert not job.trainers[0].pull("marks", marks(rank, [last + 1])).any()
    job.finish()
