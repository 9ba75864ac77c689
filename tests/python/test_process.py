"""The interpreter's life: signals, threads, forks and its exit."""

import signal
import sys

import pytest

from tests.cluster.harness import wait_until
from tests.python.jobs import PYTHON, start_job, start_script

OPEN = """
worker = shardline.init()
table = worker.open_table("t", 1, shardline.optim.SGD(lr=1), init_range=0)
one = np.ones((1, 1), np.float32)
"""


def start(lab, script, trainers=1, **variables):
    job, roles = start_job(lab, 1, trainers, **variables)
    return job.pservers[0], *(start_script(lab, script, role) for role in roles)


def await_output(process, text):
    wait_until(lambda: text in process.output or process.popen.poll() is not None, text)
    assert text in process.output, process.log


# The GIL lets this thread print only if the main one has released it.
ANNOUNCE = """
import threading
threading.Timer(0.3, print, ["blocked"]).start()
"""


def test_tables_need_no_pytorch_print_nothing_and_are_flushed_at_exit(lab):
    script = f"""
sys.modules["torch"] = None
{OPEN}
if worker.rank == 0:
    for _ in range(100):
        table.push([1], one, wait=False)
else:
    worker.barrier()
    print(table.pull([1]).item(), "torch" in open("/proc/self/maps").read())
"""
    pserver, first, second = start(lab, script, trainers=2)
    assert [process.wait() for process in (pserver, first, second)] == [0, 0, 0], second.log
    assert second.output == "-100.0 False\n"
    assert first.log == second.log == ""


def test_too_old_a_version_of_pytorch_is_named_where_it_matters(lab):
    script = f"""
import types
torch = sys.modules["torch"] = types.SimpleNamespace(__version__="2.1.2+cu121", Tensor=None)
{OPEN}
print(table.pull([1]).item())
shardline.nn
"""
    process = start_script(lab, script, {})
    assert process.wait() == 1
    assert process.output == "0.0\n"
    assert "needs PyTorch 2.6 or later, but this is 2.1.2+cu121" in process.log.splitlines()[-1]


def test_one_script_serves_and_trains_and_may_log(lab):
    script = """
import logging, shardline
logging.basicConfig(level="INFO")
worker = shardline.init(pserver={"durability": "log", "folder": "out"})
worker.open_table("t", 1, shardline.optim.SGD())
worker.save("out")
"""
    process = lab.launch(2, 1, sys.executable, "-c", script, **PYTHON)
    assert process.wait() == 0, process.log
    assert "INFO:shardline:trainer 0 of 1, with 2 pservers" in process.log
    assert "all trainers have finished" in (lab.folder / "logs/pserver.1.log").read_text()
    assert (lab.folder / "out/latest/manifest.json").exists()


@pytest.mark.parametrize(("servers", "rank"), [(0, 0), (0, 1), (1, 1)])
def test_ctrl_c_ends_a_wait_for_a_process_that_never_starts(lab, servers, rank):
    job, roles = start_job(lab, servers, 2)
    for pserver in job.pservers:
        pserver.kill()
    process = start_script(lab, ANNOUNCE + "shardline.init().barrier()", roles[rank])
    await_output(process, "blocked")
    process.signal(signal.SIGINT)
    assert process.wait() == -signal.SIGINT
    assert process.log.endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize("call", ["worker.barrier()", "table.push([1], one, joint=True)"])
def test_ctrl_c_ends_a_wait_for_another_trainer_and_the_job_hears_why(lab, call):
    job, roles = start_job(lab, 1, 2, SHARDLINE_HEARTBEAT_TIMEOUT=8)
    other = start_script(lab, OPEN + "while not worker.stop_requested: time.sleep(0.01)", roles[1])
    process = start_script(lab, OPEN + ANNOUNCE + call, roles[0])
    await_output(process, "blocked")
    process.signal(signal.SIGINT)
    assert process.wait() == -signal.SIGINT, process.log
    assert job.pservers[0].wait() == other.wait() == 1
    assert "shardline.JobError" in other.log
    assert "trainer 0 failed: KeyboardInterrupt" in other.log


def test_a_handler_of_the_programs_own_is_overruled_only_by_a_second_ctrl_c(lab):
    handler = "signal.signal(signal.SIGINT, lambda *_: print('handled'))\n"
    _, roles = start_job(lab, 1, 2)
    press = "threading.Timer({}, os.kill, [os.getpid(), signal.SIGINT]).start()\n".format
    script = (
        OPEN + ANNOUNCE + handler + press(0.5) + "threading.Timer(1.5, print, ['still']).start()\n"
    )
    process = start_script(lab, script + press(1.6) + "worker.barrier()", roles[0])
    assert process.wait() == 1
    assert process.output.split() == ["blocked", "still", "handled"]
    assert "it was interrupted" in process.log


def test_a_program_that_catches_ctrl_c_amid_short_calls_can_still_save(lab):
    script = f"""{OPEN}
try:
    print("looping")
    while True:
        table.push([1], one)
except KeyboardInterrupt:
    time.sleep(0.7)
    assert table.pull([1]).item() == -worker.step
    worker.save("saved")
"""
    pserver, process = start(lab, script)
    await_output(process, "looping")
    process.signal(signal.SIGINT)
    assert process.wait() == pserver.wait() == 0, process.log


def test_ctrl_c_ends_a_pserver(lab):
    job = lab.job()
    role = job.role("PSERVER", POD_IP="127.0.0.1", PADDLE_PORT=job.ports[0])
    process = start_script(lab, "shardline.init()", role)
    wait_until(lambda: "pserver 0 of 1" in process.log, "it serves")
    process.signal(signal.SIGINT)
    assert process.wait() == -signal.SIGINT


def test_a_forked_process_is_refused_and_its_exit_leaves_the_parent_at_work(lab):
    script = f"""{OPEN}
import warnings
warnings.simplefilter("ignore")
if os.fork() == 0:
    for call in (lambda: table.pull([1]), worker.barrier, shardline.init):
        try:
            call()
        except shardline.JobError as error:
            print(error)
    sys.exit(0)
assert os.wait()[1] == 0
table.push([1], one)
print(table.pull([1]).item())
"""
    pserver, process = start(lab, script)
    assert process.wait() == pserver.wait() == 0, process.log
    *refusals, value = process.output.splitlines()
    assert ["after a fork" in line for line in refusals] == [True] * 3
    assert value == "-1.0"


def test_a_trainer_hears_of_a_pservers_sigterm_and_saves(lab):
    script = OPEN + "print('open')\nwhile not worker.stop_requested: time.sleep(0.01)\n"
    pserver, process = start(lab, script + "worker.save('saved')", SHARDLINE_HEARTBEAT_TIMEOUT=8)
    await_output(process, "open")
    pserver.signal(signal.SIGTERM)
    assert process.wait() == pserver.wait() == 0, process.log
    assert (lab.folder / "saved/latest").exists()


def test_a_wrong_token_is_a_permission_error(lab):
    _, (role,) = start_job(lab, 1, 1, SHARDLINE_TOKEN="the-token-of-this-job")
    process = start_script(
        lab, "shardline.init()", role | {"SHARDLINE_TOKEN": "that-of-another-job"}
    )
    assert process.wait() == 1
    assert "PermissionError: pserver 0 at" in process.log


def test_threads_take_turns(lab):
    script = f"""{OPEN}
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(4) as pool:
    list(pool.map(lambda i: (table.push([1], one, wait=i % 2), table.pull([i])), range(400)))
print(table.pull([1]).item())
"""
    _, process = start(lab, script)
    assert process.wait() == 0, process.log
    assert process.output == "-400.0\n"


@pytest.mark.punctual
def test_a_push_that_is_lost_at_exit_fails_the_process(lab):
    job, roles = start_job(lab, 1, 1, SHARDLINE_HEARTBEAT_TIMEOUT=1)
    script = f"{OPEN}os.kill({job.pservers[0].popen.pid}, 9)\ntime.sleep(0.1)\n"
    process = start_script(lab, script + "table.push([1], one, wait=False)", roles[0])
    assert process.wait() == 1
    assert "shardline: error: pserver 0 at" in process.log


def test_a_killed_trainer_rejoins_unless_the_job_has_loaded_a_checkpoint(lab):
    script = f"""{OPEN}
if os.path.exists("saved"):
    worker.load("saved")
while worker.step < (20 if os.path.exists("saved") else 10):
    table.push([1], one)
    if worker.step % 10 == 5 and not os.path.exists(f"killed-{{worker.step}}"):
        open(f"killed-{{worker.step}}", "w").close()
        os.kill(os.getpid(), 9)
print(table.pull([1]).item(), worker.restarted)
worker.save("saved")
"""
    command = sys.executable, "-c", "import os, numpy as np, shardline" + script
    for expected in ("-10.0 True\n", "-20.0 False\n"):
        process = lab.launch(1, 1, *command, flags=["--max_restarts", 2], **PYTHON)
        assert process.wait() == 0, process.log
        assert process.output == expected
    assert "cannot rejoin" in process.log


def test_tls_works_in_an_interpreter_that_used_openssl_first(lab):
    script = "import ssl, hashlib, numpy as np, shardline" + OPEN + "table.push([1], one)"
    process = lab.launch(1, 2, sys.executable, "-c", script, flags=["--tls"], **PYTHON)
    assert process.wait() == 0, process.log
