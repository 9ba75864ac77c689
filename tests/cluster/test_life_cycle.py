"""Processes start in any order, end cleanly, and never wait for ever."""

import signal
import socket
import subprocess
import time

import numpy as np
import pytest

from tests.cluster.harness import PROGRAMS, ClientError, wait_until

pytestmark = [pytest.mark.sanitizable, pytest.mark.punctual]

BRISK = {"SHARDLINE_HEARTBEAT_TIMEOUT": 2}


def test_queued_pushes_are_flushed_and_pservers_exit_when_all_trainers_finish(lab):
    job = lab.job(servers=2, trainers=2).start()
    first, second = job.trainers
    ids = np.arange(5000)
    for trainer in job.trainers:
        trainer.open_table("t", 64)
    first.push(("t", ids, np.ones((5000, 64))), times=20, wait=False)
    first.close()
    assert (second.pull("t", ids) == -20).all()
    assert [pserver.popen.poll() for pserver in job.pservers] == [None, None]
    second.close()
    assert [pserver.wait() for pserver in job.pservers] == [0, 0]


def test_any_start_order_works(lab):
    job = lab.job(servers=2, trainers=2, **BRISK)
    early = job.start_trainer(1).start_all_gather("a start", "one")
    job.pservers = [job.start_pserver(1)]
    time.sleep(3)  # Longer than a heartbeat may be missed.
    job.pservers.append(job.start_pserver(0))
    early.reply()
    late = job.start_trainer(0).start_all_gather("a start", "zero")
    late.reply()
    assert early.reply() == late.reply() == ["zero", "one"]
    job.trainers = [early, late]
    job.finish()


def test_a_trainer_that_never_starts_is_named(lab):
    job = lab.job(trainers=3, SHARDLINE_START_TIMEOUT=4, **BRISK)
    pserver = job.start_pserver(0)
    present = [job.start_trainer(rank).start_all_gather("a start") for rank in (0, 2)]
    for trainer in present:
        trainer.reply()
        with pytest.raises(ClientError, match="trainer 1 did not join within 4s"):
            trainer.reply()
    assert pserver.wait() == 1
    assert "trainer 1 did not join" in pserver.log


def test_sigterm_ends_a_pserver_that_still_awaits_trainers(lab):
    job = lab.job(trainers=2, SHARDLINE_HEARTBEAT_TIMEOUT=3600)
    pserver = job.start_pserver(0)
    wait_until(lambda: pserver.log, "the pserver is up")
    pserver.signal(signal.SIGTERM)
    assert pserver.wait() == 1
    assert "got SIGTERM before all trainers had joined" in pserver.log


def test_after_sigterm_a_pserver_waits_for_its_trainers_only_so_long(lab):
    job = lab.job(SHARDLINE_STOP_TIMEOUT=1).start()
    job.trainers[0].open_table("t", 4)
    job.pservers[0].signal(signal.SIGTERM)
    assert job.pservers[0].wait() == 1
    assert "did not end within 1s of SIGTERM (SHARDLINE_STOP_TIMEOUT)" in job.pservers[0].log


def test_a_pserver_that_never_starts_is_named_and_the_other_is_told(lab):
    job = lab.job(servers=2)
    pserver = job.start_pserver(0)
    wait_until(lambda: "pserver 0 of 2" in pserver.log, "the pserver is up")
    absent = f"pserver 1 at 127.0.0.1:{job.ports[1]} did not answer"
    with pytest.raises(ClientError, match=absent):
        job.start_trainer(0, SHARDLINE_START_TIMEOUT=2).reply()
    assert pserver.wait() == 1
    assert absent in pserver.log


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_stopped_trainer_ends_the_job_by_name(lab, fate):
    job = lab.job(servers=2, trainers=2, **BRISK).start()
    job.trainers[1].signal(fate)
    with pytest.raises(ClientError, match="trainer 1 sent no heartbeat for 2s"):
        job.trainers[0].start_all_gather("a barrier").reply()
    assert [pserver.wait() for pserver in job.pservers] == [1, 1]


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_stopped_pserver_ends_a_push_by_name(lab, shared, fate):
    job = lab.job(servers=2, **BRISK).start()
    (trainer,) = job.trainers
    trainer.open_table("t", 256)
    job.pservers[1].signal(fate)
    with pytest.raises(ClientError, match=r"pserver 1 at .+ did not answer a heartbeat within 2s"):
        trainer.push(("t", np.arange(40_000), np.ones((40_000, 256))))
    with pytest.raises(ClientError, match="pserver 1"):
        trainer.close()
    assert job.pservers[0].wait() == 1


def test_a_pserver_gives_up_on_trainers_that_stop_in_the_middle_of_a_reply(lab):
    job = lab.job(trainers=4, **BRISK).start()
    (pserver,) = job.pservers
    for trainer in job.trainers:
        trainer.open_table("t", 1024)
    for trainer in job.trainers:
        trainer.send("pull", [("t", np.arange(100_000), [])], floats=100_000 * 1024)
    # Each has made room for its reply, and is receiving it.
    for trainer in job.trainers:
        wait_until(lambda t=trainer: t.memory("VmRSS") > 400e6, "the pull has begun")
    time.sleep(0.1)
    for trainer in job.trainers:
        trainer.signal(signal.SIGSTOP)
    assert pserver.wait() == 1
    assert "sent no heartbeat" in pserver.log


@pytest.mark.parametrize("trainer_too", [False, True])
def test_by_default_a_job_does_not_go_on_with_a_restarted_pserver(lab, trainer_too):
    job = lab.job(servers=2, **BRISK).start()
    (trainer,) = job.trainers
    trainer.open_table("t", 1)
    trainer.push(("t", np.arange(10), np.ones((10, 1))))
    if trainer_too:
        trainer.kill()
    job.restart_pserver(0)
    with pytest.raises(ClientError, match=r"restarted without its rows.*--resume auto"):
        trainer.again().reply() if trainer_too else trainer.pull("t", np.arange(10))
    trainer.popen.stdin.close()
    assert [pserver.wait() for pserver in job.pservers] == [1, 1]
    assert not list(lab.folder.glob(".pserver-*"))


def test_a_busy_trainer_outlasts_the_heartbeat_timeout_but_not_the_progress_timeout(lab):
    job = lab.job(trainers=2, SHARDLINE_PROGRESS_TIMEOUT=5, **BRISK).start()
    waiting, busy = job.trainers
    waiting.start_all_gather("validation")
    time.sleep(3)
    assert busy.start_all_gather("validation").reply() == waiting.reply()
    with pytest.raises(ClientError, match="waited 5s for trainer 1 to come for the test"):
        waiting.start_all_gather("the test").reply()


def test_a_trainer_that_has_finished_is_not_waited_for(lab):
    waiting, finished = lab.job(trainers=2).start().trainers
    waiting.start_all_gather("results", "mine")
    finished.close()
    assert waiting.reply() == ["mine", ""]


def test_trainers_that_meet_for_different_things_all_get_an_error(lab):
    job = lab.job(trainers=2).start()
    for trainer, purpose in zip(job.trainers, ("apples", "pears"), strict=True):
        trainer.start_all_gather(purpose)
    for trainer in job.trainers:
        with pytest.raises(ClientError, match="while others wait for"):
            trainer.reply()


def test_a_trainer_that_exits_without_closing_fails_the_job(lab):
    job = lab.job().start()
    job.trainers[0].popen.stdin.close()
    assert job.pservers[0].wait() == 1
    assert "trainer 0 failed: it ended without closing" in job.pservers[0].log


def test_a_second_process_takes_a_rank_only_from_one_that_is_silent_and_fences_it(lab):
    job = lab.job(servers=2).start()
    (old,) = job.trainers
    old.open_table("t", 1)
    with pytest.raises(ClientError, match=r"another process is trainer 0 .* and is alive"):
        job.start_trainer(0).reply()
    old.push(("t", [1], [[1]]), times=3)

    old.signal(signal.SIGSTOP)
    new = job.start_trainer(0)
    assert new.reply() == 3
    old.signal(signal.SIGCONT)
    with pytest.raises(ClientError, match="another process has since joined as trainer 0"):
        old.push(("t", [1], [[1]]))
    new.open_table("t", 1)
    new.push(("t", [1], [[1]]))
    assert new.pull("t", [1]) == [[-4]]


def test_pservers_that_own_nothing_are_fine(lab):
    job = lab.job(servers=4).start()
    (trainer,) = job.trainers
    trainer.open_tensor("bias", [1, 2, 3])
    trainer.push(("bias", [], [1, 1, 1]))
    assert trainer.start_restore(trainer.save(lab.folder / "saved")).reply() == 1
    assert trainer.pull("bias").tolist() == [0, 1, 2]
    job.finish()
    assert sum("held 0 rows" in pserver.log for pserver in job.pservers) == 3


def test_a_second_pserver_on_one_port_fails_and_names_it(lab):
    job = lab.job().start()
    twin = job.start_pserver(0)
    assert twin.wait() == 1
    assert len(twin.log.splitlines()) == 1
    assert f"cannot listen on 127.0.0.1:{job.ports[0]}" in twin.log
    job.finish()


def test_proxy_variables_are_ignored(lab):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        proxies = dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), address)
        job = lab.job(SHARDLINE_START_TIMEOUT=10, no_proxy="", no_grpc_proxy="", **proxies)
        job.start().finish()
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda job: {"SHARDLINE_JOB": "other"}, "serves another job"),
        (lambda job: {"PADDLE_TRAINERS_NUM": 2}, "started for 1 trainers, not 2"),
        (lambda job: {"ports": job.ports[::-1]}, "needs the same list of pservers"),
    ],
)
def test_the_handshake_turns_away_a_misconfigured_trainer_and_the_job_goes_on(
    lab, mistake, message
):
    job = lab.job(servers=2).start()
    with pytest.raises(ClientError, match=message):
        job.start_trainer(0, **mistake(job)).reply()
    job.finish()


def test_the_lean_pserver_does_not_link_libtorch():
    libraries = subprocess.check_output(["ldd", PROGRAMS / "shardline-pserver"], text=True)
    assert "libgrpc" in libraries
    assert "libtorch" not in libraries
    assert "libc10" not in libraries
