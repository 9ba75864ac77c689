"""Starts real processes on loopback, talks to them with deadlines, and ends them all afterwards."""

import json
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ.get("SHARDLINE_TEST_PROGRAMS", ROOT / ".build/test-plain"))
SITE_PACKAGES = PROGRAMS / "installed/lib/python3.13/site-packages"
# Far beyond what any step needs. Reaching it means that something hangs.
DEADLINE = 120
ROLE_PREFIXES = (
    *("PADDLE_", "TRAINING_ROLE", "POD_IP", "FLAGS_", "SHARDLINE_", "TF_CONFIG", "RANK"),
    *("WORLD_SIZE", "MASTER_", "TORCHELASTIC_", "OMPI_", "PMI_", "SLURM_"),
)

WITH_MODELS = {PROGRAMS / name for name in ("shardline", "simulated_shardline", "toy_shardline")}
NEED_LIBTORCH = {"train", "eval", "predict", "voxelize"}


def program_for(command):
    """LibTorch takes a quarter of a second to load, so commands go without it as a wheel's do."""
    lean = command[0] in WITH_MODELS and NEED_LIBTORCH.isdisjoint(command[1:2])
    return PROGRAMS / "lean_shardline" if lean else command[0]


def wait_until(condition, what):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)


def is_running(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] != "Z"
    return False


def children_of(launcher):
    """The id and the variables of each process that a launcher has running, as "TRAINER 1"."""
    found = {}
    pid = launcher.popen.pid
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        entries = Path(f"/proc/{child}/environ").read_text().split("\0")
        variables = dict(entry.split("=", 1) for entry in entries if entry)
        endpoints = variables.get("PADDLE_PSERVERS_IP_PORT_LIST", "").split(",")
        role = variables.get("TRAINING_ROLE", "TRAINER")
        own = f"127.0.0.1:{variables.get('PADDLE_PORT')}"
        index = endpoints.index(own) if role == "PSERVER" else variables.get("PADDLE_TRAINER_ID")
        found[f"{role} {index}"] = int(child), variables
    return found


class Process:
    """A child whose standard error, and unless piped its output, go to files."""

    def __init__(self, lab, command, variables, piped=False):
        self.again = lambda: Process(lab, command, variables)
        self.log_path = lab.folder / f"process-{len(lab.processes)}.err"
        self.output_path = self.log_path.with_suffix(".out")
        with self.log_path.open("w") as log, self.output_path.open("w") as output:
            self.popen = subprocess.Popen(
                [str(word) for word in command],
                executable=program_for(command),
                cwd=lab.folder,
                env=lab.environment(variables),
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else output,
                stderr=log,
            )
        lab.processes.append(self)

    @property
    def log(self):
        return self.log_path.read_text()

    @property
    def output(self):
        return self.output_path.read_text()

    def wait(self, deadline=DEADLINE):
        return self.popen.wait(deadline)

    def result(self):
        """The JSON that a successful command prints last."""
        assert self.wait() == 0, self.log
        return json.loads(self.output.splitlines()[-1])

    def refusal(self):
        """The one error message of a command that was given bad input."""
        assert self.wait() == 2, self.log
        errors = [line for line in self.log.splitlines() if line.startswith("shardline: error: ")]
        assert errors == self.log.splitlines()[-1:], self.log
        return errors[0]

    def signal(self, number):
        self.popen.send_signal(number)

    def kill(self):
        """Returns once it is dead. `again()` starts another like it."""
        self.signal(signal.SIGKILL)
        self.wait()
        return self

    def memory(self, field):
        lines = Path(f"/proc/{self.popen.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


class ClientError(Exception):
    pass


class Trainer(Process):
    """The other end of scripted_trainer.cc. Its tables use SGD with a rate of 1 unless told."""

    def __init__(self, lab, variables, through=()):
        super().__init__(lab, [*through, PROGRAMS / "scripted_trainer"], variables, piped=True)
        self.again = lambda: Trainer(lab, variables, through)
        self.row_shapes = {}

    @contextmanager
    def deadline(self):
        timer = threading.Timer(DEADLINE, self.popen.kill)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def send(self, op, parts=(), **request):
        parts = [(t, np.asarray(i, np.uint64), np.asarray(f, np.float32)) for t, i, f in parts]
        sizes = [{"table": t, "ids": ids.size, "floats": floats.size} for t, ids, floats in parts]
        with self.deadline():
            self.popen.stdin.write(
                json.dumps({"op": op, "parts": sizes, **request}).encode() + b"\n"
            )
            for _, *arrays in parts:
                for array in arrays:
                    self.popen.stdin.write(np.ravel(array).view(np.uint8))
            self.popen.stdin.flush()
        return self

    def reply(self):
        with self.deadline():
            line = self.popen.stdout.readline()
            assert line, f"the trainer died or hung:\n{self.log}"
            reply = json.loads(line)
            data = self.popen.stdout.read(reply["bytes"])
        if reply["code"] != "OK":
            raise ClientError(f"{reply['code']}: {reply['message']}")
        return np.frombuffer(data, np.float32) if data else reply["result"]

    def open_table(self, name, dim, **options):
        self.row_shapes[name] = (dim,)
        self.send("open_table", name=name, dim=dim, **options).reply()

    def open_tensor(self, name, initial, **options):
        shape = self.row_shapes[name] = np.shape(initial)
        self.send("open_tensor", [(name, [], initial)], name=name, shape=shape, **options).reply()

    def pull(self, name, ids=None):
        shape = self.row_shapes[name] if ids is None else (len(ids), *self.row_shapes[name])
        part = (name, [] if ids is None else ids, [])
        return self.send("pull", [part], floats=int(np.prod(shape))).reply().reshape(shape)

    def start_push(self, *parts, times=1, wait=True, joint=False):
        """Each part is (table, ids, gradients). Call reply() for the outcome."""
        return self.send("push", parts, times=times, wait=wait, joint=joint)

    def push(self, *parts, **how):
        self.start_push(*parts, **how).reply()

    def delete(self, name, ids):
        self.send("delete", [(name, ids, [])]).reply()

    def start_all_gather(self, purpose, value=""):
        return self.send("all_gather", purpose=purpose, value=value)

    def start_save(self, folder, increments=0):
        return self.send("save", folder=str(folder), increments=increments)

    def save(self, folder, increments=0):
        return Path(self.start_save(folder, increments).reply())

    def start_restore(self, folder, weights_only=False, partial=False):
        return self.send("restore", folder=str(folder), weights_only=weights_only, partial=partial)

    def close(self):
        self.send("close").reply()
        self.popen.stdin.close()
        assert self.wait() == 0, self.log


class Job:
    """The addresses and settings of a job, in Paddle fleet's variables."""

    def __init__(self, lab, servers, trainers, **variables):
        self.lab = lab
        self.trainer_count = trainers
        self.replacements = 0
        self.ports = [lab.reserve_port() for _ in range(servers)]
        self.variables = {"PADDLE_TRAINERS_NUM": trainers, **variables}

    def role(self, role, ports=None, **variables):
        endpoints = ",".join(f"127.0.0.1:{port}" for port in ports or self.ports)
        own = {"TRAINING_ROLE": role, "PADDLE_PSERVERS_IP_PORT_LIST": endpoints}
        return self.variables | own | variables

    def start_pserver(self, index, *flags, **own):
        variables = self.role("PSERVER", POD_IP="127.0.0.1", PADDLE_PORT=self.ports[index], **own)
        return Process(self.lab, [PROGRAMS / "shardline-pserver", *flags], variables)

    def start_trainer(self, rank, through=(), **variables):
        """Its first reply() is the outcome of connecting."""
        return Trainer(self.lab, self.role("TRAINER", PADDLE_TRAINER_ID=rank, **variables), through)

    def start(self, *pserver_flags, **trainer_variables):
        self.pservers = [self.start_pserver(i, *pserver_flags) for i in range(len(self.ports))]
        self.trainers = [
            self.start_trainer(r, **trainer_variables) for r in range(self.trainer_count)
        ]
        for trainer in self.trainers:
            trainer.reply()
        return self

    def restart_pserver(self, index):
        self.pservers[index] = self.pservers[index].kill().again()
        return self.pservers[index]

    def replace_pserver(self, index, *flags):
        """Starts another at a new port. The old one is left as it is."""
        self.ports[index] = self.lab.reserve_port()
        self.replacements += 1
        self.pservers[index] = self.start_pserver(
            index, *flags, SHARDLINE_RESTARTS=self.replacements
        )
        return self.pservers[index]

    def finish(self):
        for trainer in self.trainers:
            trainer.close()
        for pserver in self.pservers:
            assert pserver.wait() == 0, pserver.log


class Lab(ExitStack):
    """A folder, and the processes and ports of one test."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.token_file = folder / ".config/shardline/token"
        self.processes = []
        # For all of them.
        self.variables = {}
        self.callback(self.end_processes)

    def environment(self, variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(ROLE_PREFIXES)}
        # Results are compared bit for bit with the CPU's, unless a test asks for a GPU.
        inherited["CUDA_VISIBLE_DEVICES"] = ""
        inherited["XDG_STATE_HOME"] = str(self.folder / ".state")
        inherited["XDG_CONFIG_HOME"] = str(self.token_file.parents[1])
        return inherited | {
            name: str(value) for name, value in (self.variables | variables).items()
        }

    def reserve_port(self):
        holder = self.enter_context(socket.socket())
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        return holder.getsockname()[1]

    def job(self, servers=1, trainers=1, **variables):
        return Job(self, servers, trainers, **variables)

    def shardline(self, *arguments, **variables):
        return Process(self, [PROGRAMS / "shardline", *arguments], variables)

    def launch(self, servers, trainers, *command, flags=(), **variables):
        counts = ["--servers", servers, "--trainers", trainers, *flags]
        return self.shardline("launch", *counts, "--log_dir", "logs", "--", *command, **variables)

    def end_processes(self):
        for process in self.processes:
            with suppress(BrokenPipeError), process.popen:
                process.signal(signal.SIGKILL)
        for process in self.processes:
            assert "Sanitizer" not in process.log, process.log
