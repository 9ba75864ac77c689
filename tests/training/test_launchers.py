"""Jobs that other programs start, or that have their variables."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.cluster.harness import PROGRAMS, Process, wait_until

TOOLS = Path(sys.executable).parent
TRAIN = ["train", "graphsage", "--data", "demo", "--hidden_size", 16, "--samples", "5,5"]
TRAIN += ["--epochs", 4, "--json"]


def check_trained(results, mode="allreduce"):
    assert [(result["mode"], result["steps"]) for result in results] == [(mode, 60)] * 2
    assert results[0]["weights_sha256"] == results[1]["weights_sha256"]
    assert results[0]["test_accuracy"] > 0.7


def results_of(process):
    assert process.wait() == 0, process.log
    return [json.loads(line) for line in process.output.splitlines()]


@pytest.mark.parametrize("agent_holds_the_port", [True, False])
def test_torchrun_starts_a_job_that_trains(lab, agent_holds_the_port):
    port = lab.reserve_port()
    command = [TOOLS / "torchrun", "--nproc-per-node=2", "--no-python", "--local-addr=127.0.0.1"]
    if agent_holds_the_port:
        command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    else:
        command += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}"]
    variables = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": int(not agent_holds_the_port)}
    process = Process(lab, [*command, PROGRAMS / "shardline", *TRAIN], variables)
    check_trained(results_of(process))
    assert "trainer 1 of 2, with 0 pservers (from RANK, WORLD_SIZE" in process.log


def test_mpirun_starts_a_job_that_trains(lab):
    command = [TOOLS / "mpirun", "-n", 2, "--oversubscribe", "--allow-run-as-root"]
    command += ["--host", "localhost:2"]
    process = Process(lab, [*command, PROGRAMS / "shardline", *TRAIN], {"OMP_NUM_THREADS": 1})
    check_trained(results_of(process))
    assert "trainer 1 of 2, with 0 pservers (from OMPI_COMM_WORLD_RANK" in process.log


def test_launch_without_pservers_trains_by_allreduce_and_evaluates_so(lab):
    trained = lab.launch(0, 2, "shardline", *TRAIN).result()
    check_trained(
        [trained, json.loads((lab.folder / "logs/trainer.1.log").read_text().splitlines()[-1])]
    )
    command = ["eval", "graphsage", "--data", "demo", "--checkpoint", "checkpoints", "--json"]
    assert (
        lab.launch(0, 3, "shardline", *command).result()["test_accuracy"]
        == trained["test_accuracy"]
    )


def test_sigterm_to_launch_leaves_a_checkpoint(lab):
    launch = lab.launch(
        2, 2, "shardline", *TRAIN, "--epochs", 10**6, "--log_per_step", 5, "--mode", "sync"
    )
    wait_until(lambda: "step 5/" in launch.log, "training is under way")
    launch.signal(signal.SIGTERM)
    assert launch.wait() == 128 + signal.SIGTERM
    result = json.loads(launch.output)
    assert result["stopped"]
    assert lab.shardline("inspect", "checkpoints", "--json").result()["step"] == result["steps"]


@pytest.mark.parametrize("convention", ["paddle", "tensorflow", "slurm", "mindspore"])
def test_each_convention_forms_a_job(lab, convention):
    port = lab.reserve_port()
    endpoints = [f"127.0.0.1:{port}", f"127.0.0.1:{lab.reserve_port()}"]

    collective = {
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
        "PADDLE_TRAINING_ROLE": "TRAINER",
    }

    def variables(rank):
        task = {"cluster": {"worker": endpoints}, "task": {"type": "worker", "index": rank}}
        slurm = {"SLURM_NTASKS": 2, "SLURM_STEP_NODELIST": "localhost", "MASTER_PORT": port}
        return {
            "paddle": {"PADDLE_TRAINER_ID": rank, **collective},
            "tensorflow": {"TF_CONFIG": json.dumps(task)},
            "slurm": {"SLURM_PROCID": rank, "SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, **slurm},
            "mindspore": {"RANK_ID": rank, "RANK_SIZE": 2, "MASTER_PORT": port},
        }[convention]

    trainers = [lab.shardline(*TRAIN, OMP_NUM_THREADS=1, **variables(rank)) for rank in (1, 0)]
    check_trained([trainer.result() for trainer in trainers])


def test_tf_config_names_pservers_too(lab):
    roles = {role: [f"127.0.0.1:{lab.reserve_port()}"] for role in ("chief", "worker", "ps")}
    config = {
        role: json.dumps({"cluster": roles, "task": {"type": role, "index": 0}}) for role in roles
    }
    pserver = lab.shardline("pserver", TF_CONFIG=config["ps"])
    trainers = [
        lab.shardline(*TRAIN, TF_CONFIG=config[role], OMP_NUM_THREADS=1)
        for role in ("chief", "worker")
    ]
    check_trained([trainer.result() for trainer in trainers], "async")
    assert pserver.wait() == 0


@pytest.mark.parametrize(
    ("rank", "awaited"), [(0, "trainer 1 did not join"), (1, "trainer 0 at 127.0.0.1")]
)
def test_a_trainer_that_never_starts_is_named(lab, rank, awaited):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": lab.reserve_port()}
    process = lab.shardline(*TRAIN, RANK=rank, WORLD_SIZE=2, SHARDLINE_START_TIMEOUT=1, **meeting)
    assert process.wait() == 1
    assert awaited in process.log


@pytest.mark.punctual
def test_torchrun_with_two_agents_survives_a_restart_on_one(lab):
    command = [
        TOOLS / "torchrun",
        "--nnodes=2",
        "--max-restarts=3",
        "--no-python",
        "--local-addr=127.0.0.1",
        "--rdzv-backend=c10d",
    ]
    command += [
        f"--rdzv-endpoint=127.0.0.1:{lab.reserve_port()}",
        "--rdzv-id=run",
        "--monitor-interval=0.1",
    ]
    train = [*TRAIN, "--epochs", 60, "--steps_per_save", 20, "--resume", "auto"]
    agents = [
        Process(
            lab,
            [*command, f"--rdzv-conf=is_host={int(host)}", PROGRAMS / "shardline", *train],
            {"OMP_NUM_THREADS": 1},
        )
        for host in (True, False)
    ]
    wait_until((lab.folder / "checkpoints/latest").exists, "there is a checkpoint")
    pid = agents[1].popen.pid
    os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()), signal.SIGKILL)
    first, second = (results_of(agent)[-1] for agent in agents)
    assert (first["steps"], first["weights_sha256"]) == (900, second["weights_sha256"])
    assert all("resumed from" in agent.log for agent in agents)
