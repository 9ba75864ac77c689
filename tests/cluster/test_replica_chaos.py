"""Runs replica_chaos.py, with the real pserver and with one that is broken on purpose."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.cluster.harness import DEADLINE, PROGRAMS, ROOT, Process
from tests.cluster.network import ISOLATED

SECONDS_PER_FAULT = 5


@pytest.fixture
def chaos(lab):
    variables = {
        "PATH": f"{os.environ['PATH']}:/usr/sbin",
        "PYTHONPATH": ROOT,
        "SHARDLINE_TEST_PROGRAMS": PROGRAMS,
    }
    trial = subprocess.run(
        [*ISOLATED, "true"],
        env=lab.environment(variables),
        capture_output=True,
        text=True,
        timeout=DEADLINE,
    )
    if trial.returncode != 0:
        pytest.skip(f"needs `ip` and user namespaces: {trial.stderr}")

    def run(program, mode, seed, faults):
        script = [sys.executable, "-m", "tests.cluster.replica_chaos"]
        process = Process(
            lab, [*ISOLATED, *script, PROGRAMS / program, mode, seed, faults], variables
        )
        process.wait(2 * DEADLINE + faults * SECONDS_PER_FAULT)
        return process

    return run


@pytest.mark.parametrize("mode", ["async", "sync"])
@pytest.mark.parametrize(
    ("seed", "faults"), [(0, 12), pytest.param(1, 1000, marks=pytest.mark.slow)]
)
def test_counts_and_bits_are_exact_and_nothing_hangs(chaos, mode, seed, faults, record_property):
    result = chaos("shardline-pserver", mode, seed, faults).result()
    record_property("chaos", result)
    print(json.dumps(result))
    assert sum(result["faults"].values()) == faults


def test_a_pserver_that_answers_before_its_copy_is_made_is_caught(chaos):
    run = chaos("hasty_pserver", "async", 0, 12)
    assert run.wait() == 1
    assert re.search("DATA_LOSS|wrong counts|does not follow its push|came back at", run.log), (
        run.log
    )
