"""A Python job fails when it should, stops when asked, and is never left waiting."""

import os
import re
import signal
import sys

import pytest

from tests.cluster.harness import children_of, wait_until
from tests.cluster.wire import Wire
from tests.python.jobs import PYTHON, start_job, start_script
from tests.python.test_process import OPEN, await_output, start

PRELUDE = "import os, signal, sys, time, numpy as np, shardline\n"
LOG = ["--durability", "log"]


def launch(lab, servers, trainers, script, *flags, **variables):
    (lab.folder / "train.py").write_text(PRELUDE + script)
    command = sys.executable, "-u", "train.py"
    return lab.launch(servers, trainers, *command, flags=flags, **PYTHON, **variables)


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("sys.exit('no data')", "it exited with code 1"),
        ("raise SystemExit(3)", "it exited with code 3"),
        ("try:\n        1 / 0\n    finally:\n        worker.close()", "ZeroDivisionError"),
    ],
)
def test_a_trainer_that_gives_up_fails_the_job(lab, ending, cause):
    script = f"{OPEN}if worker.rank == 1:\n    {ending}\nworker.barrier()\nworker.save('saved')"
    pserver, first, _ = start(lab, script, trainers=2)
    assert first.wait() == pserver.wait() == 1
    assert f"trainer 1 failed: {cause}" in first.log
    assert not (lab.folder / "saved").exists()


@pytest.mark.parametrize("code", [0, 5])
def test_a_forked_trainer_reports_how_it_ended(lab, code):
    script = f"""
import importlib, multiprocessing
def train():
    importlib.reload(sys.modules["shardline._process"]).init()
    sys.exit({code})
multiprocessing.get_context("fork").Process(target=train).start()
"""
    pserver, _ = start(lab, script)
    assert pserver.wait() == (code != 0), pserver.log


def test_a_joint_push_does_not_wait_for_a_trainer_that_has_left(lab):
    _, first, _ = start(lab, OPEN + "if worker.rank == 0: table.push([1], one, joint=True)", 2)
    assert first.wait() == 1
    assert "trainer 1 has left the job without its joint push" in first.log


UNTIL_STOPPED = """
worker = shardline.init()
import torch
model = torch.nn.Linear(1, 1)
optimizer = worker.distribute(model, shardline.optim.SGD(lr=0.1), mode="{}")
for batch in torch.utils.data.DataLoader(range(10**6), num_workers=1):
    if worker.stop_requested:
        break
    model.bias.sum().backward()
    optimizer.step()
    if worker.step == 20:
        print("training")
print(worker.step, worker.save("saved"))
"""


@pytest.mark.parametrize(("servers", "mode"), [(1, "async"), (1, "sync"), (0, "allreduce")])
def test_a_trainer_that_watches_for_a_stop_gets_to_save(lab, servers, mode):
    job = launch(lab, servers, 2, UNTIL_STOPPED.format(mode))
    await_output(job, "training")
    job.signal(signal.SIGTERM)
    assert job.wait() == 128 + signal.SIGTERM
    step, path = job.output.split()[-2:]
    assert path == f"saved/step-{step}", job.log
    assert (lab.folder / "logs/trainer.1.log").read_text().endswith(" None\n")


def test_sigterm_to_one_trainer_stops_all_and_a_scheduler_can_tell(lab):
    script = (
        OPEN
        + "worker.stop_requested\nprint('open')\n"
        + "while not worker.stop_requested: time.sleep(0.01)\nworker.save('saved')"
    )
    job, roles = start_job(lab, 1, 2, SHARDLINE_STOP_FAILS=1)
    trainers = [start_script(lab, script, role) for role in roles]
    await_output(trainers[1], "open")
    trainers[1].signal(signal.SIGTERM)
    for process in trainers + job.pservers:
        assert process.wait() == 1
        assert "stopped before the end" in process.log
    assert (lab.folder / "saved/latest").exists()


def test_sigterm_still_ends_a_trainer_that_never_asks_and_a_child_of_one_that_does(lab):
    script = f"""{OPEN}
import warnings
warnings.simplefilter("ignore")
if worker.rank == 0:
    worker.stop_requested
    if os.fork() == 0:
        signal.raise_signal(signal.SIGTERM)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]))
else:
    signal.raise_signal(signal.SIGTERM)
"""
    _, first, second = start(lab, script, trainers=2)
    assert (first.wait(), first.output, second.wait()) == (0, "-15\n", -signal.SIGTERM)


RECIPE = f"""{OPEN}
if os.path.exists("saved/latest"):
    worker.load("saved")
while worker.step < 30:
    table.push([1], -one)
    if worker.step == 10:
        worker.save("saved")
    if worker.step == 15 and worker.rank == 1 and not os.path.exists("hit"):
        open("hit", "w").close()
        signal.raise_signal(signal.SIG{{}})
worker.barrier()
print(table.pull([1]).item())
"""


@pytest.mark.punctual
@pytest.mark.parametrize("fate", ["KILL", "STOP"])
def test_a_job_that_loads_its_checkpoint_goes_back_to_it_when_a_trainer_is_lost(lab, fate):
    job = launch(lab, 1, 2, RECIPE.format(fate), "--max_restarts=1", SHARDLINE_HEARTBEAT_TIMEOUT=3)
    assert job.wait() == 0, job.log
    assert job.output == "60.0\n"
    assert ("killing trainer 1, which has been stopped" in job.log) == (fate == "STOP")


def test_by_default_a_lost_pserver_leaves_no_hole(lab):
    script = RECIPE.replace(
        "signal.raise_signal(signal.SIG{})", "while os.path.exists('wait'): time.sleep(0.01)"
    )
    (lab.folder / "wait").touch()
    job = launch(lab, 2, 2, script, "--max_restarts=1")
    wait_until((lab.folder / "hit").exists, "the job is past its checkpoint")
    os.kill(children_of(job)["PSERVER 0"][0], signal.SIGKILL)
    (lab.folder / "wait").unlink()
    assert job.wait() == 0, job.log
    assert job.output == "60.0\n"
    assert "starting the whole job again" in job.log


def test_a_pserver_with_the_log_remembers_who_waits_in_join(lab):
    script = """
worker = shardline.init()
import torch
model = torch.nn.Linear(1, 1)
optimizer = worker.distribute(model, shardline.optim.SGD(lr=1), mode="stale")
for step in range(2 if worker.rank == 0 else 20):
    model.bias.sum().backward()
    optimizer.step()
    while worker.rank == 1 and not os.path.exists("go"):
        time.sleep(0.01)
optimizer.join()
"""
    job = lab.job(2, 2)
    job.pservers = [job.start_pserver(index, *LOG) for index in range(2)]
    trainers = [start_script(lab, script, job.role("TRAINER", PADDLE_TRAINER_ID=r)) for r in (0, 1)]
    wire = Wire(lab, job.ports[0])
    wait_until(lambda: "a join" in str(wire.call("Report").waits), "trainer 0 waits in join")
    job.restart_pserver(1)
    (lab.folder / "go").touch()
    assert [trainer.wait() for trainer in trainers] == [0, 0]


@pytest.mark.parametrize("flags", [[], LOG, [*LOG, "--any_command"]])
def test_another_program_does_not_inherit_a_journal_unasked(lab, flags):
    job = lab.job(SHARDLINE_JOB="nightly", SHARDLINE_HEARTBEAT_TIMEOUT=5)
    role = job.role("TRAINER")
    pserver = job.start_pserver(0, *flags)
    old = start_script(lab, OPEN + "table.push([1], -one)\nos.kill(os.getpid(), 9)", role)
    assert old.wait() == -signal.SIGKILL
    pserver.kill().again()
    new = start_script(lab, OPEN + "print(table.pull([1]).item())", role)
    new.wait()
    if flags == LOG:
        assert re.search(r"delete the journal \S+/\.pserver-0-.*--any_command", new.log)
    else:
        assert new.output == ("1.0\n" if flags else "0.0\n"), new.log


def test_a_spawned_loader_does_not_join_the_job_again(lab):
    script = f"""{OPEN}
import torch
class Data:
    def __len__(self): return 2
    def __getitem__(self, index):
        try:
            table.pull([index])
        except shardline.JobError as error:
            return f"{{worker.rank}} of {{worker.trainers}}: {{error}}"
if __name__ == "__main__":
    spawned = dict(num_workers=1, multiprocessing_context="spawn")
    for text in torch.utils.data.DataLoader(Data(), None, **spawned):
        table.push([1], one)
    print(table.pull([1]).item(), text)
"""
    job = launch(lab, 1, 1, script)
    assert job.wait() == 0, job.log
    assert job.output.startswith("-2.0 0 of 1: this process was spawned by a trainer")


def test_all_gather_takes_values_beyond_the_size_of_a_message(lab):
    script = """
worker = shardline.init()
sizes = 20 << 20, 0, 9 << 20
values = [np.random.default_rng(rank).bytes(size) for rank, size in enumerate(sizes)]
assert worker.all_gather(values[worker.rank]) == values
assert worker.all_gather(b"next") == [b"next"] * 3
"""
    job = launch(lab, 1, 3, script)
    assert job.wait() == 0, job.log


def test_small_tables_take_little_address_space_and_running_out_is_named(lab):
    script = """
import resource
worker = shardline.init()
used = int(open("/proc/self/statm").read().split()[0]) * 4096
resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
for index in range(200):
    worker.open_table(f"t{index}", 16, shardline.optim.SGD()).push([1], np.ones((1, 16), "f4"))
print("opened")
table = worker.open_table("wide", 1 << 20, shardline.optim.Adam())
for index in range(200):
    table.push([index], np.ones((1, 1 << 20), np.float32))
"""
    process = start_script(lab, script, {"OMP_NUM_THREADS": 1})
    assert process.wait() == 1
    assert process.output == "opened\n"
    assert "address space (ulimit -v)" in process.log


def test_a_model_of_3000_layers_trains_and_saves(lab):
    script = """
worker = shardline.init()
import torch
model = torch.nn.Sequential(*(torch.nn.Linear(1, 1) for _ in range(3000)))
optimizer = worker.distribute(model, shardline.optim.SGD(lr=1))
before = model[-1].bias.item()
model(torch.ones(1)).backward()
optimizer.step()
worker.save("saved")
print(round(before - model[-1].bias.item(), 4))
"""
    job = launch(lab, 1, 1, script)
    assert job.wait() == 0, job.log
    assert job.output == "1.0\n"


def test_trainers_that_push_jointly_stop_after_the_same_step(lab):
    script = f"""{OPEN}
while not worker.stop_requested:
    table.push([1], one, joint=True, wait=worker.rank == 0)
    if worker.step == 50:
        print("training")
worker.barrier()
print(worker.step, worker.save("saved"))
"""
    pserver, first, second = start(lab, script, trainers=2)
    await_output(second, "training")
    second.signal(signal.SIGTERM)
    assert [process.wait() for process in (first, second, pserver)] == [0, 0, 0]
    step = second.output.split()[1]
    assert first.output.split()[1:] == [step, f"saved/step-{step}"]


def test_with_the_log_a_program_that_loads_its_checkpoint_survives_a_whole_restart(lab):
    script = RECIPE.replace("init()", "init(pserver={'durability': 'log'})")
    script = script.replace("signal.raise_signal(signal.SIG{})", "1 / 0")
    job = launch(lab, 1, 2, script, "--max_restarts=1", SHARDLINE_HEARTBEAT_TIMEOUT=5)
    assert (job.wait(), job.output) == (0, "60.0\n"), job.log
