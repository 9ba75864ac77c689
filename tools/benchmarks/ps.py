"""`tools/compare ps`: a pull and then a lazy-Adam push, on Shardline's and TensorFlow's pserver.

    ps.py PROGRAM_FOLDER [PEER_PYTHON]

With no peer it is `tools/compare python`: our Python client against our C++ one.

Each side is a pserver and a worker, in separate processes, over TCP on loopback. Both workers read
the same generated arrays, fill their table with one push to every row, print "ready", and then
answer each line of their input with one line:

    FIRST END   take those steps, and print the seconds of each pull and each push
    dump        write the rows of every batch of ids to a file, and print "done"
"""

import json
import os
import select
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

ROWS, DIM, BATCH = 1_000_000, 64, 16_384
# Enough different batches that neither side finds its rows in a cache.
BATCHES = 64
ROUNDS, STEPS_PER_ROUND = 10, 20
TOLERANCE = 1e-4
TIMEOUT_SECONDS = 300


def write_inputs(folder: Path) -> None:
    random = np.random.default_rng(0)
    ids = [random.choice(ROWS, BATCH, replace=False) for _ in range(BATCHES)]
    np.save(folder / "ids.npy", np.stack(ids))
    np.save(folder / "gradients.npy", random.standard_normal((3, BATCH, DIM), np.float32))
    np.save(folder / "first_gradient.npy", random.standard_normal((ROWS, DIM), np.float32))


def free_ports(count: int) -> list[str]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [str(s.getsockname()[1]) for s in sockets]


class Side:
    """A pserver and its worker."""

    def __init__(
        self, stack: ExitStack, log: Path, commands: list[list[str]], variables: dict[str, str]
    ) -> None:
        self.log = log
        self.seconds: list[float] = []
        errors = stack.enter_context(log.open("w"))
        inherited = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        for command in commands:
            self.worker = subprocess.Popen(
                command,
                env={**inherited, **variables},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
            stack.enter_context(self.worker)
            stack.callback(self.worker.kill)
        self.answer()

    def answer(self) -> str:
        assert self.worker.stdout
        ready, _, _ = select.select([self.worker.stdout], [], [], TIMEOUT_SECONDS)
        line: str = self.worker.stdout.readline() if ready else ""
        if not line:
            sys.exit(f"{self.log.stem} did not answer:\n{self.log.read_text()[-2000:]}")
        return line

    def ask(self, request: str) -> str:
        print(request, file=self.worker.stdin, flush=True)
        return self.answer()

    def medians(self) -> dict[str, float]:
        """In milliseconds, without the first round, which warms up."""
        pull, push = 1000 * np.reshape(self.seconds, (-1, 2))[STEPS_PER_ROUND:].T
        times = {"pull_ms": pull, "push_ms": push, "total_ms": pull + push}
        return {name: round(float(np.median(values)), 3) for name, values in times.items()}


def start_sides(stack: ExitStack, programs: Path, peer_python: str | None) -> tuple[Side, Side]:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    write_inputs(folder)
    port, *peer_ports = free_ports(3)

    def on_shardline(name: str, worker: list[str], port: str) -> Side:
        pserver = [f"{programs}/shardline-pserver", "--folder", str(folder / name)]
        job = {"PADDLE_PSERVERS": "127.0.0.1", "PADDLE_PORT": port, "PADDLE_TRAINERS_NUM": "1"}
        return Side(stack, folder / f"{name}.log", [pserver, [*worker, str(folder)]], job)

    cpp = on_shardline("shardline", [f"{programs}/ps_shardline"], port)
    if peer_python is None:
        script = [sys.executable, str(Path(__file__).with_name("ps_python.py"))]
        return on_shardline("python", script, peer_ports[0]), cpp
    script = [peer_python, str(Path(__file__).with_name("ps_tensorflow.py"))]
    commands = [[*script, "server", *peer_ports], [*script, "worker", *peer_ports, str(folder)]]
    return cpp, Side(stack, folder / "tensorflow.log", commands, {})


def compare(ours: Side, peer: Side) -> dict[str, object]:
    for first in range(0, (ROUNDS + 1) * STEPS_PER_ROUND, STEPS_PER_ROUND):
        for side in (ours, peer):
            side.seconds += map(float, side.ask(f"{first} {first + STEPS_PER_ROUND}").split())

    for side in (ours, peer):
        side.ask("dump")
    mine, theirs = (np.fromfile(side.log.with_suffix(".f32"), np.float32) for side in (ours, peer))
    error = float(np.abs(mine - theirs).max() / np.abs(theirs).max())
    if not error <= TOLERANCE:
        sys.exit(f"the two sides disagree: their rows differ by {error:.3g}")
    return {
        "ours": ours.medians(),
        "peer": peer.medians(),
        "error": error,
        "ratio": round(peer.medians()["total_ms"] / ours.medians()["total_ms"], 2),
    }


def main() -> None:
    peer_python = sys.argv[2] if len(sys.argv) > 2 else None
    print(
        f"pull and push of {BATCH:,} of {ROWS:,} generated rows of {DIM} floats, "
        f"{'against TensorFlow' if peer_python else 'from Python and C++'} (under a minute)",
        file=sys.stderr,
    )
    with ExitStack() as stack:
        result = compare(*start_sides(stack, Path(sys.argv[1]), peer_python))
        print(json.dumps({"name": "ps" if peer_python else "python"} | result))


if __name__ == "__main__":
    main()
