"""Launching jobs on a site, and finding their processes wherever they run."""

import os
from contextlib import suppress
from pathlib import Path

from tests.cluster.harness import is_running, wait_until

TRAIN = ["shardline", "train", "graphsage", "--data", "demo"]
# Long enough to be disturbed, with a result that is the same bit for bit wherever it runs.
STEADY = [*TRAIN, "--mode=sync", "--steps=400", "--log_per_step=10", "--json"]
# Three processes, one in a session of its own, that outlast any wait and end only when killed.
STUBBORN = ["sh", "-c", "trap '' TERM HUP; sleep 300 & setsid sleep 300 & exec sleep 300"]
TEXTS = [
    *("a b", "", " ", "it's", '"quoted"', "$(touch injected)", "`touch injected`", "$HOME"),
    *("a; touch injected", "two\nlines\n", "dos\r\nline", "back\\slash\\", "*", "!!", "-n", "--"),
    *("$$", "$(PADDLE_TRAINER_ID)", "%j", "#SBATCH --wrap=x", "\nEND\n", "@command@", "a=b", "~"),
    *("yes", "010", "1e3", "null", "- {a: [b]}", "\n---\n", "é→😀\u2028\x85\x7f\x1b\t"),
]

LOCAL_WEIGHTS = {}


class Launcher:
    def __init__(self, lab, site):
        self.lab, self.site = lab, site
        self.mark = f"TEST_MARK={os.getpid()}.{lab.folder.name}"

    def __call__(self, *arguments, **variables):
        """Any `launch` command."""
        return self.lab.shardline("launch", *arguments, **self.site.variables | variables)

    def start(self, servers, trainers, *command, flags=(), **variables):
        own = ["--name=test", f"--env={self.mark}", "--server_cpus=1", "--trainer_cpus=1"]
        counts = ["--servers", servers, "--trainers", trainers]
        return self(*self.site.flags, *own, *counts, *flags, "--", *command, **variables)

    def status(self, job="test"):
        return self("status", job, "--json").result()

    def processes(self):
        """The variables of each process that the job has running, by its id."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                entries = (folder / "environ").read_text(errors="replace").split("\0")
                if self.mark in entries and is_running(folder.name):
                    found[int(folder.name)] = dict(e.split("=", 1) for e in entries if "=" in e)
        return found

    def pid_of(self, role):
        return next(p for p, v in self.processes().items() if v.get("TRAINING_ROLE") == role)


def local_weights(lab, servers, *command):
    """What a local job of two trainers ends with. Each is run once."""
    if (servers, *command) not in LOCAL_WEIGHTS:
        job = lab.launch(servers, 2, *command, "--output=local", OMP_NUM_THREADS=1)
        LOCAL_WEIGHTS[servers, *command] = job.result()["weights_sha256"]
    return LOCAL_WEIGHTS[servers, *command]


def shown(job):
    """Kubernetes does not keep a process's two streams apart."""
    return job.log + job.output


def await_shown(job, text):
    def has_come():
        ended = job.popen.poll() is not None
        assert text in shown(job) or not ended, shown(job)
        return text in shown(job)

    wait_until(has_come, f"the job shows {text!r}")
