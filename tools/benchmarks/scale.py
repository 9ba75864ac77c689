"""`tools/compare scale`: a model of large jobs, and how well it predicts small ones.

    scale.py PROGRAMS

A step is a pull and a push of rows of 64 floats: two calls to each pserver. On either side its CPU
time is taken to be so much a call and so much a row. Those four costs are fitted to a job of one
pserver, and then have to predict the others, whose processes all share this machine's cores.
"""

import json
import os
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from processes import Process, pserver_job

CORES = len(os.sched_getaffinity(0))
SECONDS = 3
FITTED_TRAINERS, FITTED_IDS = 8, [16, 256, 2048, 16_384]
CHECKED_JOBS = [(1, 64), (2, 8), (4, 16), (8, 8), (8, 64)]
CHECKED_IDS = [1024, 16_384]
# An id and a row one way, and an id and a gradient the other.
BYTES_PER_ROW = 8 + 8 + 256

# The job that is modelled.
SERVERS, TRAINERS, CORES_PER_SERVER, LINK_BITS = 100, 1000, 16, 25e9
MODELLED_IDS = [1024, 16_384, 262_144]


def cpu_seconds(processes: list[Process]) -> float:
    # The clock of a whole process, as clock_getcpuclockid(3) numbers it.
    return sum(time.clock_gettime(~each.popen.pid << 3 | 2) for each in processes)


def status(process: Process, field: str) -> int:
    lines = Path(f"/proc/{process.popen.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


@dataclass
class Run:
    steps_per_second: float
    # Of a step, on the pservers and on its trainer.
    cpu_seconds: NDArray[np.float64]


class Job:
    def __init__(self, stack: ExitStack, programs: Path, servers: int, trainers: int) -> None:
        roles = pserver_job(servers, trainers)
        self.servers = [
            Process(stack, [programs / "shardline-pserver"], v) for v in roles[:servers]
        ]
        self.trainers = [Process(stack, [programs / "load"], v) for v in roles[servers:]]

    def steps(self, ids: int, seconds: float) -> float:
        for trainer in self.trainers:
            trainer.tell(f"{ids} {seconds}")
        return sum(trainer.answer()[0] for trainer in self.trainers)

    def run(self, ids: int) -> Run:
        def clocks() -> NDArray[np.float64]:
            return np.array(
                [time.monotonic(), cpu_seconds(self.servers), cpu_seconds(self.trainers)]
            )

        self.steps(ids, SECONDS / 3)
        before = clocks()
        steps = self.steps(ids, SECONDS)
        spent = (clocks() - before) / steps
        return Run(1 / spent[0], spent[1:])


def fit(programs: Path) -> NDArray[np.float64]:
    """[a call, a row] by [pserver, trainer], in seconds. Each run counts by its relative error."""
    with ExitStack() as stack:
        job = Job(stack, programs, 1, FITTED_TRAINERS)
        spent = np.array([job.run(ids).cpu_seconds for ids in FITTED_IDS])
    work = np.array([[2, ids] for ids in FITTED_IDS])
    scale = spent.sum(1, keepdims=True)
    return np.asarray(np.linalg.lstsq(work / scale, spent / scale)[0], np.float64)


def check(
    programs: Path, costs: NDArray[np.float64], servers: int, trainers: int
) -> dict[str, Any]:
    result: dict[str, Any] = {"pservers": servers, "trainers": trainers}
    with ExitStack() as stack:
        job = Job(stack, programs, servers, trainers)
        for ids in CHECKED_IDS:
            measured = job.run(ids).steps_per_second
            predicted = CORES / (np.array([2 * servers, ids]) @ costs).sum()
            result[f"steps_per_second_of_{ids}"] = {
                "measured": round(measured),
                "model": round(predicted),
            }
        result["pserver_threads"] = status(job.servers[0], "Threads")
        result["trainer_threads"] = status(job.trainers[0], "Threads")
    return result


def model(costs: NDArray[np.float64], ids: int) -> dict[str, Any]:
    """The steps a second that each limit allows every trainer."""
    of_calls, of_rows = np.array([[2 * SERVERS], [ids]]) * costs
    server, trainer = of_calls + of_rows
    return {
        "ids": ids,
        "pserver_cpu_allows": round(SERVERS * CORES_PER_SERVER / server / TRAINERS, 1),
        "pserver_link_allows": round(SERVERS * LINK_BITS / (8 * BYTES_PER_ROW * ids) / TRAINERS, 1),
        "share_of_calls": round(of_calls[0] / server, 2),
        "trainer_cpu_ms": round(1000 * trainer, 1),
    }


def main() -> None:
    programs = Path(sys.argv[1])
    print("running jobs of up to 8 pservers and 64 trainers (about two minutes)", file=sys.stderr)
    costs = fit(programs)
    result = {
        "name": "scale",
        "cores": CORES,
        "call_us": dict(
            zip(["pserver", "trainer"], (1e6 * costs[0]).round().tolist(), strict=True)
        ),
        "row_ns": dict(zip(["pserver", "trainer"], (1e9 * costs[1]).round().tolist(), strict=True)),
        "checks": [check(programs, costs, *job) for job in CHECKED_JOBS],
        "model": [model(costs, ids) for ids in MODELLED_IDS],
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
