"""`tools/compare scale`: a model of large jobs, and how well it predicts small ones.

    scale.py PROGRAMS

A step is a pull and a push of rows of 64 floats over TCP: two calls to each pserver. On either side
its CPU time is taken to be so much a call and so much a row. Both rise in proportion to the
pservers and the trainers that share the machine, as each then finds less in the caches. Heartbeats
cost so much a second for each pair of a trainer and a pserver. The costs are fitted to three jobs,
and then have to predict the others.

A virtual machine's speed drifts by a third within minutes. So each job takes turns with one that
never changes, and its times are scaled to the speed that this yardstick had at the start.
"""

import json
import os
import signal
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from processes import Process, pserver_job
from sizes import sized

CORES = len(os.sched_getaffinity(0))
SECONDS, ROUNDS = sized((0.8, 4), (0.1, 1))
FITTED_JOBS, FITTED_IDS = [(2, 8), (8, 16), (8, sized(128, 24))], [64, 2048, 16_384]
CHECKED_JOBS = sized([(1, 64), (4, 16), (8, 8), (8, 64), (8, 256)], [(1, 4)])
CHECKED_IDS = [1024, 16_384]
# An id and a row one way, and an id and a gradient the other.
BYTES_PER_ROW = 8 + 8 + 256

# The job that is modelled.
SERVERS, TRAINERS, CORES_PER_SERVER, LINK_BITS = 100, 1000, 16, 25e9
MODELLED_IDS = [1024, 16_384, 262_144]


def cpu_seconds(processes: list[Process]) -> float:
    # The clock of a whole process, as clock_getcpuclockid(3) numbers it.
    return sum(time.clock_gettime(~each.popen.pid << 3 | 2) for each in processes)


@dataclass
class Run:
    steps_per_second: float
    # Of a step, on the pservers and on its trainer.
    cpu_seconds: NDArray[np.float64]


class Job:
    def __init__(self, stack: ExitStack, programs: Path, servers: int, trainers: int) -> None:
        roles = [role | {"SHARDLINE_SHARED_MEMORY": "0"} for role in pserver_job(servers, trainers)]
        self.servers = [
            Process(stack, [programs / "shardline-pserver"], v) for v in roles[:servers]
        ]
        self.trainers = [Process(stack, [programs / "load"], v) for v in roles[servers:]]

    def steps(self, ids: int, seconds: float) -> float:
        for trainer in self.trainers:
            trainer.tell(f"{ids} {seconds}")
        return sum(trainer.answer()[0] for trainer in self.trainers)

    def clocks(self) -> NDArray[np.float64]:
        return np.array([time.monotonic(), cpu_seconds(self.servers), cpu_seconds(self.trainers)])

    def idle_cores(self) -> NDArray[np.float64]:
        """What the pservers and the trainers spend on heartbeats."""
        time.sleep(SECONDS)
        before = self.clocks()
        time.sleep(ROUNDS * SECONDS)
        spent = self.clocks() - before
        return np.asarray(spent[1:] / spent[0])

    def time_step(self, ids: int, seconds: float) -> NDArray[np.float64]:
        before = self.clocks()
        steps = self.steps(ids, seconds)
        return np.asarray((self.clocks() - before) / steps)

    def send(self, number: int) -> None:
        for process in self.servers + self.trainers:
            process.popen.send_signal(number)


class Bench:
    def __init__(self, stack: ExitStack, programs: Path) -> None:
        self.programs = programs
        self.yardstick = Job(stack, programs, 2, 8)
        self.usual = np.median([self.yardstick_seconds() for _ in range(ROUNDS + 1)])

    def yardstick_seconds(self) -> float:
        return float(self.yardstick.time_step(1024, SECONDS / 2)[0])

    def run(self, job: Job, ids: int) -> Run:
        # Long enough for each trainer to take a step, and at first for the heaps to grow.
        seconds = SECONDS * max(1, len(job.trainers) * ids / 5e5)
        job.steps(ids, 2 * seconds)
        rounds = []
        for _ in range(ROUNDS):
            spent = job.time_step(ids, seconds)
            job.send(signal.SIGSTOP)
            rounds.append(spent * self.usual / self.yardstick_seconds())
            job.send(signal.SIGCONT)
        spent = np.median(rounds, 0)
        return Run(1 / spent[0], spent[1:])


@dataclass
class Costs:
    """In seconds of CPU. The last axis is [pserver, trainer]."""

    # [a call, a row], in each of the fitted jobs.
    by_job: NDArray[np.float64]
    # Of a pair, each second.
    heartbeats: NDArray[np.float64]

    def steps_per_second(self, servers: int, trainers: int, ids: int) -> float:
        shares = np.linalg.solve(
            np.array([[1, *job] for job in FITTED_JOBS]).T, [1, servers, trainers]
        )
        costs = np.tensordot(shares, self.by_job, 1)
        free_cores = CORES - servers * trainers * self.heartbeats.sum()
        return float(free_cores / (np.array([2 * servers, ids]) @ costs).sum())


def fit(bench: Bench) -> Costs:
    """Each run counts by its relative error."""
    fitted = []
    for servers, trainers in FITTED_JOBS:
        with ExitStack() as stack:
            job = Job(stack, bench.programs, servers, trainers)
            runs = [bench.run(job, ids) for ids in FITTED_IDS]
            idle = job.idle_cores()
        spent = np.array([run.cpu_seconds - idle / run.steps_per_second for run in runs])
        work = np.array([[2 * servers, ids] for ids in FITTED_IDS])
        scale = spent.sum(1, keepdims=True)
        fitted.append(np.asarray(np.linalg.lstsq(work / scale, spent / scale)[0], np.float64))
    return Costs(np.array(fitted), idle / (servers * trainers))


def check(bench: Bench, costs: Costs, servers: int, trainers: int) -> dict[str, Any]:
    result: dict[str, Any] = {"pservers": servers, "trainers": trainers}
    with ExitStack() as stack:
        job = Job(stack, bench.programs, servers, trainers)
        for ids in CHECKED_IDS:
            measured = bench.run(job, ids).steps_per_second
            predicted = costs.steps_per_second(servers, trainers, ids)
            result[f"steps_per_second_of_{ids}"] = {
                "measured": round(measured),
                "model": round(predicted),
                "error": round(predicted / measured - 1, 2),
            }
        result["pserver_threads"] = max(server.status("Threads") for server in job.servers)
    return result


def model(costs: Costs, ids: int) -> dict[str, Any]:
    """The steps a second that each limit allows every trainer.

    A pserver has many callers, as in the last fitted job. A trainer has room, as in the first.
    """
    work = np.array([2 * SERVERS, ids])
    of_calls, of_rows = work * costs.by_job[-1, :, 0]
    free_cores = SERVERS * (CORES_PER_SERVER - TRAINERS * costs.heartbeats[0])
    return {
        "ids": ids,
        "pserver_cpu_allows": round(free_cores / (of_calls + of_rows) / TRAINERS, 1),
        "pserver_link_allows": round(SERVERS * LINK_BITS / (8 * BYTES_PER_ROW * ids) / TRAINERS, 1),
        "share_of_calls": round(of_calls / (of_calls + of_rows), 2),
        "trainer_cpu_ms": round(1000 * float(work @ costs.by_job[0, :, 1]), 1),
    }


def main() -> None:
    print("running jobs of up to 8 pservers and 256 trainers (five minutes)", file=sys.stderr)
    with ExitStack() as stack:
        bench = Bench(stack, Path(sys.argv[1]))
        costs = fit(bench)
        checks = [check(bench, costs, *job) for job in CHECKED_JOBS]
    result = {
        "name": "scale",
        "cores": CORES,
        "costs_us": {name: (1e6 * each).round(2).tolist() for name, each in vars(costs).items()},
        "checks": checks,
        "model": [model(costs, ids) for ids in MODELLED_IDS],
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
