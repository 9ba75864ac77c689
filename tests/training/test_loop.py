"""What the loop does in every mode: schedules, checkpoints, resuming, metrics and stopping."""

import math
import re
import signal

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.cluster.harness import PROGRAMS, Process, wait_until
from tests.training import toy
from tests.training.toy import (
    LOCKSTEP,
    LR,
    MODES,
    ToyJob,
    Twin,
    alone,
    batches_of,
    passes,
    worst_error,
)

RICH = ["--batch_norm", "--dropout", 0.2, "--optimizer", "adam", "--lr", 0.01, "--accumulate", 2]


@pytest.mark.parametrize(
    ("flags", "factor"),
    [
        (
            ["piecewise", "--lr_boundaries", "5,12", "--lr_factor", 0.5],
            lambda s: 0.5 ** ((s >= 5) + (s >= 12)),
        ),
        (["polynomial", "--lr_power", 2], lambda s: (1 - s / 20) ** 2),
        (
            ["cosine", "--warmup_steps", 4],
            lambda s: (s + 1) / 4 if s < 4 else (1 + math.cos(math.pi * (s - 4) / 16)) / 2,
        ),
    ],
)
def test_a_schedule_is_followed_and_reported(lab, data, flags, factor):
    job = alone(lab, "--steps", 20, "--steps_per_metric", 1, "--lr_decay", *flags)
    twin = Twin(data)
    for step, batch in enumerate(batches_of(job)):
        twin.fit([batch], torch.optim.SGD(twin.parameters(), lr=LR * factor(step)))
    assert worst_error(job.weights(), twin.weights()) < 1e-5
    reported = [record["lr"] for record in toy.records(lab.folder / "alone", "train")]
    assert reported == pytest.approx([LR * factor(step) for step in range(20)])


def test_bf16_rounds_the_products_and_still_follows_float32(lab, data):
    flags = ["--steps", 10, "--batch_norm", "--batch_size", 20, "--reuse_output"]
    exact = alone(lab, *flags).weights()
    assert 1e-4 < worst_error(alone(lab, *flags, "--bf16").weights(), exact) < 0.05


def test_metrics_are_the_same_in_json_lines_and_for_tensorboard(lab, data):
    flags = ["--steps", 12, "--steps_per_metric", 1, "--validate_every", 1]
    slow = ["--load_ms", 30, "--num_sample_workers", 0]
    ToyJob(lab, "allreduce", [["--batch_size", 6], ["--batch_size", 4, *slow]], *flags).result()
    folder = lab.folder / "checkpoints"
    train = toy.records(folder, "train")
    twin = Twin(data).fit(batches_of(alone(lab, *flags, "--batch_size", 10)))
    assert [record["loss"] for record in train] == pytest.approx(twin.losses, 1e-5)
    assert toy.records(folder, "eval")[-1]["test_score"] == pytest.approx(
        -twin(range(10)).item(), 1e-5
    )

    parts = ["data_seconds", "compute_seconds", "network_seconds"]
    for record in train:
        assert sum(record[part] for part in parts) * record["samples_per_second"] == pytest.approx(
            10
        )
    # Trainer 1 sleeps in its loader, and trainer 0 waits for it.
    assert min(record["data_seconds"] for record in toy.records(folder, "train", 1)) >= 0.03
    assert min(record["network_seconds"] for record in train) > 0

    board = EventAccumulator(str(folder / "metrics/trainer-0")).Reload()
    for name in ["loss", "lr", "samples_per_second", "skipped_steps", *parts]:
        events = board.Scalars(f"train/{name}")
        assert [event.step for event in events] == list(range(1, 13))
        assert [event.value for event in events] == pytest.approx([r[name] for r in train], 1e-6)
    assert [event.step for event in board.Scalars("eval/validation_score")] == [6, 12, 12]


@pytest.mark.parametrize("mode", LOCKSTEP)
def test_a_resume_from_mid_epoch_ends_with_the_same_bits(lab, data, mode):
    flags = [*RICH, "--steps", 14, "--lr_decay", "cosine"]
    whole = ToyJob(lab, mode, toy.sized(3, 4), *flags, "--steps_per_save", 7).result()
    resume = ["--resume", "checkpoints/step-7", "--output", "again"]
    # Nor does it matter how rows travel.
    lab.variables["SHARDLINE_SHARED_MEMORY"] = 0
    again = ToyJob(lab, mode, toy.sized(3, 4), *flags, *resume, servers=3)
    assert again.result()["weights_sha256"] == whole["weights_sha256"]
    assert "at step 7" in again.trainers[1].log

    other = ToyJob(lab, mode, toy.sized(3, 5), *flags, *resume)
    assert "batch_size 3,4, not 3,5" in other.trainers[0].refusal()


@pytest.mark.parametrize("mode", MODES)
def test_one_process_evaluates_the_checkpoint_of_any_mode(lab, data, mode):
    trained = ToyJob(lab, mode, [[], []], *RICH, "--steps", 12, "--validate_every", 1).result()
    command = ["eval", "toy", "--data", "toy.safetensors", "--checkpoint", "checkpoints", "--json"]
    evaluated = Process(lab, [PROGRAMS / "toy_shardline", *command], {}).result()
    assert evaluated["test_score"] == pytest.approx(trained["test_score"], 1e-6)


def test_the_last_checkpoints_and_the_best_are_kept_and_other_runs_are_left_alone(lab, data):
    alone(lab, "--steps", 1).result()
    # At this rate the score goes up and down.
    flags = ["--lr", 0.3, "--batch_size", 20, "--validate_every", 1, "--keep_checkpoints", 2]
    flags += ["--steps_per_save", 2, "--clip_norm", 3]
    alone(lab, *flags, "--epochs", 20, "--reuse_output").result()
    alone(lab, *flags, "--epochs", 22, "--resume", "auto", "--lr", 3).result()
    folder = lab.folder / "alone"
    best = max(toy.records(folder, "eval")[1:], key=lambda record: record["validation_score"])
    assert 3 < best["step"] <= 60
    assert (folder / "best").readlink().name == f"step-{best['step']}"
    kept = {path.name for path in folder.iterdir()} - {"best", "latest", "metrics"}
    assert kept == {f"step-{step}" for step in (1, best["step"], 64, 66)}


def test_a_long_evaluation_says_how_far_it_is(lab, data):
    slow = ["--batch_size", 1, "--load_ms", 1100, "--num_sample_workers", 0]
    [trainer] = alone(lab, "--steps", 1, *slow).trainers
    wait_until(lambda: re.search(r"validation batch \d+/10", trainer.log), "it reports")


ENDLESS = ["--steps", 10**6, "--steps_per_save", 0, "--load_ms", 2]


def await_steps(job):
    wait_until(lambda: all(len(passes(t)) > 10 for t in job.trainers), "training is under way")


def test_status_reaches_a_coordinator(lab, data):
    job = ToyJob(lab, "allreduce", [[], []], *ENDLESS)
    await_steps(job)
    status = lab.shardline("status", "--pid", job.trainers[1].popen.pid, "--interval", 0, "--json")
    (coordinator,) = status.result()["pservers"]
    assert [trainer["state"] for trainer in coordinator["trainers"]] == ["active", "active"]


@pytest.mark.parametrize("who", ["trainer 1", "all"])
@pytest.mark.parametrize("mode", MODES)
def test_sigterm_saves_a_checkpoint_from_which_the_job_goes_on(lab, data, mode, who):
    job = ToyJob(lab, mode, [[], []], *RICH, *ENDLESS, SHARDLINE_HEARTBEAT_TIMEOUT=5)
    await_steps(job)
    for process in job.pservers + job.trainers if who == "all" else job.trainers[1:]:
        process.signal(signal.SIGTERM)
    assert job.result()["stopped"]
    steps = [trainer.result()["steps"] for trainer in job.trainers]
    saved = toy.manifest(job.checkpoint())["trainer_steps"]
    assert (saved * 2 if mode == "allreduce" else saved) == steps

    flags = [*RICH, "--steps", max(steps) + 5]
    resumed = ToyJob(lab, mode, [[], []], *flags, "--resume", "auto")
    assert "stopped" not in resumed.result()
    assert [len(passes(t)) for t in resumed.trainers] == [2 * (max(steps) + 5 - s) for s in steps]
    if mode in LOCKSTEP:
        whole = ToyJob(lab, mode, [[], []], *flags, "--output", "whole")
        assert resumed.result()["weights_sha256"] == whole.result()["weights_sha256"]


def test_sigterm_to_a_pserver_alone_stops_the_job_cleanly(lab, data):
    job = ToyJob(lab, "sync", [[], []], *ENDLESS, SHARDLINE_HEARTBEAT_TIMEOUT=5)
    await_steps(job)
    job.pservers[1].signal(signal.SIGTERM)
    assert job.result()["stopped"]


@pytest.mark.punctual
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_trainer_ends_the_others_with_its_name(lab, data, how):
    cases = [
        ("allreduce", 0),
        ("allreduce", 2),
        ("hybrid", 1),
        ("sync", 1),
        ("stale", 0),
        ("geo", 1),
    ]
    jobs = []
    for number, (mode, lost) in enumerate(cases):
        flags = [*ENDLESS, "--load_ms", 20, "--output", number, "--batch_norm"]
        # One allreduce job sums through Gloo, and the other in shared memory.
        variables = {"SHARDLINE_HEARTBEAT_TIMEOUT": 3, "SHARDLINE_SHARED_MEMORY": number % 2}
        job = ToyJob(lab, mode, [[]] * 3, *flags, **variables)
        await_steps(job)
        job.trainers.pop(lost).signal(how)
        jobs.append(job)
    for job, (_, lost) in zip(jobs, cases, strict=True):
        for process in job.trainers + job.pservers:
            # The progress timeout is half an hour, and so cannot be what ends them.
            assert process.wait() == 1, process.log
            error = process.log.splitlines()[-1]
            assert f"trainer {lost} " in error, error
            assert "3s (SHARDLINE_HEARTBEAT_TIMEOUT)" in error, error


@pytest.mark.punctual
@pytest.mark.parametrize("mode", ["allreduce", "sync", "stale"])
def test_a_trainer_that_lives_but_is_stuck_is_named(lab, data, mode):
    timeouts = {"SHARDLINE_PROGRESS_TIMEOUT": 3, "SHARDLINE_HEARTBEAT_TIMEOUT": 5}
    job = ToyJob(lab, mode, [[], [], ["--block_at", 3]], "--steps", 20, **timeouts)
    wait_until(lambda: "error" in job.trainers[0].log, "trainer 0 gives up")
    (lab.folder / "go").touch()
    for trainer in job.trainers:
        assert trainer.wait() == 1, trainer.log
        assert "waited 3s for trainer 2 to" in trainer.log.splitlines()[-1]
