"""A job with replicas, with each process in a network namespace, under a seeded series of faults.

    replica_chaos.py PSERVER_PROGRAM async|sync SEED FAULTS

It runs in its current folder, under `network.ISOLATED`, and prints what it did as JSON. It fails
unless every push counts once, and in `sync` unless the bits are those of an undisturbed job.
"""

import itertools
import json
import random
import shutil
import signal
import sys
import threading
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tests.cluster.harness import DEADLINE, Lab, Process, Trainer, wait_until
from tests.cluster.network import Network

SERVERS, TRAINERS, SERVER_HOSTS = 3, 3, 5
# A share is several chunks, so that a fault can fall within its copy.
SHARED, BALLAST, DIM = np.arange(600), np.arange(60_000), 64
MARKS = 4
HEARTBEAT_TIMEOUT = 1


def marks(rank, steps):
    """Ids of their own for each step, so that a lost push cannot hide behind a doubled one."""
    return ((rank << 40) + np.asarray(steps)[:, None] * MARKS + np.arange(MARKS)).ravel()


def open_tables(trainer):
    trainer.open_table("shared", DIM)
    trainer.open_table("marks", 1)
    trainer.open_table("ballast", DIM)
    trainer.open_table("adam", 8, optimizer="adam", lr=0.01, init_range=1, admit_after=2)


def gradients(rank, step):
    own = np.random.default_rng([rank, step])
    ballast = BALLAST if (rank, step) == (0, 1) else BALLAST[:0]
    return [
        ("shared", SHARED, np.tile(-np.eye(DIM)[rank], (len(SHARED), 1))),
        ("marks", marks(rank, [step]), -np.ones((MARKS, 1))),
        ("ballast", ballast, -np.ones((len(ballast), DIM))),
        ("adam", own.choice(len(BALLAST), 50), own.normal(size=(50, 8))),
    ]


class Pserver:
    """One process. It has a folder of its own, which ends with it."""

    def __init__(self, job, index, host, port):
        self.host, self.port = host, port
        self.metrics_port = port + 20_000
        job.endpoints[index] = f"{host.address}:{port}"
        self.disk = job.lab.folder / f"disk-{len(job.lab.processes)}"
        self.disk.mkdir()
        flags = [
            "--replicas=2",
            f"--folder={job.store}",
            f"--metrics_port={self.metrics_port - index}",
        ]
        self.process = Process(
            job.lab,
            host.command("env", "-C", self.disk, job.program, *flags),
            job.variables("PSERVER", POD_IP=host.address, PADDLE_PORT=port),
        )

    def destroy(self):
        self.process.kill()
        shutil.rmtree(self.disk)

    def gauges(self):
        assert self.process.popen.poll() is None, self.process.log
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(
                f"http://{self.host.address}:{self.metrics_port}/metrics", None, 5
            ) as page:
                lines = page.read().decode().splitlines()
        except OSError:
            return set()
        return {
            line.split("{")[0].split()[0].removeprefix("shardline_")
            for line in lines
            if line.endswith(" 1")
        }


class Rank:
    """Pushes one step after another, and starts its process again whenever that is killed."""

    def __init__(self, job, rank, host):
        self.job, self.rank, self.host = job, rank, host
        self.killed = set()
        self.acknowledged = 0
        self.start()

    def start(self):
        variables = self.job.variables("TRAINER", PADDLE_TRAINER_ID=self.rank)
        self.process = Trainer(self.job.lab, variables, self.host.command())

    def run(self):
        while True:
            try:
                return self.train(self.process)
            except (AssertionError, BrokenPipeError):
                if self.process not in self.killed:
                    raise
                self.process.kill()
                self.start()

    def train(self, process):
        step = process.reply()
        if not self.acknowledged <= step <= self.acknowledged + 1:
            raise RuntimeError(f"came back at {step} after {self.acknowledged} were acknowledged")
        self.acknowledged = step
        open_tables(process)
        while step < self.job.last_step:
            step += 1
            process.push(*gradients(self.rank, step), joint=self.job.sync)
            self.acknowledged = step
            if self.rank == 0 and self.job.save_wanted.is_set():
                self.job.save_wanted.clear()
                self.job.saving.set()
                self.job.save(process)
            time.sleep(0.03)


class Job:
    def __init__(self, lab, program, sync):
        self.lab, self.program, self.sync = lab, program, sync
        self.store = lab.folder / "store"
        self.store.mkdir()
        self.last_step, self.saves, self.starts = np.inf, 0, itertools.count()
        self.save_wanted, self.saving = threading.Event(), threading.Event()
        network = Network()
        self.hosts = [network.add_host() for _ in range(SERVER_HOSTS)]
        self.ports = itertools.count(6000)
        places = [(host, next(self.ports)) for host in self.hosts[:SERVERS]]
        self.endpoints = [f"{host.address}:{port}" for host, port in places]
        self.pservers = [Pserver(self, index, *place) for index, place in enumerate(places)]
        self.ranks = [Rank(self, rank, network.add_host()) for rank in range(TRAINERS)]
        self.runs = []

    def variables(self, role, **own):
        return own | {
            "TRAINING_ROLE": role,
            "PADDLE_TRAINERS_NUM": TRAINERS,
            "PADDLE_PSERVERS_IP_PORT_LIST": ",".join(self.endpoints),
            "SHARDLINE_RESTARTS": max(0, next(self.starts) + 1 - SERVERS - TRAINERS),
            "SHARDLINE_HEARTBEAT_TIMEOUT": HEARTBEAT_TIMEOUT,
            "SHARDLINE_RESTART_TIMEOUT": DEADLINE / 2,
            "SHARDLINE_SHARED_MEMORY": 0,
        }

    def save(self, trainer):
        newest = trainer.save(self.store, increments=2)
        self.saves += 1
        if '"parent": ""' in (newest / "manifest.json").read_text():
            for old in set(self.store.glob("step-*")) - {newest}:
                shutil.rmtree(old)

    def wait_until(self, condition, what):
        def checked():
            for run in self.runs:
                assert not run.done(), run.result()
            return condition()

        wait_until(checked, what)

    def settle(self):
        """Waits until the job could outlive another loss, and has moved on."""
        before = [rank.acknowledged for rank in self.ranks]
        self.wait_until(
            lambda: (
                all(rank.acknowledged > step for rank, step in zip(self.ranks, before, strict=True))
                and all({"backed_up", "keeps_copy"} <= each.gauges() for each in self.pservers)
            ),
            "every trainer has taken a step and every share has two copies",
        )


@contextmanager
def stopped(process):
    process.signal(signal.SIGSTOP)
    yield
    process.signal(signal.SIGCONT)


@contextmanager
def cut(*links):
    for source, target in links:
        source.cut(target)
    yield
    for source, target in links:
        source.mend(target)


class Faults:
    """Each public method is a fault. None destroys both copies of a share."""

    def __init__(self, job, choices):
        self.job, self.choices = job, choices

    def _pause(self):
        """Sometimes for longer than the heartbeat timeout."""
        time.sleep(self.choices.choice([0.02, 0.1, 0.3, 0.3, 1.3 * HEARTBEAT_TIMEOUT]))

    def _victim(self):
        index = self.choices.randrange(SERVERS)
        return index, self.job.pservers[index]

    def _neighbour(self, index):
        return self.job.pservers[(index + self.choices.choice([-1, 1])) % SERVERS]

    def _move(self, index):
        taken = [pserver.host for pserver in self.job.pservers]
        host = self.choices.choice([host for host in self.job.hosts if host not in taken])
        self.job.pservers[index] = Pserver(self.job, index, host, next(self.job.ports))

    def _replace(self, index):
        old = self.job.pservers[index]
        old.destroy()
        if self.choices.random() < 0.3:
            self.job.pservers[index] = Pserver(self.job, index, old.host, old.port)
        else:
            self._move(index)

    def _expect_fenced(self, old):
        assert old.process.wait() == 1, old.process.log
        assert "another process has taken the place" in old.process.log, old.process.log
        old.destroy()

    def _begin_copy(self):
        index, _ = self._victim()
        holder = self.job.pservers[(index + 1) % SERVERS].process
        before = holder.log.count("handing its share")
        self._replace(index)
        deadline = time.monotonic() + DEADLINE
        while holder.log.count("handing its share") == before:
            assert time.monotonic() < deadline, "the copy did not begin"
            time.sleep(0.001)
        time.sleep(self.choices.uniform(0, 0.02))
        return index

    def kill(self):
        self._replace(self._victim()[0])

    def kill_trainer(self):
        rank = self.choices.choice(self.job.ranks)
        rank.killed.add(rank.process)
        rank.process.signal(signal.SIGKILL)

    def stop(self):
        with stopped(self.choices.choice([*self.job.pservers, *self.job.ranks]).process):
            self._pause()

    def stop_and_replace(self):
        index, old = self._victim()
        with stopped(old.process):
            self._move(index)
            self.job.settle()
        self._expect_fenced(old)

    def cut_both_ways(self):
        index, one = self._victim()
        other = self.choices.choice([self._neighbour(index), self.choices.choice(self.job.ranks)])
        with cut((one.host, other.host), (other.host, one.host)):
            self._pause()

    def cut_one_way(self):
        index, one = self._victim()
        other = self.choices.choice([self._neighbour(index), self.choices.choice(self.job.ranks)])
        with cut(self.choices.sample([one.host, other.host], 2)):
            self._pause()

    def cut_off_and_replace(self):
        """The trainers still reach the old process, and it must tell them nothing."""
        index, old = self._victim()
        others = [pserver.host for pserver in self.job.pservers if pserver is not old]
        with cut(*(self.choices.sample([old.host, other], 2) for other in others)):
            time.sleep(self.choices.uniform(0.1, 0.3))
            self._move(index)
            self.job.settle()
        self._expect_fenced(old)

    def kill_during_copy(self):
        self._replace(self._begin_copy())

    def stop_during_copy(self):
        with stopped(self._neighbour(self._begin_copy()).process):
            self._pause()

    def cut_during_copy(self):
        index = self._begin_copy()
        ends = [self.job.pservers[index].host, self._neighbour(index).host]
        with cut(self.choices.sample(ends, 2)):
            self._pause()

    def _begin_save(self):
        self.job.saving.clear()
        self.job.save_wanted.set()
        assert self.job.saving.wait(DEADLINE), "the save did not begin"
        time.sleep(self.choices.uniform(0, 0.03))

    def kill_during_save(self):
        self._begin_save()
        self.kill()

    def replace_stopped_during_save(self):
        self._begin_save()
        self.stop_and_replace()


def check_counts(trainer, steps):
    assert (trainer.pull("shared", SHARED) == steps + [0] * (DIM - TRAINERS)).all(), "wrong counts"
    assert (trainer.pull("ballast", BALLAST) == 1).all(), "wrong counts"
    for rank, last in enumerate(steps):
        assert (trainer.pull("marks", marks(rank, range(1, last + 1))) == 1).all(), "wrong counts"
        assert not trainer.pull("marks", marks(rank, [last + 1])).any(), "wrong counts"


def undisturbed_rows(lab, steps):
    job = lab.job(SERVERS, TRAINERS).start()
    for trainer in job.trainers:
        open_tables(trainer)
    for step in range(1, steps + 1):
        for rank, trainer in enumerate(job.trainers):
            trainer.start_push(*gradients(rank, step), joint=True)
        for trainer in job.trainers:
            trainer.reply()
    return job.trainers[0].pull("adam", BALLAST)


def disturb(lab, program, sync, seed, count):
    job = Job(lab, program, sync)
    choices = random.Random(seed)
    kinds = [name for name in vars(Faults) if not name.startswith("_")]
    if sync:
        # Within a joint step, that sends the job back to its checkpoint.
        kinds.remove("kill_trainer")
    plan = (kinds * count)[:count]
    choices.shuffle(plan)
    faults = Faults(job, choices)
    pool = ThreadPoolExecutor(TRAINERS)
    job.runs = [pool.submit(rank.run) for rank in job.ranks]
    for number, fault in enumerate(plan):
        job.settle()
        print(number, fault, "before process", len(lab.processes), file=sys.stderr)
        getattr(faults, fault)()
    job.settle()
    job.last_step = max(rank.acknowledged for rank in job.ranks) + 10
    for run in job.runs:
        run.result(DEADLINE)

    trainer = job.ranks[0].process
    check_counts(trainer, [rank.acknowledged for rank in job.ranks])
    rows = trainer.pull("adam", BALLAST)
    for rank in job.ranks:
        rank.process.close()
    for pserver in job.pservers:
        assert pserver.process.wait() == 0, pserver.process.log
    if sync:
        assert rows.tobytes() == undisturbed_rows(lab, job.last_step).tobytes(), "other bits"
    return {"faults": Counter(plan), "steps": job.last_step, "saves": job.saves}


if __name__ == "__main__":
    Path("job").mkdir()
    with Lab(Path("job").resolve()) as own_lab:
        path, mode, *numbers = sys.argv[1:]
        print(json.dumps(disturb(own_lab, path, mode == "sync", *map(int, numbers))))
