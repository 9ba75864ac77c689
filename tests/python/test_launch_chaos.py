"""Python jobs under `launch --max_restarts` and no other flag, which are killed and stopped."""

import json
import os
import random
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from tests.cluster.harness import children_of
from tests.python.jobs import PYTHON

MODES = ["tables", "joint", "async", "stale", "geo", "sync", "hybrid", "allreduce"]
TRAINERS = 2
# Steps take 20 ms until the faults are over, so a job outlasts this many of them.
STEPS_PER_FAULT = 200


def strike(job, roles, choices):
    """Returns what it did, or None if that process was not there."""
    role, index = choices.choice(roles), choices.randrange(2)
    fault = choices.choice(["kill", "kill", "stop", "pause"])
    # A child may be between its fork and its exec, or at its end.
    with suppress(OSError, KeyError):
        pid, _ = children_of(job)[f"{role} {index}"]
        os.kill(pid, signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
        if fault == "pause":
            time.sleep(choices.uniform(0.1, 1))
            os.kill(pid, signal.SIGCONT)
        return f"{fault} {role}"
    return None


@pytest.mark.parametrize(
    ("mode", "faults"),
    [
        pytest.param("tables", 5, marks=pytest.mark.punctual),
        *(pytest.param(mode, 25, marks=pytest.mark.slow) for mode in MODES),
    ],
)
def test_the_counts_are_exact_and_nothing_hangs(lab, mode, faults, record_property):
    steps = faults * STEPS_PER_FAULT
    command = sys.executable, Path(__file__).with_name("counting_job.py"), mode, steps
    servers = 0 if mode == "allreduce" else 2
    roles = ["PSERVER", "TRAINER"] if servers else ["TRAINER"]
    # The short timeout only makes a stopped process count as lost sooner.
    variables = PYTHON | {"SHARDLINE_HEARTBEAT_TIMEOUT": 4}
    job = lab.launch(servers, TRAINERS, *command, flags=["--max_restarts=1000"], **variables)
    choices = random.Random(MODES.index(mode))
    done = Counter()
    while done.total() < faults:
        # Often too short for the job to have recovered, so that faults overlap.
        time.sleep(choices.uniform(0, 4 if mode in ("tables", "joint") else 9))
        assert job.popen.poll() is None, job.log
        done.update(filter(None, [strike(job, roles, choices)]))
    reached = (lab.folder / "saved/latest").resolve().name
    (lab.folder / "calm").touch()
    assert job.wait(300) == 0, job.log
    record_property("faults", [done, job.log.count("whole job again"), reached])

    # These modes add up the trainers' gradients, and the others take their mean.
    mark = 1 if mode in ("tables", "joint", "async", "stale") else 1 / TRAINERS
    expected = [mark * TRAINERS * steps] * 16 + [mark] * (TRAINERS * steps)
    assert json.loads(job.output.splitlines()[-1]) == expected
    assert lab.shardline("export", "saved", "--output", "out", "--format", "npy").wait() == 0
    assert np.load(lab.folder / "out/count.rows.npy").ravel().tolist() == expected
    for dense in lab.folder.glob("out/dense.npy"):
        assert set(np.load(dense)) == {expected[0]}
    assert not list(lab.folder.glob("saved/.draft-*"))
