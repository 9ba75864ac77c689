"""What a job does wherever it runs."""

import json
import os
import signal
import sys

import pytest

from tests.cluster.harness import wait_until
from tests.launcher.jobs import STEADY, STUBBORN, TEXTS, TRAIN, await_shown, local_weights, shown

REAL = [pytest.param(name, marks=pytest.mark.cluster) for name in ("ssh", "slurm", "k8s")]
on_every_backend = pytest.mark.parametrize(
    "launch", ["local", "stand_in_ssh", *REAL], indirect=True
)
on_real_clusters = pytest.mark.parametrize("launch", REAL, indirect=True)


@pytest.fixture
def launch(request):
    return request.getfixturevalue(request.param)


@on_real_clusters
@pytest.mark.parametrize(("servers", "mode"), [(2, "sync"), (0, "allreduce"), (2, "hybrid")])
def test_a_job_file_trains_to_the_bits_of_a_local_job(lab, launch, servers, mode):
    command = [*TRAIN, "--mode", mode, "--json"]
    (lab.folder / "job.yaml").write_text(
        f"servers: {servers}\ntrainers: 2\nserver_cpus: 1\ntrainer_cpus: 1\noutput: my run\n"
        f"tls: {mode != 'hybrid'}\ncommand: {json.dumps(command)}\n"
        f"env:\n  {launch.mark.replace('=', ': ')}\n"
    )
    result = launch("job.yaml", *launch.site.flags).result()
    assert result["test_accuracy"] > 0.9
    assert result["weights_sha256"] == local_weights(lab, servers, *command)
    assert (lab.folder / f"my run/step-{result['steps']}/manifest.json").exists()
    assert not launch.processes()


@on_every_backend
def test_text_arrives_byte_for_byte(lab, launch):
    # Only a manifest cannot hold what is not UTF-8.
    texts = TEXTS + ([] if "--backend=k8s" in launch.site.flags else ["\udcff\udcfe"])
    nasty = "a 'b' \"c\" $(touch injected); `d` %j \\ #\n"
    (lab.folder / nasty).mkdir()
    (lab.folder / nasty).chmod(0o777)
    flags = [f"--env=V{i}={text}" for i, text in enumerate(texts)]
    flags += ["--env=PRIVATE", f"--name={nasty}", f"--workdir={nasty}", f"--output={nasty}"]
    values = " ".join(f'"$V{i}"' for i in range(len(texts)))
    script = (
        f'printf "%s\\0" "$@" {values} "$PRIVATE" "$SHARDLINE_OUTPUT" >"seen by $TRAINING_ROLE"'
    )
    secret = f"secret {nasty}"
    job = launch.start(
        *(1, 1, "sh", "-c", script, "sh", *texts),
        flags=[*flags, f"--log_dir=logs {nasty}"],
        PRIVATE=secret,
    )
    assert job.wait() == 0, shown(job)
    for role in ("PSERVER", "TRAINER"):
        seen = os.fsdecode((lab.folder / nasty / f"seen by {role}").read_bytes())
        assert seen.split("\0") == [*texts, *texts, secret, nasty, ""]
    assert launch.status(nasty)["name"] == nasty
    assert not list(lab.folder.rglob("injected"))


@on_every_backend
@pytest.mark.parametrize("servers", [0, 1])
def test_trainers_get_torchruns_variables_and_a_port_of_their_own(lab, launch, servers):
    script = 'env -0 >"${TRAINING_ROLE:-TRAINER}.$PADDLE_TRAINER_ID"'
    job = launch.start(servers, 3, "sh", "-c", script)
    assert job.wait() == 0, shown(job)
    trainers = [
        dict(each.split("=", 1) for each in text.split("\0")[:-1])
        for text in ((lab.folder / f"TRAINER.{rank}").read_text() for rank in range(3))
    ]
    ((_, port),) = {(each["MASTER_ADDR"], each["MASTER_PORT"]) for each in trainers}
    for rank, own in enumerate(trainers):
        beside = [each for each in trainers if each["GROUP_RANK"] == own["GROUP_RANK"]]
        assert (int(own["RANK"]), int(own["WORLD_SIZE"])) == (rank, 3)
        assert int(own["LOCAL_RANK"]) == beside.index(own)
        assert int(own["LOCAL_WORLD_SIZE"]) == len(beside)
        taken = own.get("PADDLE_PSERVERS_IP_PORT_LIST") or own["PADDLE_MASTER"]
        assert f"{own['MASTER_ADDR']}:{port}" not in taken.split(",")


@on_every_backend
def test_the_launchers_exit_code_is_the_jobs(launch):
    script = 'if [ "$PADDLE_TRAINER_ID" = 1 ]; then echo the cause; exit 7; fi; exec sleep 100'
    job = launch.start(0, 2, "sh", "-c", script)
    assert job.wait() == 7, shown(job)
    assert "trainer 1 exited with code 7" in job.log
    status = launch.status()
    assert (status["state"], status["exit_code"]) == ("failed", 7)
    logs = launch("logs", "test", "--process=trainer.1")
    assert logs.wait() == 0
    assert [line for line in logs.output.splitlines() if "srun:" not in line] == ["the cause"]
    assert not launch.processes()


@on_every_backend
def test_stop_saves_a_checkpoint_and_leaves_nothing(lab, launch):
    script = 'sleep 100 & setsid sleep 100 & exec "$@"'
    job = launch.start(
        1, 2, "sh", "-c", script, "sh", *TRAIN, "--steps=1000000", "--log_per_step=5"
    )
    await_shown(job, "step 5/")
    status = launch.status()
    assert status["state"] == "running"
    states = {process["name"]: process["state"] for process in status["processes"]}
    assert states == dict.fromkeys(["pserver.0", "trainer.0", "trainer.1"], "running")
    follower = launch("logs", status["id"], "--follow", "--process=pserver.0")
    await_shown(follower, "pserver 0 of 1")
    assert "is still running" in launch.start(0, 1, "true", flags=["--id", status["id"]]).refusal()

    assert launch("stop", status["id"]).wait() == 0
    assert not launch.processes()
    assert job.wait() == 128 + signal.SIGTERM, shown(job)
    assert launch.status()["state"] == "stopped"
    assert list(lab.folder.glob("checkpoints/step-*/manifest.json"))
    assert follower.wait() == 0
    assert follower.output.count("pserver 0 of 1") == 1


@on_every_backend
def test_ctrl_c_stops_the_job(launch):
    job = launch.start(1, 1, "sleep", 100)
    wait_until(lambda: len(launch.processes()) == 2, "both have started")
    job.signal(signal.SIGINT)
    assert job.wait() == 128 + signal.SIGINT
    assert not launch.processes()


@pytest.mark.parametrize("launch", ["stand_in_ssh", REAL[0]], indirect=True)
def test_remote_processes_end_when_the_launcher_is_killed(launch):
    job = launch.start(2, 2, *STUBBORN)
    wait_until(lambda: len(launch.processes()) == 12, "all have started")
    job.kill()
    wait_until(lambda: not launch.processes(), "all have ended")
    status = launch.status()
    assert (status["state"], status["detail"]) == ("failed", "its launcher was killed")


@pytest.mark.parametrize("launch", ["stand_in_ssh", REAL[0]], indirect=True)
def test_a_remote_descendant_that_keeps_forking_ends_too(launch):
    forks = "for i in $(seq 500); do sleep 300 & sleep 0.001; done"
    job = launch.start(0, 1, "sh", "-c", 'setsid sh -c "$1" & exec sleep 300', "sh", forks)
    wait_until(lambda: len(launch.processes()) > 50, "it is forking")
    job.kill()
    wait_until(lambda: not launch.processes(), "all have ended")


@on_real_clusters
@pytest.mark.parametrize("durability", ["log", "checkpoint"])
def test_a_killed_pserver_comes_back_and_the_bits_are_the_same(lab, launch, durability):
    command = [*STEADY, "--durability", durability, "--steps_per_save=50"]
    job = launch.start(2, 2, *command, flags=["--max_restarts=1"])
    wait_until(lambda: list(lab.folder.glob("checkpoints/step-*")), "there is a checkpoint")
    os.kill(launch.pid_of("PSERVER"), signal.SIGKILL)
    assert job.result()["weights_sha256"] == local_weights(lab, 2, *STEADY)
    restarts = [process["restarts"] for process in launch.status()["processes"]]
    # A pod that is slow to come back finds the whole job restarted, and needs no third start.
    expected = [[0, 0, 0, 1]] if durability == "log" else [[1, 1, 1, 2], [1, 1, 1, 1]]
    assert sorted(restarts) in expected


@on_real_clusters
def test_no_argument_or_file_shows_a_secret(lab, launch):
    job = launch.start(1, 1, "sleep", 100, flags=["--tls", "--env=KEY"], KEY="my-own-secret")
    wait_until(lambda: len(launch.processes()) == 2, "both have started")
    variables = launch.processes()[launch.pid_of("PSERVER")]
    secrets = [variables["KEY"], variables["SHARDLINE_TOKEN"]]
    secrets.append(variables["SHARDLINE_TLS_KEY"].splitlines()[1])
    assert secrets[0] == "my-own-secret"
    scan = "cat /proc/[0-9]*/cmdline; find . /run/slurm/spool-* -type f -exec cat {} +"
    with os.popen(f"cd '{lab.folder}'; {{ {scan}; }} 2>/dev/null | tr -cd '[:print:]'") as found:
        text = found.read()
    assert "sleep100" in text
    assert not any(secret in text for secret in secrets)
    assert launch("stop", "test").wait() == 0
    job.wait()


@pytest.mark.parametrize("launch", ["local", "stand_in_ssh", *REAL[:2]], indirect=True)
def test_a_process_that_stays_stopped_is_replaced(launch):
    first = '[ "$TRAINING_ROLE$SHARDLINE_RESTARTS" != TRAINER0 ]'
    script = first + ' || sh -c "kill -STOP \\$\\$"; echo done'
    script = (
        f'[ "$TRAINING_ROLE" = TRAINER ] || until [ -e done ]; do sleep 0.1; done; {script} >done'
    )
    job = launch.start(
        1, 1, "sh", "-c", script, flags=["--max_restarts=1"], SHARDLINE_HEARTBEAT_TIMEOUT=2
    )
    assert job.wait() == 0, shown(job)
    assert [process["restarts"] for process in launch.status()["processes"]] == [0, 1]


@pytest.mark.parametrize("launch", ["local", "stand_in_ssh"], indirect=True)
@pytest.mark.parametrize("wrapper", [[], ["sh", "-c", '"$@"; exit', "sh"]])
def test_a_stop_waits_for_a_trainer_and_spares_the_helpers_that_it_has_forked(launch, wrapper):
    script = """
import os, signal, time
if (helper := os.fork()) == 0:
    time.sleep(300)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("up", flush=True)
signal.sigwait([signal.SIGTERM])
time.sleep(0.5)
print("helper", os.waitpid(helper, os.WNOHANG))
"""
    # A helper that outlives its trainer must not hold up the stop for this long.
    job = launch.start(0, 1, *wrapper, sys.executable, "-c", script, SHARDLINE_STOP_TIMEOUT=600)
    await_shown(job, "up")
    job.signal(signal.SIGTERM)
    job.wait()
    assert "helper (0, 0)" in job.output
    assert not launch.processes()


@on_every_backend
def test_read_only_pservers_serve_until_they_are_stopped(lab, launch):
    train = lab.shardline(*TRAIN[1:], "--use_features=false", "--steps=2", "--json").result()
    flags = [f"--port={lab.reserve_port()}"] if not launch.site.flags else []
    servers = 2 if launch.site.flags and "SHARDLINE_TEST_SANDBOX" in os.environ else 1
    job = launch.start(servers, 0, "shardline", "serve", "checkpoints", flags=flags)
    await_shown(job, f"serving step-{train['steps']}")
    wait_until(lambda: len(launch.status()["processes"]) == servers, "all have started")
    logs = launch("logs", "test")
    assert logs.wait() == 0, logs.log
    assert "read-only pserver 0" in logs.output
    # The user's own token lets a caller in.
    tokens = {each.get("SHARDLINE_TOKEN") for each in launch.processes().values()} - {None}
    assert tokens == {lab.token_file.read_text().strip()}
    assert launch("stop", "test").wait() == 0
    job.wait()
    assert launch.status()["state"] == "stopped"
    assert not launch.processes()
