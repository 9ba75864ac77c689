"""The Slurm back end, against real slurmctld and slurmd."""

import json
import re
import signal
import time

import pytest

from tests.cluster.harness import PROGRAMS, Process, wait_until
from tests.launcher.jobs import STEADY, TRAIN, await_shown, local_weights, shown

pytestmark = pytest.mark.cluster


def number_of(job):
    await_shown(job, "as Slurm's job")
    return re.search(r"as Slurm's job (\d+)", job.log)[1]


def test_a_dry_run_is_the_script_that_slurm_gets(slurm):
    comment = 'it\'s "a" $(b); #c \\'
    flags = ["--id=exact", "--log_dir=logs", "--time=5", f"--sbatch_options=--comment={comment}"]
    dry = slurm.start(2, 2, "sleep", 100, flags=[*flags, "--dry_run"])
    assert dry.wait() == 0
    assert not slurm.site.run("squeue", "--noheader", "--name=exact")
    job = slurm.start(2, 2, "sleep", 100, flags=[*flags, "--detach"])
    assert (job.wait(), job.output) == (0, "exact\n")
    number = number_of(job)
    assert slurm.site.run("scontrol", "write", "batch_script", number, "-") == dry.output
    described = slurm.site.run("squeue", "--noheader", "--jobs", number, "--format=%l %k")
    assert described == f"5:00 {comment}\n"
    assert slurm("stop", number).wait() == 0
    assert not slurm.site.run("squeue", "--noheader", "--name=exact")


def test_roles_with_different_needs_get_their_own_cores_memory_and_gpus(lab, slurm):
    script = """echo "$SLURMD_NODENAME $OMP_NUM_THREADS $PADDLE_LOCAL_RANK $CUDA_VISIBLE_DEVICES"
    until [ -e go ]; do sleep 0.1; done; CUDA_VISIBLE_DEVICES= exec "$@" """
    flags = ["--server_memory=3G", "--trainer_cpus=2", "--trainer_memory=1G", "--trainer_gpus=1"]
    command = ["sh", "-c", script, "sh", *TRAIN, "--json"]
    job = slurm.start(2, 2, *command, flags=[*flags, "--log_dir=logs"], OMP_WAIT_POLICY="passive")
    wait_until(lambda: len(slurm.processes()) >= 4, "all have started")
    granted = re.findall(r" TRES=(\S+)", slurm.site.run("scontrol", "show", "job", number_of(job)))
    assert [tres.split(",")[:2] for tres in granted] == [["cpu=2", "mem=6G"], ["cpu=4", "mem=2G"]]
    (lab.folder / "go").touch()
    assert job.result()["test_accuracy"] > 0.9
    seen = {p.stem: p.read_text().splitlines()[0].split() for p in lab.folder.glob("logs/*.log")}
    assert seen["pserver.0"][1:] == ["1", "0"]
    # Each trainer finds a GPU of its own by its local rank.
    trainers = [seen["trainer.0"], seen["trainer.1"]]
    assert [threads for _, threads, _, _ in trainers] == ["2", "2"]
    assert len({(node, gpus.split(",")[int(rank)]) for node, _, rank, gpus in trainers}) == 2


def test_pservers_are_spread_over_the_nodes(slurm):
    job = slurm.start(2, 6, "sh", "-c", 'echo "$PADDLE_PSERVERS_IP_PORT_LIST"')
    assert job.wait() == 0, shown(job)
    hosts = [endpoint.split(":")[0] for endpoint in job.output.strip().split(",")]
    assert hosts == [slurm.site.nodes[name].address for name in ("n1", "n2")]
    nodes = [process["host"] for process in slurm.status()["processes"]]
    assert nodes == ["n1", "n2", "n1", "n1", "n1", "n2", "n2", "n2"]


@pytest.mark.parametrize(("partition", "cpus"), [("main", 1), ("graceful", 1), ("main", 2)])
def test_a_preempted_job_saves_and_is_requeued_and_ends_with_the_same_bits(
    lab, slurm, partition, cpus
):
    job = slurm.start(2, 2, *STEADY, flags=["--partition", partition, f"--server_cpus={cpus}"])
    await_shown(job, "step 10/")
    urgent = ["--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null"]
    slurm.site.run("sbatch", *urgent, "--wrap=true")
    await_shown(job, "stopped on request")

    # Only backfill starts a heterogeneous job, and it does not run while the cluster is quiet.
    def has_resumed():
        slurm.site.run(
            "sbatch", "--partition=urgent", "--output=/dev/null", "--hold", "--wrap=true"
        )
        time.sleep(1)
        return "resumed from" in job.log

    wait_until(has_resumed, "the job has resumed")
    result = job.result()
    stopped_at = re.search(r"stopped on request after step (\d+)", job.log)[1]
    assert f"at step {stopped_at}\n" in job.log
    assert {process["restarts"] for process in slurm.status()["processes"]} == {1}
    assert result["weights_sha256"] == local_weights(lab, 2, *STEADY)


def test_scancel_saves_a_checkpoint_and_does_not_requeue(lab, slurm):
    job = slurm.start(1, 1, *TRAIN, "--steps=1000000", "--log_per_step=5")
    await_shown(job, "step 5/")
    slurm.site.run("scancel", number_of(job))
    assert job.wait() == 128 + signal.SIGTERM
    assert list(lab.folder.glob("checkpoints/step-*/manifest.json"))
    assert not slurm.processes()
    assert not slurm.site.run("squeue", "--noheader")


def test_a_job_outlives_its_launchers_terminal(lab, slurm):
    job = slurm.start(0, 1, "sh", "-c", "echo up; until [ -e go ]; do sleep 0.1; done; echo done")
    await_shown(job, "up\n")
    job.signal(signal.SIGHUP)
    assert job.wait() == 128 + signal.SIGHUP
    follower = slurm("logs", "test", "--follow")
    (lab.folder / "go").touch()
    assert (follower.wait(), follower.output) == (0, "up\ndone\n")
    assert slurm.status()["state"] == "succeeded"


def test_a_job_that_never_starts_says_why_and_is_withdrawn(slurm):
    job = slurm.start(0, 1, "true", flags=["--sbatch_options=--hold", "--queue_hours=0.0005"])
    assert job.wait() == 1
    assert "the job is queued: JobHeldUser" in job.log
    assert "--queue_hours" in job.log
    assert not slurm.site.run("squeue", "--noheader")


def test_slurms_refusal_is_passed_on(slurm):
    job = slurm.start(0, 1, "true", flags=["--partition=absent"])
    assert job.wait() == 1
    assert re.search("sbatch failed: .*absent", job.log)


def test_plain_srun_trains_by_allreduce(lab, slurm):
    command = ["srun", "--nodes=2", "--ntasks=2", PROGRAMS / "shardline", *TRAIN[1:], "--json"]
    variables = {"MASTER_ADDR": slurm.site.nodes["n1"].address, "OMP_NUM_THREADS": 1}
    result = Process(lab, command, slurm.site.variables | variables).result()
    assert result["mode"] == "allreduce"
    assert result["test_accuracy"] > 0.9


def test_memory_for_the_pservers_alone_is_granted_and_bounds_their_tables(slurm):
    script = (
        """[ "$TRAINING_ROLE" = PSERVER ] || shardline status --interval 0 --json; exec "$@" """
    )
    job = slurm.start(1, 1, "sh", "-c", script, "sh", *TRAIN, flags=["--server_memory=1000M"])
    assert job.wait() == 0, shown(job)
    (pserver,) = json.loads(job.output.splitlines()[0])["pservers"]
    assert pserver["memory_limit_bytes"] == 700 << 20


def test_the_users_flags_beat_slurms_variables_which_otherwise_hold(slurm):
    variables = {
        "SBATCH_PARTITION": "urgent",
        "SBATCH_TIMELIMIT": 9,
        "SBATCH_ACCOUNT": "theirs",
        "SLURM_LABELIO": 1,
    }
    show = ["sh", "-c", 'squeue --noheader --jobs "$SLURM_JOB_ID" --format="%P %l %a"']
    for flags, expected in (
        ([], "urgent 9:00 theirs"),
        (["--partition=main", "--time=5", "--account=mine"], "main 5:00 mine"),
    ):
        job = slurm.start(0, 1, *show, flags=flags, **variables)
        assert (job.wait(), job.output) == (0, expected + "\n"), job.log
