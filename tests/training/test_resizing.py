"""--resume on another number of trainers."""

import signal

import pytest

from tests.cluster.harness import wait_until
from tests.training import toy
from tests.training.toy import ToyJob, passes

SAMPLES = 60


def seen(*jobs):
    return sorted(
        each
        for job in jobs
        for trainer in job.trainers
        for batch in passes(trainer)
        for each in batch
    )


@pytest.mark.parametrize(
    ("then", "now"),
    [*zip(toy.MODES, toy.MODES, strict=True), ("allreduce", "sync"), ("async", "allreduce")],
)
def test_each_sample_is_still_seen_once_an_epoch(lab, data, then, now):
    flags = "--optimizer", "adam", "--epochs", 2, "--geo_steps", 2
    jobs = [ToyJob(lab, then, [[]] * 2, *flags, "--steps", 3)]
    for trainers, steps in ((3, 10), (1, 16)):
        jobs[-1].result()
        jobs.append(ToyJob(lab, now, [[]] * trainers, *flags, "--steps", steps, "--resume", "auto"))
    assert jobs[-1].result()["steps"] == 16
    assert seen(*jobs) == sorted(2 * [*range(SAMPLES)])
    # The lone trainer takes the job's batch of 8 in two passes.
    assert max(map(len, passes(jobs[-1].trainers[0]))) == 4


@pytest.mark.parametrize("mode", toy.LOCKSTEP)
def test_in_lockstep_the_weights_are_those_of_a_run_that_never_changed(lab, data, mode):
    flags = "--optimizer", "adam", "--accumulate", 2
    whole = ToyJob(lab, mode, [[]] * 2, *flags, "--steps", 9, "--output", "whole").weights()
    ToyJob(lab, mode, [[]] * 2, *flags, "--steps", 3).result()
    resumed = ToyJob(lab, mode, [[]] * 3, *flags, "--steps", 9, "--resume", "auto").weights()
    assert toy.worst_error(resumed, whole) < 1e-5


def test_what_a_trainer_did_while_it_was_ahead_is_not_done_again(lab, data):
    flags = "--epochs", 8
    first = ToyJob(lab, "async", [["--load_ms", 20], ["--load_ms", 300]], *flags)
    wait_until(
        lambda: len(passes(first.trainers[0])) > 20 and passes(first.trainers[1]), "one is ahead"
    )
    first.trainers[0].signal(signal.SIGTERM)
    slow, fast = sorted(toy.manifest(first.checkpoint())["trainer_steps"])
    assert fast > slow + 4
    second = ToyJob(lab, "async", [[]] * 3, *flags, "--resume", "auto", "--steps", slow + 2)
    second.result()
    third = ToyJob(lab, "async", [[]] * 4, *flags, "--resume", "auto", "--steps", 64)
    third.result()
    assert seen(first, second, third) == sorted(8 * [*range(SAMPLES)])


def test_the_mode_follows_the_job_but_the_batch_size_cannot_change(lab, data):
    def run(trainers, *flags):
        command = toy.PROGRAMS / "toy_shardline", "train", "toy", "--data", "toy.safetensors"
        return lab.launch(0, trainers, *command, "--json", "--resume=auto", *flags)

    assert run(1, "--steps=2", "--batch_size=8").result()["mode"] == "async"
    refused = run(2, "--steps=4", "--batch_size=5")
    assert refused.wait() == 2
    assert "batch_size 8, not 5,5" in refused.log
    assert run(2, "--steps=4", "--batch_size=4").result()["mode"] == "allreduce"
