"""With two copies of each share, a job outlives any one pserver, which comes back empty."""

import signal
import time

import numpy as np
import pytest

from tests.cluster.harness import ClientError, wait_until
from tests.cluster.wire import Wire

pytestmark = pytest.mark.sanitizable

TWO = ["--replicas", "2"]
IDS = np.arange(300)


def started(lab, servers=3, trainers=1, **variables):
    job = lab.job(
        servers, trainers, SHARDLINE_HEARTBEAT_TIMEOUT=2, SHARDLINE_RESTART_TIMEOUT=60, **variables
    )
    job.start(*TWO)
    for trainer in job.trainers:
        trainer.open_table("t", 1)
    return job, job.trainers[0]


def count(trainer):
    return trainer.start_push(("t", IDS, -np.ones((len(IDS), 1))))


def report(job, index):
    return Wire(job.lab, job.ports[index]).call("Report")


def await_two_copies(job):
    wires = [Wire(job.lab, port) for port in job.ports]

    def whole():
        copies = [wire.call("Report").copies for wire in wires]
        return all(each.backed_up and each.keeps_copy for each in copies)

    wait_until(whole, "every share has two copies")


def lose(job, index, *flags):
    await_two_copies(job)
    job.pservers[index].kill()
    job.replace_pserver(index, *TWO, *flags)


@pytest.mark.parametrize("servers", [2, 3])
def test_replaced_pservers_have_the_bits_of_a_job_without_replicas(lab, shared, servers):
    trainers = []
    for disturbed in (False, True):
        job = started(lab, servers)[0] if disturbed else lab.job(servers).start()
        (trainer,) = job.trainers
        random = np.random.default_rng(0)
        trainer.open_table("early", 5, optimizer="adam", init_range=1, admit_after=2, evict_after=4)
        for step in range(14):
            if step == 6:
                trainer.open_tensor("late", np.ones(2000), optimizer="momentum")
            parts = [("early", random.choice(IDS, 80), random.normal(size=(80, 5)))]
            trainer.push(*parts, *[("late", [], random.normal(size=2000))] * (step >= 6))
            if step == 7:
                trainer.delete("early", IDS[::3])
            if step in (3, 4, 9):
                trainer.save(lab.folder / f"saved-{disturbed}", increments=1)
            if step == 11:
                trainer.start_restore(lab.folder / f"saved-{disturbed}").reply()
            if disturbed and step in (1, 3, 4, 7, 8, 11, 12):
                lose(job, step % servers)
        trainers.append(trainer)
    calm, disturbed = trainers
    assert (calm.pull("early", IDS) == disturbed.pull("early", IDS)).all()
    assert (calm.pull("late") == disturbed.pull("late")).all()
    job.finish()


def test_a_push_is_not_acknowledged_until_the_next_pserver_has_it(lab):
    job, trainer = started(lab, servers=2)
    count(trainer).reply()
    await_two_copies(job)
    job.pservers[1].signal(signal.SIGSTOP)
    wire = Wire(lab, job.ports[0])
    count(trainer)
    wait_until(lambda: wire.steps() == [2], "pserver 0 has applied the push")
    wait_until(lambda: not wire.call("Report").copies.backed_up, "it knows that it is alone")
    job.pservers[0].kill()
    job.pservers[1].signal(signal.SIGCONT)
    job.replace_pserver(0, *TWO)
    trainer.reply()
    assert (trainer.pull("t", IDS) == 2).all()
    job.finish()


def test_a_pserver_that_was_only_stopped_is_fenced_when_it_returns(lab):
    job, trainer = started(lab)
    count(trainer).reply()
    await_two_copies(job)
    old = job.pservers[1]
    old.signal(signal.SIGSTOP)
    count(trainer)
    job.replace_pserver(1, *TWO)
    trainer.reply()
    old.signal(signal.SIGCONT)
    assert old.wait() == 1
    assert "another process has taken the place of this pserver" in old.log
    count(trainer).reply()
    assert (trainer.pull("t", IDS) == 3).all()
    job.finish()


def test_an_all_gather_outlives_pserver_0(lab):
    job, _ = started(lab, trainers=3)
    for rank in (0, 1):
        job.trainers[rank].start_all_gather("a test", str(rank))
    wait_until(lambda: any(len(w.waiting) == 2 for w in report(job, 0).waits), "two are waiting")
    lose(job, 0)
    job.trainers[2].start_all_gather("a test", "2")
    assert [trainer.reply() for trainer in job.trainers] == [["0", "1", "2"]] * 3
    job.finish()


def test_a_trainer_that_has_finished_is_not_awaited_by_a_replacement(lab):
    job, trainer = started(lab, trainers=2)
    count(job.trainers[1]).reply()
    job.trainers.pop().close()
    lose(job, 0)
    assert (trainer.pull("t", IDS) == 1).all()
    job.finish()


@pytest.mark.parametrize("servers", [2, 3])
def test_losing_both_copies_is_a_named_error(lab, servers):
    job, trainer = started(lab, servers)
    count(trainer).reply()
    for index in (0, 1):
        job.pservers[index].signal(signal.SIGSTOP)
    for index in (0, 1):
        job.pservers[index].kill()
    for index in (0, 1):
        job.pservers[index].again()
    with pytest.raises(ClientError, match=r"DATA_LOSS: .*both copies of its share are lost"):
        trainer.pull("t", IDS)


def test_rows_that_are_evicted_for_memory_leave_both_copies(lab):
    flags = ["--memory_limit_mb=16", "--when_full=evict"]
    job = lab.job(2, SHARDLINE_RESTART_TIMEOUT=60).start(*TWO, *flags)
    (trainer,) = job.trainers
    trainer.open_table("t", 64)
    ids = np.arange(120_000)
    for batch in np.split(ids, 40):
        trainer.push(("t", batch, -np.ones((len(batch), 64))))
    before = trainer.pull("t", ids)
    assert 0 < before.mean() < 0.8
    for index in (0, 1):
        lose(job, index, *flags)
        assert (trainer.pull("t", ids) == before).all()
    job.finish()


def test_status_follows_a_replacement_and_names_the_shares_with_one_copy(lab):
    job, _ = started(lab)
    first = ",".join(f"127.0.0.1:{port}" for port in job.ports)

    def status(code):
        command = lab.shardline("status", first, "--interval=0", "--timeout=1")
        assert command.wait() == code, command.log
        return command.output

    await_two_copies(job)
    assert status(0).endswith("every share has two copies\n")
    job.pservers[1].kill()
    time.sleep(0.5)
    assert status(1).endswith("share 0 has one copy\nshare 1 has one copy\n")
    job.replace_pserver(1, *TWO)
    await_two_copies(job)
    shown = status(0)
    assert f"pserver 1 at 127.0.0.1:{job.ports[1]}" in shown
    assert shown.endswith("every share has two copies\n")
    job.finish()


@pytest.mark.parametrize(
    ("servers", "flags", "message"),
    [(1, [], "needs two pservers or more"), (2, ["--durability=log"], "give only one of them")],
)
def test_settings_that_leave_no_second_copy_are_refused(lab, servers, flags, message):
    assert message in lab.job(servers).start_pserver(0, *TWO, *flags).refusal()


def test_a_neighbour_without_replicas_is_named(lab):
    job = lab.job(2, SHARDLINE_HEARTBEAT_TIMEOUT=2)
    job.start_pserver(1)
    assert "was not started with --replicas 2" in job.start_pserver(0, *TWO).refusal()
