"""A pull and then a lazy-Adam push, with a pserver and a worker that talk over loopback.

    ps.py peers PROGRAMS TENSORFLOW_PYTHON PADDLE_PYTHON    against theirs, and a bare socket
    ps.py python PROGRAMS                                   our Python client against our C++ one
    ps.py replicas PROGRAMS                                 two pservers, with and without replicas
    ps.py wire PROGRAMS                                     narrow rows

Each worker reads the same generated arrays, fills its table with one push to every row, and gives
an empty answer. It then takes these requests:

    FIRST END   take those steps, and answer with the seconds of each pull and each push
    dump        write the rows of the first batch of ids to rows.f32
    empty       (ours only) make pushes with no rows, and answer with their number
"""

import json
import os
import signal
import socket
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from processes import Command, Process, free_ports, pserver_job, scratch_folder, script
from sizes import sized

ROWS, DIM, BATCH = sized(1_000_000, 50_000), 64, 16_384
# Enough different batches that no side finds its rows in a cache.
BATCHES = 64
ZIPF_EXPONENT = 1.0
ROUNDS, STEPS_PER_ROUND = sized(10, 1), 20
TOLERANCE, NARROW_TOLERANCE = 1e-4, 2e-2
LR, BETA1, BETA2, EPSILON = 0.01, 0.9, 0.999, 1e-8


class Inputs:
    def __init__(self, folder: Path, distribution: str) -> None:
        random = np.random.default_rng(0)
        if distribution == "zipf":
            shares = np.arange(1, ROWS + 1) ** -ZIPF_EXPONENT
            self.ids = random.choice(
                random.permutation(ROWS), (BATCHES, BATCH), p=shares / shares.sum()
            )
        else:
            self.ids = np.stack([random.choice(ROWS, BATCH, replace=False) for _ in range(BATCHES)])
        self.gradients = random.standard_normal((3, BATCH, DIM), np.float32)
        self.first_gradient = random.standard_normal((ROWS, DIM), np.float32)
        self.folder = folder
        for name in ("ids", "gradients", "first_gradient"):
            np.save(folder / f"{name}.npy", getattr(self, name))

    def rows_after(self, steps: int, counts_by_row: bool) -> NDArray[np.float64]:
        """The first batch's, by Adam's formula. Paddle counts the updates of each row."""
        watched, places = np.unique(self.ids[0], return_inverse=True)
        weights, mean, square = np.zeros((3, len(watched), DIM))
        # There a row's first float has had one update more, which made the others.
        counts = np.tile(np.arange(DIM) == 0, (len(watched), 1)).astype(int)
        pushes = [(watched, self.first_gradient[watched])]
        pushes += [(self.ids[s % BATCHES], self.gradients[s % 3]) for s in range(steps)]
        for number, (ids, gradients) in enumerate(pushes, 1):
            kept = np.isin(ids, watched)
            rows, of_id = np.unique(np.searchsorted(watched, ids[kept]), return_inverse=True)
            sums = np.zeros((len(rows), DIM))
            np.add.at(sums, of_id, gradients[kept])
            mean[rows] += (1 - BETA1) * (sums - mean[rows])
            square[rows] += (1 - BETA2) * (sums**2 - square[rows])
            counts[rows] += 1
            t = counts[rows] if counts_by_row else number
            rate = LR * np.sqrt(1 - BETA2**t) / (1 - BETA1**t)
            weights[rows] -= rate * mean[rows] / (np.sqrt(square[rows]) + EPSILON)
        return np.asarray(weights[places])


class Contest:
    def __init__(self, stack: ExitStack, programs: Path, distribution: str) -> None:
        self.stack = stack
        self.programs = programs
        self.inputs = Inputs(scratch_folder(stack), distribution)
        self.servers: dict[str, list[Process]] = {}
        self.workers: dict[str, Process] = {}

    def add(
        self, name: str, server: Command, worker: Command, shared: bool = False, servers: int = 1
    ) -> None:
        # All are stopped during the other sides' turns.
        settings = {
            "SHARDLINE_SHARED_MEMORY": str(int(shared)),
            "SHARDLINE_HEARTBEAT_TIMEOUT": "600",
        }
        *of_servers, of_worker = (role | settings for role in pserver_job(servers, 1))
        self.servers[name] = [Process(self.stack, server, role) for role in of_servers]
        command = [*worker, self.inputs.folder]
        self.workers[name] = Process(self.stack, command, of_worker)
        self.workers[name].answer()

    def add_ours(self, name: str, wire: str = "float32", shared: bool = False) -> None:
        native: Command = [self.programs / "ps_shardline", wire]
        worker = script("ps_python") if name == "python" else native
        self.add(name, [self.programs / "shardline-pserver"], worker, shared)

    def add_two_pservers(self, name: str, replicas: int) -> None:
        server: Command = [self.programs / "shardline-pserver", f"--replicas={replicas}"]
        self.add(name, server, [self.programs / "ps_shardline", "float32"], servers=2)

    def add_peers(self, tensorflow: str, paddle: str) -> None:
        program, ports = script("ps_tensorflow", tensorflow), free_ports(2)
        self.add("tensorflow", [*program, "server", *ports], [*program, "worker", *ports])
        self.add("bare_socket", script("ps_socket"), script("ps_socket"))
        if socket.gethostbyname(socket.gethostname()).startswith("127."):
            self.add("paddle", script("ps_paddle", paddle), script("ps_paddle", paddle))
        else:
            print("leaving out Paddle, which would listen beyond loopback", file=sys.stderr)

    def error_of(self, name: str, steps: int) -> float:
        self.workers[name].ask("dump")
        rows = np.fromfile(self.workers[name].folder / "rows.f32", np.float32).reshape(-1, DIM)
        expected = self.inputs.rows_after(steps, counts_by_row=name == "paddle")
        error = float(np.abs(rows - expected).max() / np.abs(expected).max())
        if not error <= (NARROW_TOLERANCE if "float16" in name else TOLERANCE):
            sys.exit(f"the rows of {name} differ from Adam's formula by {error:.3g}")
        return float(f"{error:.2g}")

    def give_turn(self, side: str) -> None:
        """Stops the others, as some peers' threads poll while they are idle."""
        for name, worker in self.workers.items():
            for process in [*self.servers[name], worker]:
                process.popen.send_signal(signal.SIGCONT if name == side else signal.SIGSTOP)

    def cost_of_empty_call(self) -> float:
        """The microseconds of CPU that our worker and pserver spend on one together."""

        def spent() -> float:
            pids = self.servers["ours"][0].popen.pid, self.workers["ours"].popen.pid
            fields = (
                Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids
            )
            return sum(int(own[11]) + int(own[12]) for own in fields) / os.sysconf("SC_CLK_TCK")

        self.give_turn("ours")
        before = spent()
        (calls,) = self.workers["ours"].ask("empty")
        return round(1e6 * (spent() - before) / calls)

    def run(self) -> dict[str, dict[str, float]]:
        """Medians in milliseconds, without the first round, which warms up."""
        seconds: dict[str, list[float]] = {name: [] for name in self.workers}
        steps = (ROUNDS + 1) * STEPS_PER_ROUND
        checked_after = {"paddle": STEPS_PER_ROUND, "bare_socket": None}
        results: dict[str, dict[str, float]] = {name: {} for name in self.workers}
        for end in range(STEPS_PER_ROUND, steps + 1, STEPS_PER_ROUND):
            for name, worker in self.workers.items():
                self.give_turn(name)
                seconds[name] += worker.ask(f"{end - STEPS_PER_ROUND} {end}")
                if end == checked_after.get(name, steps):
                    results[name]["error"] = self.error_of(name, end)
        for name, own in seconds.items():
            pull, push = 1000 * np.reshape(own, (-1, 2))[STEPS_PER_ROUND:].T
            times = {"pull_ms": pull, "push_ms": push, "total_ms": pull + push}
            results[name] |= {key: round(float(np.median(each)), 2) for key, each in times.items()}
        return results


def compare(kind: str, programs: Path, distribution: str, peers: list[str]) -> dict[str, Any]:
    with ExitStack() as stack:
        contest = Contest(stack, programs, distribution)
        contest.add_ours("ours", shared=kind == "python")
        if kind == "peers":
            contest.add_ours("one_host", shared=True)
            contest.add_peers(*peers)
        elif kind == "replicas":
            contest.add_two_pservers("two_pservers", 1)
            contest.add_two_pservers("two_replicas", 2)
        elif kind == "python":
            contest.add_ours("python", shared=True)
        else:
            contest.add_ours("bfloat16", "bfloat16")
            contest.add_ours("float16", "float16")
        sides = contest.run()
        if kind == "peers":
            sides["ours"]["empty_call_us"] = contest.cost_of_empty_call()
    ms = {name: side["total_ms"] for name, side in sides.items() if name != "bare_socket"}
    ours = ms.pop("ours")
    if kind == "peers":
        own = {"ratio": ours, "one_host_ratio": ms.pop("one_host")}
        return {"ids": distribution, **sides} | {
            key: round(min(ms.values()) / each, 2) for key, each in own.items()
        }
    return {**sides, "ratios": {name: round(ours / each, 2) for name, each in ms.items()}}


def main() -> None:
    kind, programs, *peers = sys.argv[1:]
    print(
        f"pull and push of {BATCH:,} of {ROWS:,} generated rows of {DIM} floats (a minute or two)",
        file=sys.stderr,
    )
    if kind == "peers":
        cases = [compare(kind, Path(programs), ids, peers) for ids in ("uniform", "zipf")]
        least = {key: min(case[key] for case in cases) for key in ("ratio", "one_host_ratio")}
        print(json.dumps({"name": "ps", "cases": cases} | least))
    elif kind == "replicas":
        cases = [
            {"ids": ids} | compare(kind, Path(programs), ids, []) for ids in ("uniform", "zipf")
        ]
        print(json.dumps({"name": kind, "cases": cases}))
    else:
        print(json.dumps({"name": kind} | compare(kind, Path(programs), "uniform", [])))


if __name__ == "__main__":
    main()
