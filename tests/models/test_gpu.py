"""Whole jobs on a GPU against the same jobs on the CPU. The simulated GPUs are always there."""

import collections
import json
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
from tests.models import updates
from tests.models.runs import weights
from tests.training.toy import MODES

SIMULATED = PROGRAMS / "simulated_shardline"
GRAPHSAGE = ["train", "graphsage", "--json", "--data", "demo", "--hidden_size", 8]
GRAPHSAGE += ["--samples", "3,3", "--optimizer", "sgd", "--lr", 0.1]
# The tests' other processes see no GPU. TF32 would round far more coarsely than the CPU does.
VISIBLE = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")}
VISIBLE |= {"NVIDIA_TF32_OVERRIDE": 0}
ON_CPU = {}
Counts = collections.namedtuple("Counts", "launches waits to_device to_host")


@pytest.fixture(params=["simulated", "real"])
def program(request):
    if request.param == "real" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return SIMULATED if request.param == "simulated" else PROGRAMS / "shardline"


def run(lab, program, *arguments, job=None):
    launch = [program, "launch", "--servers", job[0], "--trainers", job[1], "--"] if job else []
    return Process(lab, [*launch, program, *arguments], VISIBLE)


def on_cpu(lab, flags, trainers):
    """The loss, and the weights before and after. They are the same in every mode."""
    if (flags, trainers) not in ON_CPU:
        train = [SIMULATED, *flags, "--device", "cpu", "--output"]
        job = (0, trainers) if trainers > 1 else None
        # Only an embedding's rows depend on which samples the trainers have seen.
        wide = job if "--use_features=false" in flags else None
        untrained = run(lab, *train, "untrained", "--lr", 0, job=wide).result()
        trained = run(lab, *train, "cpu", job=job).result()
        ON_CPU[flags, trainers] = trained["loss"], weights(lab, untrained), weights(lab, trained)
    return ON_CPU[flags, trainers]


def assert_trains_alike(lab, program, *flags, job=None, how=(), real=updates.CLOSE):
    """Compares each tensor's update. Only the GPU's run gets `how`. Returns its log."""
    loss, untrained, expected = on_cpu(lab, flags, job[1] if job else 1)
    process = run(lab, program, *flags, *how, "--output", "gpu", job=job)
    gpu = process.result()
    assert re.search(r"computing on (cuda|simulated):0", process.log)
    assert gpu["loss"] == pytest.approx(loss, rel=1e-5 if real == updates.CLOSE else 1e-3)
    # The simulated GPUs round nearly as the CPU does. `real` is the tolerance for others.
    bound, order = updates.Tolerance(1e-4) if program == SIMULATED else real
    found = weights(lab, gpu)
    error, tensor = updates.worst_error(untrained, expected, found, order)
    assert error <= bound, tensor
    return process.log


def test_a_wrong_update_shows_where_the_weights_agree():
    random = np.random.default_rng(0)
    first = {name: random.normal(size=9).astype(np.float32) for name in ("a", "b", "unused")}
    step = {"a": 1e-3, "b": 1e-4, "unused": 0}

    def trained(**factors):
        return {name: first[name] + np.float32(factors.get(name, 1) * step[name]) for name in first}

    assert updates.worst_error(first, trained(), trained())[0] == 0
    for factor, expected in {0: 1, 1.1: 0.1, -1: 2, np.nan: np.inf}.items():
        error, tensor = updates.worst_error(first, trained(), trained(b=factor))
        assert (error, tensor) == (pytest.approx(expected, abs=0.01), "b")
    with pytest.raises(ValueError, match="learned nothing"):
        updates.worst_error(first, first, first)


@pytest.mark.parametrize("kind", ["mean", "maxpool", "lstm"])
def test_graphsage(lab, program, kind):
    flags = ["--graphsage_type", f"graphsage_{kind}", "--steps", 3]
    assert_trains_alike(lab, program, *GRAPHSAGE, *flags)


def test_minkunet_with_batch_norm_over_two_trainers(lab, program):
    minkunet.save_scans(lab, a=12, b=5)
    flags = [*minkunet.SMALL, "--data", "scans", "--steps", 1, "--batch_size", 1]
    assert_trains_alike(lab, program, *flags, job=(0, 2), real=updates.DEEP)


def test_minkunet_merges_points_on_the_gpu_as_on_the_host(lab, program):
    random = np.random.default_rng(0)
    points = random.uniform(-3, 3, (40, 3)).repeat(3, 0) + random.uniform(0, 0.02, (120, 3))
    labels = np.where(random.random(120) < 0.1, 4, random.integers(0, 4, 40).repeat(3))
    points[7] = np.nan
    np.savez(lab.folder / "scan.npz", points=points, labels=labels, colors=random.random((120, 3)))
    flags = [*minkunet.SMALL, "--data", "scan.npz", "--steps", 1, "--batch_size", 1]
    assert_trains_alike(lab, program, *flags, real=updates.DEEP)
    predict = ["predict", "minkunet", "--data", "scan.npz", "--checkpoint", "gpu", "--json"]
    cpu, gpu = (
        run(lab, program, *predict, "--device", each, "--output", f"on_{each}").result()
        for each in ("cpu", "cuda")
    )
    assert gpu["test_accuracy"] == cpu["test_accuracy"]
    np.testing.assert_equal(
        *(np.load(lab.folder / f"on_{each}/scan.pred.npy") for each in ("cuda", "cpu"))
    )


def test_minkunet_in_bfloat16_and_tf32(lab, program):
    minkunet.save_scans(lab, a=40, b=30)
    flags = [*minkunet.SMALL, "--data", "scans", "--steps", 1, "--batch_size", 2]
    exact = run(lab, program, *flags, "--device", "cpu").result()
    rounded = run(lab, program, *flags, "--bf16", "--output", "rounded").result()
    assert 1e-6 < abs(rounded["loss"] / exact["loss"] - 1) < 0.05
    lab.variables["TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"] = 1
    tf32 = run(lab, program, *flags, "--output", "tf32").result()
    assert 1e-6 < abs(tf32["loss"] / exact["loss"] - 1) < 0.01
    predict = ["predict", "minkunet", "--data", "scans", "--checkpoint", rounded["checkpoint"]]
    assert run(lab, program, *predict, "--output", "out", "--bf16", "--json").result()["samples"]


def test_bmn(lab, program):
    bmn.save_videos(lab.folder / "videos")
    flags = ["--data", "videos", "--steps", 2, "--batch_size", 4, "--optimizer", "sgd"]
    assert_trains_alike(lab, program, *bmn.SMALL, *flags, real=updates.WIDE)


def test_psenet(lab, program):
    psenet.save_images(lab.folder / "data/images", lab.folder / "data/gt")
    flags = ["--data", "data", "--train_images", "1-2", "--test_images", "3-4", "--steps", 2]
    assert_trains_alike(lab, program, *psenet.SMALL, *flags, "--batch_size", 2, real=updates.DEEP)


@pytest.mark.parametrize("mode", MODES)
def test_embeddings_and_weights_travel_in_every_mode(lab, program, mode):
    # Only lockstep makes the steps of two trainers repeatable.
    job = 0 if mode == "allreduce" else 1, 2 if mode in ("sync", "allreduce", "hybrid") else 1
    flags = [*GRAPHSAGE, "--use_features=false", "--steps", 3, "--geo_steps", 2]
    log = assert_trains_alike(lab, program, *flags, job=job, how=["--mode", mode])
    if program == SIMULATED:
        assert ("summing gradients with NCCL" in log) == (mode in ("allreduce", "hybrid"))


def test_trainers_that_share_a_gpu_do_without_nccl(lab):
    flags = [*GRAPHSAGE, "--steps", 2]
    assert "NCCL is not used" in assert_trains_alike(lab, SIMULATED, *flags, job=(0, 3))


def test_one_trainer_sums_as_several_do_and_profiles_its_last_steps(lab, program):
    flags = [*GRAPHSAGE, "--graphsage_type", "graphsage_mean", "--steps", 3]
    how = ["--mode", "allreduce", "--profile_steps", 2]
    assert "summing gradients with NCCL" in assert_trains_alike(lab, program, *flags, how=how)
    trace = json.loads((lab.folder / "gpu/metrics/trainer-0/trace.json").read_text())
    names = [event["name"] for event in trace["traceEvents"]]
    assert names.count("aten::cross_entropy_loss") == 2


def count_on_simulated_gpus(lab, *flags, servers=0):
    """Of trainer 0 or 1, for each step from the third on: what each named range added up to."""
    launch = [SIMULATED, "launch", "--servers", servers, "--trainers", 2, "--", SIMULATED]
    variables = VISIBLE | {"SIMULATED_GPU_COUNTS": lab.folder / "counts"}
    result = Process(lab, [*launch, *flags, "--steps", 4], variables).result()
    steps = []
    for path in lab.folder.glob("counts.*"):
        own, sums, last = [], collections.defaultdict(lambda: np.zeros(4, int)), 0
        for name, *numbers in map(str.split, path.read_text().splitlines()):
            before, after = np.array(numbers, int).reshape(2, 4)
            sums[name.removeprefix("shardline::")] += after - before
            if name == "shardline::step":
                own.append(
                    {key: Counts(*value) for key, value in (sums | {"all": after - last}).items()}
                )
                sums.clear()
                last = after
        steps += own[2:]
    assert len(steps) == 4
    return steps, np.array([tensor.nbytes for tensor in weights(lab, result).values()])


def flags_of(lab, model):
    if model == "minkunet":
        minkunet.save_scans(lab, a=12, b=5)
        return [*minkunet.SMALL, "--data", "scans", "--batch_size", 1, "--epochs", 4]
    if model == "bmn":
        bmn.save_videos(lab.folder / "videos")
        return [*bmn.SMALL, "--data", "videos", "--batch_size", 2]
    if model == "psenet":
        psenet.save_images(lab.folder / "data/images", lab.folder / "data/gt")
        return [
            *psenet.SMALL,
            "--data",
            "data",
            "--train_images",
            "1-2",
            "--test_images",
            "3-4",
            "--batch_size",
            1,
            "--epochs",
            4,
        ]
    return [*GRAPHSAGE, "--hidden_size", 512, "--batch_size", 4]


@pytest.mark.parametrize("model", ["graphsage", "minkunet", "bmn", "psenet"])
def test_an_allreduce_step_keeps_to_its_budget(lab, model):
    steps, sizes = count_on_simulated_gpus(
        lab, *flags_of(lab, model), "--clip_norm", 1, "--bucket_mb", 0.01
    )
    # At most five of 16 bytes for each 64 KB of a tensor, and the model's own counts.
    summaries = 5 * 16 * np.ceil(sizes / 2**16).sum() + 1024
    for step in steps:
        assert step["step"].launches <= 4
        assert sum(counts.waits for name, counts in step.items() if name != "all") == 2
        assert step["all"].to_host <= summaries < sizes.sum() / 10
        assert step["overlap"].launches > 0
        assert ("batch_norm" in step) == (model == "minkunet")


def test_a_sync_step_moves_each_weight_once_each_way_and_waits_twice(lab):
    steps, sizes = count_on_simulated_gpus(
        lab, *flags_of(lab, "graphsage"), "--mode", "sync", servers=1
    )
    for step in steps:
        assert (step["step"].launches, step["fetch"].launches) == (2, 1)
        assert (step["step"].waits, step["fetch"].waits) == (2, 0)
        assert sizes.sum() <= step["step"].to_host < 1.1 * sizes.sum()
        assert sizes.sum() <= step["fetch"].to_device < 1.1 * sizes.sum()


@pytest.mark.parametrize("precision", [[], ["--bf16"]], ids=str)
def test_a_minkunet34c_step_keeps_to_its_budget(lab, precision, record_property):
    # Two points that lie apart at every level, so that each kernel map is sorted.
    np.savez(lab.folder / "scan.npz", points=[[0.0, 0, 0], [9, 0, 0]], labels=[0, 1])
    command = [SIMULATED, "train", "minkunet", "--data", "scan.npz", "--augment=false", "--json"]
    variables = {"SIMULATED_GPU_COUNTS": lab.folder / "counts"}
    process = Process(lab, [*command, "--batch_size", 2, "--steps", 2, *precision], variables)
    process.result()
    assert "MinkUNet34C" in process.log
    (path,) = lab.folder.glob("counts.*")
    ends = [line.split()[5:] for line in path.read_text().splitlines() if "::step" in line]
    step = Counts(*np.diff(np.array(ends, int), axis=0)[-1].tolist())
    record_property("step", step._asdict())
    assert 63 * 6 < step.launches <= 1000
    assert step.waits <= 8


@pytest.mark.parametrize(
    ("free_bytes", "says"),
    [
        (2**30, "kept and sampled on the GPU"),
        (1_600_000, "features but not its edges"),
        (9, "no room"),
    ],
)
def test_graphsage_keeps_what_fits_of_its_graph_on_the_gpu(lab, free_bytes, says):
    """The demo graph's features have 768,000 bytes."""
    flags = *GRAPHSAGE, "--steps", 3
    lab.variables["SIMULATED_GPU_FREE_BYTES"] = free_bytes
    assert says in assert_trains_alike(lab, SIMULATED, *flags)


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


@pytest.mark.punctual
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
