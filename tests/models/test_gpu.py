"""Whole jobs on a GPU against the same jobs on the CPU. The simulated GPUs are always there."""

import os
import re
import signal

import numpy as np
import pytest
import torch

from tests.cluster.harness import PROGRAMS, Process, wait_until
from tests.models import test_bmn_training as bmn
from tests.models import test_minkunet_training as minkunet
from tests.models import test_psenet_training as psenet
from tests.models.runs import weights
from tests.training.toy import MODES

SIMULATED = PROGRAMS / "simulated_shardline"
GRAPHSAGE = ["train", "graphsage", "--json", "--data", "demo", "--hidden_size", 8]
GRAPHSAGE += ["--samples", "3,3", "--optimizer", "sgd", "--lr", 0.1]
# The tests' other processes see no GPU. TF32 would round far more coarsely than the CPU does.
VISIBLE = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")}
VISIBLE |= {"NVIDIA_TF32_OVERRIDE": 0}


@pytest.fixture(params=["simulated", "real"])
def program(request):
    if request.param == "real" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return SIMULATED if request.param == "simulated" else PROGRAMS / "shardline"


def run(lab, program, *arguments, job=None):
    launch = [program, "launch", "--servers", job[0], "--trainers", job[1], "--"] if job else []
    return Process(lab, [*launch, program, *arguments], VISIBLE)


def assert_trains_alike(lab, program, *flags, job=None, bound=1e-3):
    """Returns the GPU's log."""
    cpu = run(lab, program, *flags, "--device", "cpu", "--output", "cpu", job=job).result()
    process = run(lab, program, *flags, "--output", "gpu", job=job)
    gpu = process.result()
    assert re.search(r"computing on (cuda|simulated):0", process.log)
    assert gpu["loss"] == pytest.approx(cpu["loss"], rel=bound)
    expected, found = weights(lab, cpu), weights(lab, gpu)
    assert expected.keys() == found.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=bound, atol=bound, err_msg=name)
    return process.log


@pytest.mark.parametrize("kind", ["mean", "maxpool", "lstm"])
def test_graphsage(lab, program, kind):
    flags = ["--graphsage_type", f"graphsage_{kind}", "--steps", 3]
    assert_trains_alike(lab, program, *GRAPHSAGE, *flags, bound=1e-5)


def test_minkunet_with_batch_norm_over_two_trainers(lab, program):
    minkunet.save_scans(lab, a=12, b=5)
    flags = [*minkunet.SMALL, "--data", "scans", "--steps", 1, "--batch_size", 1]
    assert_trains_alike(lab, program, *flags, job=(0, 2))


def test_minkunet_in_bfloat16(lab, program):
    minkunet.save_scans(lab, a=40, b=30)
    flags = [*minkunet.SMALL, "--data", "scans", "--steps", 1, "--batch_size", 2]
    exact = run(lab, program, *flags, "--device", "cpu").result()
    rounded = run(lab, program, *flags, "--bf16").result()
    assert 1e-6 < abs(rounded["loss"] / exact["loss"] - 1) < 0.05
    predict = ["predict", "minkunet", "--data", "scans", "--checkpoint", rounded["checkpoint"]]
    assert run(lab, program, *predict, "--output", "out", "--bf16", "--json").result()["samples"]


def test_bmn(lab, program):
    bmn.save_videos(lab.folder / "videos")
    flags = ["--data", "videos", "--steps", 2, "--batch_size", 4, "--optimizer", "sgd"]
    assert_trains_alike(lab, program, *bmn.SMALL, *flags)


def test_psenet(lab, program):
    psenet.save_images(lab.folder / "data/images", lab.folder / "data/gt")
    flags = ["--data", "data", "--train_images", "1-2", "--test_images", "3-4", "--steps", 2]
    assert_trains_alike(lab, program, *psenet.SMALL, *flags, "--batch_size", 2)


@pytest.mark.parametrize("mode", MODES)
def test_embeddings_and_weights_travel_in_every_mode(lab, program, mode):
    # Only lockstep makes the steps of two trainers repeatable.
    job = 0 if mode == "allreduce" else 1, 2 if mode in ("sync", "allreduce", "hybrid") else 1
    flags = [*GRAPHSAGE, "--use_features=false", "--mode", mode, "--steps", 3, "--geo_steps", 2]
    log = assert_trains_alike(lab, program, *flags, job=job, bound=1e-5)
    if program == SIMULATED:
        assert ("summing gradients with NCCL" in log) == (mode in ("allreduce", "hybrid"))


def test_trainers_that_share_a_gpu_do_without_nccl(lab):
    flags = [*GRAPHSAGE, "--steps", 2]
    assert "NCCL is not used" in assert_trains_alike(lab, SIMULATED, *flags, job=(0, 3), bound=1e-5)


def start_pair(lab, devices, *flags):
    variables = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": lab.reserve_port()}
    variables |= {"SHARDLINE_HEARTBEAT_TIMEOUT": 5, "SLURM_LOCALID": 0}
    command = [SIMULATED, *GRAPHSAGE, *flags, "--device"]
    return [
        Process(lab, [*command, device], variables | {"RANK": rank, "LOCAL_RANK": 1 - rank})
        for rank, device in enumerate(devices)
    ]


def test_the_local_rank_picks_the_gpu_and_a_cpu_can_join(lab):
    gpu, cpu = start_pair(lab, ["cuda", "cpu"], "--steps", 2)
    assert gpu.result()["weights_sha256"] == cpu.result()["weights_sha256"]
    assert "computing on simulated:1" in gpu.log
    assert "NCCL is not used" in gpu.log


@pytest.mark.exclusive
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_trainer_is_named(lab, fault):
    survivor, lost = start_pair(lab, ["cuda", "cuda"], "--epochs", 1000, "--log_per_step", 1)
    wait_until(lambda: "step 2/" in survivor.log, "it trains")
    lost.signal(fault)
    assert survivor.wait() == 1
    assert "trainer 1" in survivor.log.splitlines()[-1]


@pytest.mark.parametrize(
    "flags", [["--max_points", 3, "--max_voxels", 99], ["--reduce", "mean"], ["--quantize"]]
)
def test_voxelize(lab, program, flags):
    np.savez(lab.folder / "cloud.npz", points=np.random.default_rng(0).uniform(0, 6, (900, 3)))
    command = ["voxelize", "cloud.npz", "--voxel_size", 1, "--json", *flags]
    cpu, gpu = (
        run(lab, program, *command, "--device", device, "--output", f"{device}.npz").result()
        for device in ("cpu", "cuda")
    )
    assert gpu == cpu
    np.testing.assert_equal(*(dict(np.load(lab.folder / f"{d}.npz")) for d in ("cuda", "cpu")))


def test_without_a_gpu_auto_says_why_and_a_pserver_does_not_mind(lab):
    alone = lab.shardline(*GRAPHSAGE, "--steps", 1)
    alone.result()
    reason = "no GPU was found" if torch.version.cuda else "this build has no CUDA support"
    assert f"computing on the CPU, as {reason}" in alone.log
    assert f"--device cuda: {reason}" in lab.shardline(*GRAPHSAGE, "--device", "cuda").refusal()

    job = lab.job()
    command = [*GRAPHSAGE, "--steps", 1, "--device", "cuda", "--output", "job"]
    role = job.role("PSERVER", POD_IP="127.0.0.1", PADDLE_PORT=job.ports[0])
    pserver = lab.shardline(*command, **role)
    Process(lab, [SIMULATED, *command], job.role("TRAINER", PADDLE_TRAINER_ID=0)).result()
    assert pserver.wait() == 0
