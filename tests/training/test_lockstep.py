"""sync, allreduce and hybrid against PyTorch in float64."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from tests.python.jobs import run_job
from tests.training import ddp_rank, toy
from tests.training.toy import LOCKSTEP, ToyJob, Twin, alone, batches_of, sized, worst_error

# A bucket then has about two tensors.
STEPS = ["--steps", 20, "--bucket_mb", 0.00005]


@pytest.mark.parametrize("norm", [False, True])
@pytest.mark.parametrize("sizes", [(3, 8), (7, 1, 3)])
@pytest.mark.parametrize("mode", LOCKSTEP)
def test_unequal_batches_equal_one_process_on_the_joined_batch(
    lab, data, mode, sizes, norm, record_property
):
    flags = [*STEPS, f"--batch_norm={norm}"]
    one = alone(lab, *flags, "--batch_size", sum(sizes))
    weights = ToyJob(lab, mode, sized(*sizes), *flags).weights()
    twin = Twin(data, nn.BatchNorm1d if norm else None).fit(batches_of(one))
    errors = [worst_error(weights, one.weights()), worst_error(weights, twin.weights())]
    record_property("errors", errors)
    assert max(errors) < 1e-5


@pytest.mark.parametrize("sizes", [(3, 8), (7, 1, 3)])
@pytest.mark.parametrize("mode", ["allreduce", "hybrid"])
def test_gloo_sums_as_shared_memory_does(lab, data, mode, sizes):
    weights = []
    for shared, way in enumerate(["with Gloo", "in shared memory"]):
        flags = [*STEPS, "--batch_norm", "--output", shared]
        job = ToyJob(lab, mode, sized(*sizes), *flags, SHARDLINE_SHARED_MEMORY=shared)
        weights.append(job.weights())
        assert all(f"summing gradients {way}" in trainer.log for trainer in job.trainers)
    # Only with more than two terms does their order matter.
    assert worst_error(*weights) <= (0 if len(sizes) == 2 else 1e-5)


@pytest.mark.parametrize("norm", ["none", "own", "joint"])
@pytest.mark.parametrize("trainers", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_equal_batches_equal_distributed_data_parallel(lab, data, trainers, norm, record_property):
    flags = [*STEPS, f"--batch_norm={norm != 'none'}", f"--sync_batch_norm={norm == 'joint'}"]
    jobs = [
        ToyJob(lab, mode, sized(*[10] * trainers), *flags, "--output", mode) for mode in LOCKSTEP
    ]
    ours = [job.weights() for job in jobs]
    batches = [toy.passes(trainer) for trainer in jobs[0].trainers]
    (lab.folder / "batches.json").write_text(json.dumps(batches))

    lab.variables["GLOO_SOCKET_IFNAME"] = "lo"
    run_job(lab, 0, trainers, ddp_rank.train, lab.folder, norm)
    # Unsynchronised, DDP's ranks have their own running statistics, and ours are their mean.
    each = [load_file(lab.folder / f"ddp-{rank}.safetensors") for rank in range(trainers)]
    theirs = {name: sum(weights[name] for weights in each) / trainers for name in each[0]}
    errors = [worst_error(weights, theirs) for weights in ours]
    record_property("errors", errors)
    assert max(errors) < 1e-5


@pytest.mark.parametrize("mode", LOCKSTEP)
def test_trainers_with_no_samples_hold_nobody_up_in_batch_norm(lab, mode):
    # Steps of 10 and 2 samples, the second leaving trainer 1 none. Some batches have no points.
    toy.generate(lab.folder, samples=12)
    job = ToyJob(lab, mode, sized(4, 1, 5), *STEPS, "--batch_norm")
    one = alone(lab, *STEPS, "--batch_norm", "--batch_size", 10)
    assert worst_error(job.weights(), one.weights()) < 1e-5
    assert [len(toy.passes(trainer)) for trainer in job.trainers] == [20, 10, 20]


@pytest.mark.parametrize("mode", LOCKSTEP)
def test_accumulated_batches_count_by_the_weights_that_the_model_gives(lab, data, mode):
    job = ToyJob(lab, mode, sized(1, 3), *STEPS, "--weighted", "--accumulate", 4)
    twin = Twin(data, weighted=True).fit(batches_of(alone(lab, *STEPS, "--batch_size", 16)))
    assert worst_error(job.weights(), twin.weights()) < 1e-5
    assert max(map(len, toy.passes(job.trainers[1]))) == 3


@pytest.mark.parametrize("mode", LOCKSTEP)
def test_a_parameter_that_no_trainer_used_is_not_updated(lab, data, mode):
    flags = [*STEPS, "--optimizer", "momentum", "--weight_decay", 0.1, "--lr", 0.01]
    job = ToyJob(lab, mode, sized(2, 2), *flags)
    with_rare = sum(any(s % 11 == 0 for s in batch) for batch in batches_of(alone(lab, *STEPS)))
    updates = {t["spec"]["name"]: t["updates"] for t in toy.manifest(job.checkpoint())["tables"]}
    assert (updates["spare"], updates["rare"], updates["head"]) == (0, with_rare, 20)
    assert 0 < with_rare < 20
    assert job.weights()["spare"].tolist() == [1, 1]


@pytest.mark.parametrize("mode", ["allreduce", "hybrid"])
def test_the_mean_gradient_is_clipped_by_one_norm_as_pytorch_does(lab, data, mode):
    job = ToyJob(lab, mode, sized(3, 8), *STEPS, "--clip_norm", 0.5)
    one = alone(lab, *STEPS, "--batch_size", 11, "--clip_norm", 0.5)
    clipped = Twin(data).fit(batches_of(one), clip_norm=0.5).weights()
    assert worst_error(job.weights(), clipped) < 1e-5
    assert worst_error(one.weights(), clipped) < 1e-5
    assert worst_error(Twin(data).fit(batches_of(one)).weights(), clipped) > 0.01


@pytest.mark.parametrize("mode", LOCKSTEP)
def test_all_skip_a_step_in_which_one_gradient_is_not_finite(lab, data, mode):
    data["grids"][17] = torch.nan
    save_file(data, lab.folder / "toy.safetensors")
    job = ToyJob(lab, mode, sized(3, 8), *STEPS, "--batch_norm")
    batches = batches_of(alone(lab, *STEPS, "--batch_size", 11))
    good = [batch for batch in batches if 17 not in batch]
    assert worst_error(job.weights(), Twin(data, nn.BatchNorm1d).fit(good).weights()) < 1e-5
    assert [trainer.result()["skipped_steps"] for trainer in job.trainers] == [20 - len(good)] * 2
    assert len(good) < 20


@pytest.mark.parametrize("mode", toy.MODES)
def test_all_start_from_the_weights_of_trainer_0(lab, data, mode):
    job = ToyJob(lab, mode, [[], ["--offset", 1]], "--epochs", 0)
    assert torch.equal(job.weights()["head"], data["head"])
    assert job.result()["test_score"] == alone(lab, "--epochs", 0).result()["test_score"]


@pytest.mark.parametrize(
    ("flags", "difference"),
    [
        (["--spare", 3], "spare of shape [2], but trainer 2 has spare of shape [3]"),
        (["--batch_norm"], "table with rows of 4, but trainer 2 has grid_norm.weight"),
        (["--lr", 1], "lr 0.05, but trainer 2 has lr 1"),
    ],
)
def test_every_trainer_refuses_when_one_differs(lab, data, flags, difference):
    for trainer in ToyJob(lab, "allreduce", [[], [], flags]).trainers:
        assert difference in trainer.refusal()
