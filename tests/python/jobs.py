"""Runs Python trainers as real processes."""

import multiprocessing
import os
import pickle
import sys
import textwrap
import traceback

from tests.cluster.harness import DEADLINE, SITE_PACKAGES, Process

# A fork of a process that has only imported these starts at once, where Python takes seconds.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["torch", "torch._dynamo", "pytest"])
PYTHON = {"PYTHONPATH": SITE_PACKAGES}


def start_job(lab, servers, trainers, **variables):
    """Starts the pservers, and returns the job and each trainer's variables."""
    job = lab.job(servers, trainers, **variables)
    job.pservers = [job.start_pserver(index) for index in range(servers)]
    if servers:
        return job, [job.role("TRAINER", PADDLE_TRAINER_ID=rank) for rank in range(trainers)]
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": lab.reserve_port()}
    return job, [variables | meeting | {"RANK": r, "WORLD_SIZE": trainers} for r in range(trainers)]


def be_trainer(environment, folder, result_path, function, arguments):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.modules["torch"].set_num_threads(1)
    try:
        outcome = True, function(*arguments)
    except BaseException:
        outcome = False, traceback.format_exc()
    result_path.write_bytes(pickle.dumps(outcome))


def run_job(lab, servers, trainers, function, *arguments):
    """Returns what `function` returns in each trainer."""
    job, roles = start_job(lab, servers, trainers)
    running = {}
    for rank, variables in enumerate(roles):
        path = lab.folder / f"result-{rank}"
        path.unlink(missing_ok=True)
        task = lab.environment(variables), lab.folder, path, function, arguments
        running[path] = CONTEXT.Process(target=be_trainer, args=task)
        running[path].start()
        lab.callback(running[path].kill)
    for process in running.values():
        process.join(DEADLINE)
    outcomes = [pickle.loads(path.read_bytes()) for path in running if path.exists()]
    assert all(ok for ok, _ in outcomes), "\n".join(text for ok, text in outcomes if not ok)
    assert [process.exitcode for process in running.values()] == [0] * trainers
    for pserver in job.pservers:
        assert pserver.wait() == 0, pserver.log
    return [result for _, result in outcomes]


def start_script(lab, script, variables):
    """A whole interpreter, for what concerns its signals and its exit."""
    prelude = "import os, signal, sys, time, numpy as np, shardline\n"
    return Process(
        lab, [sys.executable, "-uc", prelude + textwrap.dedent(script)], PYTHON | variables
    )
