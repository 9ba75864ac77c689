"""How rows travel: on streams that hold no thread, and through shared memory where that works."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.cluster.harness import ClientError, wait_until
from tests.cluster.wire import Wire

pytestmark = pytest.mark.sanitizable

IDS = np.arange(5000)
ONES = np.ones((5000, 64))


def shared_calls_of_a_step(lab, job):
    (trainer,) = job.trainers
    trainer.open_table("t", 64)
    trainer.push(("t", IDS, ONES))
    assert (trainer.pull("t", IDS) == -1).all()
    traffic = Wire(lab, job.ports[0]).call("Report").traffic
    assert (traffic.pulls, traffic.updates) == (1, 1)
    return traffic.shared_calls


def segments_of(process):
    return Path(f"/proc/{process.popen.pid}/maps").read_text().count("/memfd:shardline-")


def test_one_host_shares_memory_and_a_killed_trainer_leaves_none_behind(lab):
    files = set(os.listdir("/dev/shm"))
    job = lab.job().start()
    assert shared_calls_of_a_step(lab, job) == 2
    assert segments_of(job.pservers[0]) > 0
    job.trainers[0].kill()
    wait_until(lambda: segments_of(job.pservers[0]) == 0, "the pserver has let the memory go")
    assert job.pservers[0].popen.poll() is None
    assert not any("shardline" in name for name in set(os.listdir("/dev/shm")) - files)


# What a trainer is started through, and whether it then shares memory.
TINY = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
TINY += ['mount -t tmpfs -o size=4k none /dev/shm && exec "$@"', "sh"]
SETTINGS = {
    "a tiny /dev/shm": (TINY, True),
    "no room for a segment": (["prlimit", "--fsize=100000"], False),
    "another PID namespace": (
        ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"],
        False,
    ),
    "switched off": (["env", "SHARDLINE_SHARED_MEMORY=0"], False),
}


@pytest.mark.parametrize("setting", SETTINGS)
def test_rows_go_by_tcp_where_memory_cannot_be_shared(lab, setting):
    through, shares = SETTINGS[setting]
    if subprocess.run([*through, "true"], check=False).returncode != 0:
        pytest.skip(f"{through[0]} does not work here")
    job = lab.job().start(through=through)
    # Only root may look into a process of another user namespace.
    assert shared_calls_of_a_step(lab, job) in (
        {2 * shares} if os.getuid() == 0 else {0, 2 * shares}
    )
    job.finish()


def test_a_pserver_may_decline_to_share(lab):
    job = lab.job()
    job.pservers = [job.start_pserver(0, SHARDLINE_SHARED_MEMORY=0)]
    job.trainers = [job.start_trainer(0)]
    job.trainers[0].reply()
    assert shared_calls_of_a_step(lab, job) == 0


def test_pushes_that_wait_for_each_other_hold_no_thread(lab, shared):
    job = lab.job(trainers=24, OMP_NUM_THREADS=1).start()
    *early, late = job.trainers
    for trainer in job.trainers:
        trainer.open_table("t", 64)
    for trainer in early:
        trainer.start_push(("t", IDS, ONES), joint=True)
    wire = Wire(lab, job.ports[0])

    def waiting():
        return sum(len(each.waiting) for each in wire.call("Report").waits)

    wait_until(lambda: waiting() == len(early), "all but one wait")
    tasks = Path(f"/proc/{job.pservers[0].popen.pid}/task").iterdir()
    threads = [(task / "comm").read_text() for task in tasks].count("shardline-rows\n")
    assert threads == 4
    assert not late.pull("t", IDS).any()
    late.start_push(("t", IDS, ONES), joint=True)
    for trainer in job.trainers:
        trainer.reply()
    assert (late.pull("t", IDS) == -24).all()
    job.finish()


@pytest.mark.punctual
def test_a_push_that_waits_without_a_thread_still_has_a_deadline(lab, shared):
    job = lab.job(trainers=2, SHARDLINE_PROGRESS_TIMEOUT=2).start()
    first, second = job.trainers
    for trainer in job.trainers:
        trainer.open_table("t", 64)
        trainer.push(("t", IDS, ONES))
    with pytest.raises(ClientError, match="waited 2s for trainer 1 to push step 2"):
        first.start_push(("t", IDS, ONES), joint=True).reply()
    assert (second.pull("t", IDS) == -2).all()


@pytest.mark.parametrize(
    ("servers", "trainers"), [(2, 80), pytest.param(8, 256, marks=pytest.mark.slow)]
)
def test_a_pservers_threads_do_not_grow_with_its_trainers(lab, servers, trainers, record_property):
    job = lab.job(servers, trainers, OMP_NUM_THREADS=1).start("--replicas=2")
    *early, late = job.trainers
    wire = Wire(lab, job.ports[0])
    for trainer in job.trainers:
        trainer.open_table("t", 64)
    threads = []
    for begin in (
        lambda trainer: trainer.start_all_gather("a barrier"),
        lambda trainer: trainer.start_push(("t", IDS[:64], ONES[:64]), joint=True),
    ):
        for trainer in early:
            begin(trainer)
        wait_until(
            lambda: sum(len(each.waiting) for each in wire.call("Report").waits) == len(early),
            "all but one wait",
        )
        threads += [len(list(Path(f"/proc/{p.popen.pid}/task").iterdir())) for p in job.pservers]
        begin(late)
        for trainer in job.trainers:
            trainer.reply()
    record_property("threads", threads)
    assert max(threads) <= 64
    late.save(lab.folder / "saved")
    assert (late.pull("t", IDS[:64]) == -trainers).all()
    job.finish()
