"""Training goes on after the loss of a process, or of a checkpoint."""

import os
import random
import re
import shutil
import signal
import time
from contextlib import suppress

import pytest

from tests.cluster.harness import PROGRAMS, ROOT, Process, children_of, is_running, wait_until
from tests.training import toy
from tests.training.toy import ToyJob, alone, passes

LOG = ["--durability", "log"]
RICH = ["--batch_norm", "--dropout", 0.2, "--optimizer", "adam", "--lr", 0.01]
PACED = ["--steps", 60, "--load_ms", 15, "--num_sample_workers", 0, "--steps_per_save", 7]
TRAIN = [PROGRAMS / "toy_shardline", "train", "toy", "--data", "toy.safetensors", "--json"]


def await_passes(trainer, count):
    wait_until(lambda: len(passes(trainer)) >= count, "training has got far enough")


@pytest.mark.parametrize("mode", ["sync", "hybrid"])
def test_with_the_log_killed_pservers_do_not_change_a_bit_of_the_result(lab, data, mode):
    flags = [*RICH, *PACED, "--validate_every", 2, "--incremental_saves", 2]
    job = ToyJob(lab, mode, [[], []], *flags, pserver_flags=LOG)
    calm = ToyJob(lab, mode, [[], []], *flags, "--output", "calm")
    for index, count in ((0, 3), (1, 16), (0, 35)):
        await_passes(job.trainers[0], count)
        job.pservers[index] = job.pservers[index].kill().again()
    assert job.result()["weights_sha256"] == calm.result()["weights_sha256"]
    assert all(re.search(r"restored .*step-\d+ and \d+ pushes", p.log) for p in job.pservers)


@pytest.mark.parametrize("mode", ["async", "stale", "geo", "sync"])
def test_a_killed_trainer_rejoins_at_its_place_in_the_data(lab, data, mode):
    flags = [*RICH, *PACED, "--validate_every", 3, "--geo_steps", 2]
    job = ToyJob(lab, mode, [[], []], *flags)
    calm = ToyJob(lab, mode, [[], []], *flags, "--output", "calm")
    # Trainer 0 is killed in the first pause, which comes after step 24.
    for rank, count in ((1, 10), (0, 25)):
        await_passes(job.trainers[rank], count)
        job.trainers[rank] = job.trainers[rank].kill().again()
    assert toy.manifest(job.checkpoint())["trainer_steps"] == [60, 60]
    calm.result()
    for rank, trainer in enumerate(job.trainers):
        step = int(re.search(r"rejoined the job after step (\d+)", trainer.log)[1])
        assert step >= 5
        assert passes(trainer) == passes(calm.trainers[rank])[step:]
    if mode != "geo":
        updates = {
            t["updates"]
            for t in toy.manifest(job.checkpoint())["tables"]
            if t["spec"]["name"] == "head"
        }
        assert updates == {60 if mode == "sync" else 120}
    runs = {
        toy.manifest(path)["settings"]["run.id"] for path in lab.folder.glob("checkpoints/step-*")
    }
    assert len(runs) == 1


def test_in_async_mode_the_others_go_on_without_a_dead_trainer(lab, data):
    job = ToyJob(lab, "async", [[], []], *PACED, "--steps_per_save", 0)
    await_passes(job.trainers[1], 3)
    dead = job.trainers[1].kill()
    await_passes(job.trainers[0], 60)
    job.trainers[1] = dead.again()
    assert job.result()["steps"] == 60


def test_a_trainer_that_rejoins_with_other_settings_is_refused(lab, data):
    config = lab.folder / "config.yaml"
    config.write_text("seed: 0")
    job = ToyJob(lab, "async", [[], ["-c", config]], *PACED)
    await_passes(job.trainers[1], 3)
    job.trainers[1].kill()
    config.write_text("seed: 1")
    assert "has rejoined the job with other settings" in job.trainers[1].again().refusal()


@pytest.mark.parametrize("mode", ["async", "stale"])
def test_a_lossy_job_reports_how_many_pushes_it_lost(lab, data, mode):
    lossy = ["--durability", "lossy"]
    job = ToyJob(lab, mode, [[], []], *PACED, "--steps_per_save", 0, servers=1, pserver_flags=lossy)
    await_passes(job.trainers[0], 10)
    job.pservers[0] = job.pservers[0].kill().again()
    lost = job.result()["lost_pushes"]
    head = next(t for t in toy.manifest(job.checkpoint())["tables"] if t["spec"]["name"] == "head")
    assert lost >= 8
    assert lost + head["updates"] == 120


@pytest.mark.parametrize(
    ("mode", "servers", "victim", "flags", "whole"),
    [
        ("sync", 2, "PSERVER 1", LOG, False),
        ("sync", 2, "PSERVER 1", [], True),
        ("allreduce", 0, "TRAINER 1", [], True),
        ("hybrid", 2, "TRAINER 0", LOG, True),
    ],
)
def test_the_launcher_restarts_what_it_must_and_the_bits_are_the_same(
    lab, data, mode, servers, victim, flags, whole
):
    command = [*TRAIN, "--mode", mode, "--batch_size", 4, *RICH, *PACED]
    # A checkpoint of another run, which must not be taken for this job's.
    calm = lab.launch(servers, 2, *command, OMP_NUM_THREADS=1).result()
    job = lab.launch(servers, 2, *command, *flags, flags=["--max_restarts", 1], OMP_NUM_THREADS=1)
    wait_until(lambda: job.log.count("saved") >= 2, "there are checkpoints")
    os.kill(children_of(job)[victim][0], signal.SIGKILL)
    assert job.result()["weights_sha256"] == calm["weights_sha256"]
    assert "(restart 1 of 1)" in job.log
    assert ("starting the whole job again" in job.log) == whole
    resumed = re.findall(r"resumed from \S+ at step (\d+)", job.log)
    assert [14 <= int(step) < 60 for step in resumed] == [True] * whole
    assert not list(lab.folder.glob("checkpoints/.pserver-*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "roles"), [("sync", "PSERVER"), ("sync", ""), ("stale", ""), ("async", "")]
)
def test_with_the_log_kills_at_any_moment_leave_each_step_taken_once(lab, data, mode, roles):
    """The first kills fall into the set-up, and others into validations and saves."""
    command = [*TRAIN, "--mode", mode, "--batch_size", 4, *RICH, *PACED, "--steps", 400, *LOG]
    command += ["--validate_every", 1, "--incremental_saves", 2]
    job = lab.launch(2, 2, *command, flags=["--max_restarts", 100])
    choices = random.Random(0)
    for _ in range(12):
        time.sleep(choices.uniform(0.5, 2))
        if any(lab.folder.glob("checkpoints/step-3??")):
            break
        # A child may be between its fork and its exec.
        with suppress(OSError, KeyError):
            victim = f"{roles or choices.choice(['PSERVER', 'TRAINER'])} {choices.randrange(2)}"
            os.kill(children_of(job)[victim][0], signal.SIGKILL)
    result = job.result()
    assert job.log.count("starting it again") >= 5
    # Only a kill that happens to fall into a sync trainer's push may send the job back.
    for attempt in job.log.split("starting the whole job again")[:-1]:
        assert (mode, roles) == ("sync", "")
        assert "killed in the middle of a push" in attempt
    manifest = toy.manifest(lab.folder / result["checkpoint"])
    assert manifest["trainer_steps"] == [400, 400]
    head = next(table for table in manifest["tables"] if table["spec"]["name"] == "head")
    assert head["updates"] == (400 if mode == "sync" else 800)
    if roles == "PSERVER":
        assert result["weights_sha256"] == lab.launch(2, 2, *command).result()["weights_sha256"]


def test_a_named_job_that_was_killed_whole_goes_on_from_its_log(lab, data):
    command = [*TRAIN, "--mode", "sync", "--batch_size", 4, *RICH, *PACED, *LOG]
    first = lab.launch(2, 2, *command, SHARDLINE_JOB="name")
    await_passes(first, 18)
    pids = [pid for pid, _ in children_of(first).values()]
    first.kill()
    wait_until(lambda: not any(map(is_running, pids)), "the job has died")
    again = lab.launch(2, 2, *command, SHARDLINE_JOB="name")
    manifest = toy.manifest(lab.folder / again.result()["checkpoint"])
    assert max(table["updates"] for table in manifest["tables"]) == 60
    assert int(re.search(r"rejoined the job after step (\d+)", again.log)[1]) >= 17


def test_a_restarted_pserver_reads_its_graph_again(lab):
    command = ["shardline", "train", "graphsage", "--data", "demo", "--graph_store", "servers"]
    command += ["--steps", 150, "--steps_per_save", 10, "--json", *LOG]
    job = lab.launch(2, 1, *command, flags=["--max_restarts", 1, "--tls"])
    wait_until(lambda: "saved" in job.log, "there is a checkpoint")
    os.kill(children_of(job)["PSERVER 0"][0], signal.SIGKILL)
    assert job.result()["test_accuracy"] > 0.9
    assert "pushes from the log" in (lab.folder / "logs/pserver.0.log").read_text()
    assert "whole job" not in job.log


def test_an_output_outside_a_pservers_folder_is_refused_before_training(lab, data):
    job = ToyJob(lab, "async", [[]], pserver_flags=["--folder", "elsewhere"])
    assert "checkpoints, which is outside its folder" in job.trainers[0].refusal()
    assert not passes(job.trainers[0])


def flip(path):
    data = bytearray(path.read_bytes())
    data[-3] ^= 1
    path.write_bytes(data)


def test_resume_auto_falls_back_past_each_kind_of_damage_and_says_so(lab, data):
    flags = [*RICH, "--steps_per_save", 2, "--keep_checkpoints", 0]
    whole = ToyJob(lab, "sync", [[], []], *flags, "--steps", 10).result()
    folder = lab.folder / "checkpoints"
    newer = folder / "step-10/manifest.json"
    newer.write_text(newer.read_text().replace('"format_version": 3', '"format_version": 4'))
    flip(folder / "step-8/shard-1-of-2.safetensors")
    (folder / "step-6/shard-0-of-2.safetensors").unlink()
    named = ToyJob(lab, "sync", [[], []], *flags, "--resume", "checkpoints/step-8")
    assert "step-8/shard-1-of-2.safetensors is damaged" in named.trainers[0].refusal()

    job = ToyJob(lab, "sync", [[], []], *flags, "--steps", 10, "--resume", "auto")
    assert job.result()["weights_sha256"] == whole["weights_sha256"]
    warnings = re.findall(r"(.*); falling back to the checkpoint before", job.trainers[0].log)
    causes = ["step-10/manifest.json: it has format version 4", "step-8/shard-1", "step-6/shard-0"]
    assert [cause in warning for cause, warning in zip(causes, warnings, strict=True)] == [True] * 3
    assert "step-4 at step 4" in job.trainers[0].log


def test_resume_auto_does_not_start_afresh_if_every_checkpoint_is_damaged(lab, data):
    alone(lab, "--steps", 2).result()
    flip(lab.folder / "alone/step-2/manifest.sha256")
    assert "no checkpoint in alone is whole" in alone(lab, "--resume", "auto").trainers[0].refusal()


def test_retention_keeps_what_a_kept_increment_builds_on(lab, data):
    flags = [
        "--steps",
        12,
        "--steps_per_save",
        1,
        "--incremental_saves",
        3,
        "--keep_checkpoints",
        2,
    ]
    whole = alone(lab, *flags).result()
    kept = {path.name for path in lab.folder.glob("alone/step-*")}
    assert kept == {"step-9", "step-10", "step-11", "step-12"}
    inspected = Process(lab, [TRAIN[0], "inspect", "alone/step-11", "--json"], {}).result()
    assert inspected["builds_on"] == ["step-10", "step-9"]
    assert toy.manifest(lab.folder / "alone/step-12")["parent"] == ""
    resumed = alone(lab, *flags, "--resume", "alone/step-11").result()
    assert resumed["weights_sha256"] == whole["weights_sha256"]


def test_a_resume_finds_its_pauses_when_only_some_trainers_had_reached_one(lab, data):
    flags = ["--validate_every", 1, "--steps", 24]
    job = ToyJob(lab, "async", [[], ["--block_at", 3]], *flags, SHARDLINE_HEARTBEAT_TIMEOUT=10)
    await_passes(job.trainers[0], 8)
    job.trainers[1].signal(signal.SIGTERM)
    (lab.folder / "go").touch()
    first, second = toy.manifest(job.checkpoint())["trainer_steps"]
    assert second < first == 8
    resumed = ToyJob(lab, "async", [[], []], *flags, "--resume", "auto")
    assert toy.manifest(resumed.checkpoint())["trainer_steps"] == [24, 24]


def test_admission_reaches_the_embeddings_and_settings_of_pservers_need_one(lab, data):
    assert not alone(lab, "--steps", 3, "--admit_after", 4).weights()["table"].any()
    assert "this job has none" in alone(lab, *LOG).trainers[0].refusal()


def test_a_run_whose_journal_has_format_1_goes_on(lab):
    """Its pserver and trainer were killed some steps in."""
    shutil.copytree(ROOT / "tests/training/journal_format_1", lab.folder / "checkpoints")
    train = [
        "train",
        "graphsage",
        "--data",
        "demo",
        "--hidden_size",
        1,
        "--samples",
        1,
        "--steps",
        2000,
        "--steps_per_save",
        0,
    ]
    job = lab.launch(1, 1, "shardline", *train, *LOG, "--json", SHARDLINE_JOB="old")
    manifest = toy.manifest(lab.folder / job.result()["checkpoint"])
    assert {table["updates"] for table in manifest["tables"]} == {2000}
    assert int(re.search(r"rejoined the job after step (\d+)", job.log)[1]) > 0
