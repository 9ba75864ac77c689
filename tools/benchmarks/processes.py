"""The processes of a benchmark. They stay on this machine, and end with the `ExitStack` given."""

import os
import select
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeAlias

TIMEOUT_SECONDS = 600

Command: TypeAlias = Sequence[str | Path]


def scratch_folder(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory()))


def script(name: str, python: str = sys.executable) -> list[str | Path]:
    return [python, Path(__file__).with_name(f"{name}.py")]


def free_ports(count: int) -> list[str]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [str(s.getsockname()[1]) for s in sockets]


def pserver_job(servers: int, trainers: int) -> list[dict[str, str]]:
    """The variables of each pserver, and then of each trainer."""
    ports = free_ports(servers)
    job = {
        "PADDLE_PSERVERS_IP_PORT_LIST": ",".join(f"127.0.0.1:{port}" for port in ports),
        "PADDLE_TRAINERS_NUM": str(trainers),
        "POD_IP": "127.0.0.1",
    }
    return [job | {"TRAINING_ROLE": "PSERVER", "PADDLE_PORT": port} for port in ports] + [
        job | {"TRAINING_ROLE": "TRAINER", "PADDLE_TRAINER_ID": str(r)} for r in range(trainers)
    ]


class Process:
    """A child that answers each line of its input with a line that begins with "=".

    Some peers write other things to their output too.
    """

    def __init__(
        self, stack: ExitStack, command: Command, variables: Mapping[str, str] = {}
    ) -> None:
        self.command = command
        self.folder = scratch_folder(stack)
        inherited = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        with (self.folder / "log").open("w") as log:
            self.popen = subprocess.Popen(
                command,
                bufsize=0,
                cwd=self.folder,
                env=inherited | dict(variables),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        stack.enter_context(self.popen)
        stack.callback(self.popen.kill)

    def status(self, field: str) -> int:
        """A number of /proc/PID/status."""
        lines = Path(f"/proc/{self.popen.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field))

    def tell(self, request: str) -> None:
        assert self.popen.stdin
        self.popen.stdin.write(f"{request}\n".encode())

    def answer(self) -> list[float]:
        assert self.popen.stdout
        while select.select([self.popen.stdout], [], [], TIMEOUT_SECONDS)[0]:
            line = self.popen.stdout.readline()
            if line.startswith(b"="):
                return [float(word) for word in line[1:].split()]
            if not line:
                break
        sys.exit(f"{self.command} did not answer:\n{(self.folder / 'log').read_text()[-2000:]}")

    def ask(self, request: str) -> list[float]:
        self.tell(request)
        return self.answer()


def reply(*numbers: float) -> None:
    print("\n=", *numbers, flush=True)
