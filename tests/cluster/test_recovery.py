"""Killed pservers and trainers come back, and the job goes on with each push counted once."""

import fcntl
import shutil
import signal
import struct
import time

import numpy as np
import pytest

from tests.cluster.harness import ROOT, ClientError, wait_until
from tests.cluster.links import Valve
from tests.cluster.wire import Wire

pytestmark = pytest.mark.sanitizable

LOG = ["--durability", "log"]
LOSSY = ["--durability", "lossy"]
IDS = np.arange(200)


def open_model(trainer):
    trainer.open_table("t", 1)
    trainer.open_tensor("w", np.full(3000, 100))
    return trainer


def count(trainer, times):
    trainer.push(("t", IDS, -np.ones((200, 1))), ("w", [], -np.ones(3000)), times=times)


def counts(trainer):
    return {*trainer.pull("t", IDS).ravel(), *(trainer.pull("w") - 100)}


def journals(lab):
    return sorted(lab.folder.glob(".pserver-*"))


def crc32c(data):
    value = 0xFFFFFFFF
    for byte in data:
        value ^= byte
        for _ in range(8):
            value = value >> 1 ^ 0x82F63B78 * (value & 1)
    return value ^ 0xFFFFFFFF


def started(lab, *flags, **variables):
    job = lab.job(servers=2, **variables).start(*flags)
    return job, open_model(job.trainers[0])


def test_with_the_log_a_restarted_pserver_has_the_same_bits_as_one_that_never_died(lab):
    trainers = []
    for disturbed in (False, True):
        job = lab.job(servers=2).start(*LOG)
        (trainer,) = job.trainers
        random = np.random.default_rng(0)
        trainer.open_table("early", 5, optimizer="adam", init_range=1, admit_after=2, evict_after=4)
        for step in range(12):
            if step == 6:
                trainer.open_tensor("late", np.ones(2000), optimizer="momentum")
            parts = [("early", random.choice(IDS, 80), random.normal(size=(80, 5)))]
            trainer.push(*parts, *[("late", [], random.normal(size=2000))] * (step >= 6))
            if step in (3, 4, 9):
                trainer.save(lab.folder / f"saved-{disturbed}", increments=1)
            if disturbed and step in (1, 4, 7, 8, 10):
                job.restart_pserver(step % 2)
        trainers.append(trainer)
    calm, disturbed = trainers
    assert (calm.pull("early", IDS) == disturbed.pull("early", IDS)).all()
    assert (calm.pull("late") == disturbed.pull("late")).all()
    assert disturbed.send("lost_pushes").reply() == 0


def test_the_log_is_trimmed_at_each_checkpoint_and_gone_when_the_job_has_ended(lab):
    job, trainer = started(lab, *LOG)

    def size():
        return sum(file.stat().st_size for file in lab.folder.glob(".pserver-*/pushes-*"))

    count(trainer, 20)
    assert size() > 20 * 3000 * 4
    trainer.save(lab.folder / "saved")
    assert size() < 100
    job.finish()
    assert not journals(lab)


@pytest.mark.parametrize("name", ["", "named"])
def test_a_lossy_pserver_goes_back_to_its_checkpoint_and_counts_the_loss(lab, name):
    job = lab.job(servers=2, trainers=2, SHARDLINE_JOB=name).start(*LOSSY)
    first, second = map(open_model, job.trainers)
    count(first, 2)
    job.restart_pserver(0)
    assert counts(first) == {0, 2}
    assert first.send("lost_pushes").reply() == 2

    count(first, 3)
    first.save(lab.folder / "saved")
    count(first, 4)
    count(second, 7)
    second.close()
    pserver = job.restart_pserver(0)
    count(first, 1)
    assert counts(first) == {3 + 1, 2 + 3 + 4 + 7 + 1}
    assert first.send("lost_pushes").reply() == 2 + 4 + 7
    assert "lost this pserver's part of 7 pushes of trainer 1" in pserver.log
    first.close()
    assert pserver.wait() == 0


def test_a_checkpoint_after_a_loss_does_not_wait_for_the_pushes_of_an_idle_trainer(lab):
    job = lab.job(servers=2, trainers=2, SHARDLINE_HEARTBEAT_TIMEOUT=10).start(*LOSSY)
    first, idle = map(open_model, job.trainers)
    count(idle, 5)
    job.restart_pserver(1)
    first.save(lab.folder / "saved")
    assert first.send("lost_pushes").reply() == 5


@pytest.mark.parametrize("weights_only", [False, True])
def test_a_pserver_restarted_after_a_restore_begins_from_that_checkpoint(lab, weights_only):
    _, earlier = started(lab)
    count(earlier, 5)
    checkpoint = earlier.save(lab.folder / "saved")
    job = lab.job(servers=3).start(*LOG)
    trainer = open_model(job.trainers[0])
    trainer.start_restore(checkpoint, weights_only).reply()
    count(trainer, 2)
    job.restart_pserver(1)
    count(trainer, 1)
    assert counts(trainer) == {8}


@pytest.mark.parametrize("victim", ["trainer", "pserver 0", "pserver 1"])
@pytest.mark.parametrize(
    ("sent", "shares"),
    [(0, 1), (0, 0), (700_000, 0)],
    ids=["shared", "between parts", "between chunks"],
)
def test_a_kill_in_the_middle_of_a_push_leaves_it_applied_once(lab, victim, sent, shares):
    job = lab.job(servers=2, SHARDLINE_SHARED_MEMORY=shares)
    valve = Valve(lab, job.ports[1])
    (trainer,) = job.start(*LOG, ports=[job.ports[0], valve.port]).trainers
    ids = np.arange(12_000)
    part = ("t", ids, -np.ones((12_000, 64)))
    trainer.open_table("t", 64)
    trainer.push(part)
    valve.stop_after(sent)
    trainer.start_push(part)
    valve.await_stop()
    wires = [Wire(lab, port) for port in job.ports]
    wait_until(lambda: wires[0].steps() == [2], "pserver 0 has its part")
    assert wires[1].steps() == [1]

    if victim == "trainer":
        trainer = trainer.kill().again()
        valve.drop()
        assert trainer.reply() == 1
        trainer.open_table("t", 64)
        trainer.push(part)
    else:
        job.restart_pserver(int(victim[-1]))
        valve.drop()
        trainer.reply()
    assert (trainer.pull("t", ids) == 2).all()


def test_meetings_go_on_across_restarts_of_pserver_0_and_of_a_trainer(lab):
    job = lab.job(trainers=2).start(*LOSSY)
    first, second = job.trainers
    first.start_all_gather("one", "a")
    assert second.start_all_gather("one", "b").reply() == first.reply() == ["a", "b"]
    first.start_all_gather("two", "c")
    job.restart_pserver(0)
    # Only a trainer that the pserver had can tell it that this is still the same job.
    wait_until(lambda: "restored" in job.pservers[0].log, "the pserver is back")
    second = second.kill().again()
    second.reply()
    assert second.start_all_gather("one", "ignored").reply() == ["a", "b"]
    assert second.start_all_gather("two", "d").reply() == first.reply() == ["c", "d"]


def test_a_job_with_no_name_and_no_log_does_not_inherit_what_an_earlier_one_left(lab):
    job, trainer = started(lab, *LOSSY)
    count(trainer, 3)
    trainer.save(lab.folder / "saved")
    for process in (trainer, *job.pservers):
        process.kill()
    assert len(journals(lab)) == 2
    assert counts(open_model(job.start(*LOSSY).trainers[0])) == {0}


def test_with_the_log_a_job_that_failed_goes_on_when_all_of_it_is_started_again(lab):
    job, trainer = started(lab, *LOG)
    count(trainer, 3)
    job.pservers[1].kill()
    trainer.popen.stdin.close()
    trainer.wait()
    assert job.pservers[0].wait() == 1
    assert "keeping" in job.pservers[0].log
    assert counts(open_model(job.start(*LOG).trainers[0])) == {3}


def test_pservers_of_which_only_some_have_a_journal_are_not_taken_for_one_job(lab):
    job, trainer = started(lab, *LOG)
    count(trainer, 3)
    for process in (trainer, *job.pservers):
        process.kill()
    shutil.rmtree(journals(lab)[0])
    with pytest.raises(ClientError, match="pserver 1 has taken up an earlier run"):
        job.start(*LOG)


@pytest.mark.parametrize("damage", ["flip", "remove"])
def test_a_damaged_log_is_refused_by_name_and_kept(lab, damage):
    job, trainer = started(lab, *LOG)
    count(trainer, 3)
    job.pservers[1].kill()
    segment = journals(lab)[1] / "pushes-0"
    data = bytearray(segment.read_bytes())
    data[len(data) // 2] ^= 1
    segment.write_bytes(data) if damage == "flip" else segment.unlink()
    pserver = job.pservers[1].again()
    with pytest.raises(ClientError, match=r"cannot go on after a restart: .*pushes-0"):
        count(trainer, 1)
    trainer.popen.stdin.close()
    assert pserver.wait() == 2
    assert (journals(lab)[1] / "notes").exists()


def test_a_logged_push_is_checked_like_one_from_the_network(lab):
    job = lab.job().start(*LOG)
    (trainer,) = job.trainers
    trainer.open_table("t", 1)
    trainer.push(("t", [1], [[1]]))
    job.pservers[0].kill()
    segment = journals(lab)[0] / "pushes-0"
    preamble, body = (
        segment.read_bytes()[:16],
        segment.read_bytes()[32:-4] + struct.pack("<f", np.nan),
    )
    frame = struct.pack("<QI", len(body), crc32c(body))
    segment.write_bytes(preamble + frame + struct.pack("<I", crc32c(frame)) + body)
    job.pservers[0].again()
    with pytest.raises(ClientError, match="pushes-0: table t: a value is not finite"):
        trainer.pull("t", [1])


@pytest.mark.punctual
def test_the_restart_timeout_is_how_much_longer_a_lost_process_is_waited_for(lab):
    timeouts = {"SHARDLINE_HEARTBEAT_TIMEOUT": 1, "SHARDLINE_RESTART_TIMEOUT": 3}
    job = lab.job(trainers=2, **timeouts).start()
    waiting, lost = job.trainers
    waiting.start_all_gather("a barrier")
    lost.signal(signal.SIGSTOP)
    wire = Wire(lab, job.ports[0])
    wait_until(lambda: wire.call("Report").trainers[1].silent_seconds > 1.5, "it is overdue")
    lost = lost.again()
    lost.reply()
    assert lost.start_all_gather("a barrier").reply() == waiting.reply()
    lost.kill()
    with pytest.raises(
        ClientError, match=r"trainer 1 sent no heartbeat for 4s \(SHARDLINE_RESTART"
    ):
        waiting.start_all_gather("another").reply()


def test_the_log_stays_bounded_and_whole_in_a_job_that_never_saves(lab):
    job = lab.job(trainers=2).start(*LOG)
    ids = np.arange(1000)
    for trainer in job.trainers:
        trainer.open_table("t", 256, optimizer="momentum", lr=0.001)
        trainer.start_push(("t", ids, -np.ones((1000, 256))), times=150)
    for trainer in job.trainers:
        trainer.reply()
    before = job.trainers[0].pull("t", ids)

    def size():
        return sum(file.stat().st_size for file in lab.folder.glob(".pserver-*/pushes-*"))

    # Of 300 MB.
    assert size() < 150e6
    job.restart_pserver(0)
    assert (job.trainers[1].pull("t", ids) == before).all()
    assert len(list(lab.folder.glob(".pserver-*/step-*"))) <= 2
    job.trainers[0].push(("t", ids, -np.ones((1000, 256))))
    job.finish()
    assert not journals(lab)


def test_a_journal_is_private_and_is_locked_through_a_file_as_nfs_needs(lab):
    job = lab.job(SHARDLINE_JOB="name").start(*LOG)
    (journal,) = journals(lab)
    assert journal.stat().st_mode & 0o077 == 0
    with (journal / "lock").open("r+") as lock, pytest.raises(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    twin = lab.job(SHARDLINE_JOB="name").start_pserver(0, *LOG)
    assert twin.wait() == 1
    assert "another process is this pserver" in twin.log
    job.finish()


def test_a_restarted_trainer_that_leaves_out_its_barriers_is_refused(lab):
    (trainer,) = lab.job(SHARDLINE_HEARTBEAT_TIMEOUT=4).start().trainers
    trainer.start_all_gather("a barrier").reply()
    trainer = trainer.kill().again()
    trainer.reply()
    with pytest.raises(ClientError, match="has not repeated its earlier barriers"):
        count(open_model(trainer), 1)


def test_a_journal_of_format_1_is_still_taken_up(lab):
    """Its pserver was killed after three pushes of -1 to ids 1 and 2 and to a tensor of 100s."""
    shutil.copytree(ROOT / "tests/cluster/journal_format_1", lab.folder, dirs_exist_ok=True)
    job = lab.job(SHARDLINE_JOB="old")
    job.start_pserver(0, *LOG)
    trainer = job.start_trainer(0)
    assert trainer.reply() == 3
    trainer.open_table("t", 1)
    trainer.open_tensor("w", np.zeros(2))
    assert trainer.pull("t", [1, 2, 3]).ravel().tolist() == [3, 3, 0]
    assert trainer.pull("w").tolist() == [103, 103]


def test_a_pserver_that_keeps_restarting_does_not_take_a_dead_trainer_for_alive(lab):
    job = lab.job(1, 1)
    job.pservers = [job.start_pserver(0, "--durability", "log")]
    first = job.start_trainer(0)
    first.reply()
    second = first.kill().again()
    # Each restart begins the three seconds of silence anew.
    for _ in range(5):
        time.sleep(1.5)
        job.restart_pserver(0)
    assert second.reply() == 0
