"""GraphSAGE from the command line, alone and as a job."""

import json
import re

import pytest

from tests.cluster.harness import PROGRAMS, ROOT, Process

TRAIN = ["train", "graphsage", "--json"]
QUICK = [*TRAIN, "--data", "demo", "--hidden_size", 16, "--samples", "5,5"]


def by_launch(lab, *flags):
    return lab.launch(2, 2, "shardline", *TRAIN, *flags).result()


def by_hand(lab, *flags):
    """With PGL's variables alone, trainers first."""
    ports = f"{lab.reserve_port()},{lab.reserve_port()}"
    job = {"PADDLE_PSERVERS": "127.0.0.1", "PADDLE_PORT": ports, "PADDLE_TRAINERS_NUM": 2}
    processes = [
        lab.shardline(*TRAIN, *flags, TRAINING_ROLE=role, PADDLE_TRAINER_ID=index, **job)
        for role in ("TRAINER", "PSERVER")
        for index in (1, 0)
    ]
    assert [process.wait() for process in processes] == [0] * 4
    assert processes[0].result()["test_accuracy"] == processes[1].result()["test_accuracy"]
    return processes[1].result()


@pytest.mark.punctual
@pytest.mark.parametrize("start", [by_launch, by_hand])
def test_cora_reaches_0_75_on_2_pservers_and_2_trainers(lab, graphs, start):
    assert start(lab, "--data", graphs / "cora/planetoid")["test_accuracy"] >= 0.75


@pytest.mark.parametrize("start", [by_launch, pytest.param(by_hand, marks=pytest.mark.slow)])
def test_facebook_reaches_0_90_with_learned_embeddings(lab, graphs, start):
    folder = graphs / "facebook"
    data = ["--edges", folder / "facebook_edges.csv", "--labels", folder / "facebook_target.csv"]
    result = start(lab, *data, "--label_column", "page_type")
    assert result["test_accuracy"] >= 0.90
    # One process, one shard, and no label column but the checkpoint's.
    again = lab.shardline(
        "eval", "graphsage", *data, "--checkpoint", "checkpoints", "--json"
    ).result()
    assert again["test_accuracy"] == pytest.approx(result["test_accuracy"], abs=5e-4)


def test_blogcatalog_reaches_a_micro_f1_of_0_25_with_no_flag(lab, graphs):
    result = lab.shardline(*TRAIN, "--data", graphs / "blogcatalog").result()
    # Always naming the largest group is right for 1,623 of 10,312 nodes.
    assert result["test_accuracy"] > 0.25
    assert result["test_micro_f1"] >= 0.25


@pytest.mark.parametrize("aggregator", ["mean", "meanpool", "maxpool", "lstm"])
def test_each_aggregator_learns_from_the_neighbors(lab, aggregator):
    flags = [*QUICK, "--graphsage_type", f"graphsage_{aggregator}", "--epochs", 3]
    alone = lab.shardline(*flags, "--samples", "0,0", "--output", "alone").result()["test_accuracy"]
    assert lab.shardline(*flags).result()["test_accuracy"] > alone + 0.1 > 0.5


def test_a_run_that_is_resumed_ends_with_the_same_bits(lab):
    flags = [*QUICK, "--use_features", "false"]
    whole = lab.shardline(*flags, "--steps", 40, "--steps_per_save", 17, "--output", "a").result()
    # From mid-epoch, across the next one, and with the checkpoint's own settings.
    resume = [*TRAIN, "--data", "demo", "--steps", 40, "--num_sample_workers", 5]
    assert lab.shardline(*resume, "--resume", "a/step-17").result() == whole | {
        "checkpoint": "checkpoints/step-40"
    }
    other_seed = lab.shardline(*flags, "--steps", 40, "--seed", 1, "--output", "b").result()
    assert other_seed["weights_sha256"] != whole["weights_sha256"]

    described = lab.shardline("inspect", "a", "--json").result()
    assert (described["kind"], described["step"]) == ("checkpoint", 40)
    assert described["weights_sha256"] == whole["weights_sha256"]
    evaluated = lab.shardline("eval", "graphsage", "--data", "demo", "--checkpoint", "a", "--json")
    assert evaluated.result()["test_accuracy"] == whole["test_accuracy"]


def test_one_trainer_gets_the_same_bits_on_any_number_of_pservers(lab):
    flags = [*QUICK, "--use_features", "false", "--steps", 12, "--overlap_after", -1]
    results = [lab.launch(n, 1, "shardline", *flags).result() for n in (0, 1, 3)]
    assert len({result["weights_sha256"] for result in results}) == 1


def updates(checkpoint):
    manifest = json.loads((checkpoint / "manifest.json").read_text())
    return manifest["trainer_steps"], {table["updates"] for table in manifest["tables"]}


def test_a_job_resumes_on_another_number_of_pservers_and_takes_each_step_once(lab):
    flags = [*QUICK, "--overlap_after", 0, "--overlap_dense", "--resume", "auto"]
    lab.launch(2, 2, "shardline", *flags, "--steps", 30, "--steps_per_save", 10).result()
    steps, counts = updates(lab.folder / "checkpoints/step-10")
    assert counts == {sum(steps)}
    second = lab.launch(3, 2, "shardline", *flags, "--steps", 45)
    assert second.result()["steps"] == 45
    assert "at step 30" in second.log
    assert updates(lab.folder / "checkpoints/latest") == ([45, 45], {90})


def test_a_warm_start_takes_the_weights_and_counts_from_zero(lab):
    first = lab.shardline(*QUICK, "--steps", 5).result()
    (lab.folder / "c.yaml").write_text(f"warm_start_from_dir: {first['checkpoint']}\nnum_epoch: 0")
    warm = lab.shardline(*QUICK, "-c", "c.yaml", "--optimizer", "sgd", "--output", "warm").result()
    assert (warm["steps"], warm["weights_sha256"]) == (0, first["weights_sha256"])

    wider = lab.shardline(*QUICK, "-c", "c.yaml", "--num_class", 9).refusal()
    assert "only 8 of its 10 tables match" in wider
    resized = lab.shardline(*QUICK, "--resume", "checkpoints", "--batch_size", 7).refusal()
    assert "batch_size 128, not 7" in resized


@pytest.mark.parametrize(("train", "trainers", "steps"), [(5, 2, [3, 3]), (2, 3, [1, 1, 1])])
def test_trainers_with_unequal_or_no_batches_finish_and_count_each_sample_once(
    lab, train, trainers, steps
):
    files = {
        "edges": [f"{node} {(node + 2) % 20}" for node in range(20)],
        "labels": [node % 3 for node in range(20)],
        "train": range(train),
        "val": [6],
        "test": range(7, 20),
    }
    for name, lines in files.items():
        (lab.folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))
    flags = [*TRAIN, "--data", ".", "--batch_size", 1, "--epochs", 1]
    result = lab.launch(2, trainers, "shardline", *flags).result()
    assert updates(lab.folder / result["checkpoint"]) == (steps, {train})
    alone = lab.shardline(
        "eval", "graphsage", "--data", ".", "--checkpoint", "checkpoints", "--json"
    )
    assert 0 < result["test_accuracy"] == alone.result()["test_accuracy"] < 1
    assert result["test_accuracy"] * 13 == pytest.approx(round(result["test_accuracy"] * 13))


def test_every_key_of_upstreams_config_works_and_a_flag_beats_it(lab):
    upstream = {
        "hidden_size": 128,
        "num_class": 41,
        "samples": [25, 10],
        "graphsage_type": "graphsage_mean",
        "num_epoch": 10,
        "batch_size": 128,
        "num_sample_workers": 10,
        "optimizer": "adam",
        "lr": 0.01,
        "warm_start_from_dir": None,
        "steps_per_save": 1000,
        "log_per_step": 1,
        "save_path": "./saved",
        "log_dir": "./logs",
        "CPU_NUM": 2,
    }
    (lab.folder / "c.yaml").write_text(
        "".join(f"{k}: {json.dumps(v)}\n" for k, v in upstream.items())
    )
    process = lab.shardline(*TRAIN, "--data", "demo", "-c", "c.yaml", "--epochs", 1)
    assert process.result()["checkpoint"] == "./saved/step-15"  # 3,600 samples, 256 at a time.
    assert len(re.findall(r"step \d+/15", (lab.folder / "logs/workerlog.0").read_text())) == 15
    tables = lab.shardline("inspect", "saved", "--json").result()["tables"]
    assert {table["name"]: table["shape"] for table in tables}["head.weight"] == "[256, 41]"


def test_the_shipped_config_states_the_defaults(lab):
    flags = [*TRAIN, "--data", "demo", "--steps", 3]
    shipped = lab.shardline(*flags, "--config", ROOT / "models/graphsage/config.yaml").result()
    assert shipped["weights_sha256"] == lab.shardline(*flags).result()["weights_sha256"]


def test_a_config_that_sets_nothing_is_pointed_out(lab):
    (lab.folder / "blank.yaml").write_text("# lr: 0.1\n")
    run = lab.shardline(*QUICK, "--steps", 1, "--config", "blank.yaml")
    assert run.result()["steps"] == 1
    assert "blank.yaml sets nothing" in run.log


def test_the_lean_pserver_serves_a_model(lab):
    job = lab.job()
    pserver = job.start_pserver(0)
    trainer = Process(lab, [PROGRAMS / "shardline", *QUICK, "--steps", 3], job.role("TRAINER"))
    assert trainer.result()["steps"] == 3
    assert pserver.wait() == 0


def test_weights_that_diverge_stop_the_run(lab):
    process = lab.shardline(*QUICK, "--optimizer", "sgd", "--lr", 1e38, "--weight_decay", 1e30)
    assert process.wait() == 1
    assert "10 steps in a row" in process.log
    assert [path.name for path in (lab.folder / "checkpoints").iterdir()] == ["metrics"]
