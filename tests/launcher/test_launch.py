"""The local back end, with small shell programs as its processes."""

import json
import os
import pty
import re
import select
import signal
import socket
import ssl
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.cluster.harness import DEADLINE, PROGRAMS, children_of, is_running, wait_until
from tests.launcher.jobs import TRAIN

pytestmark = pytest.mark.punctual

# Each process leaves a child in its group and one in a session of its own, and lists all three.
SPREAD = """
sleep 170 & child=$!
setsid sleep 170 & echo $$ $child $! >"$$.tmp" && mv "$$.tmp" "$$.pids"
"""


def await_pids(lab, processes):
    wait_until(lambda: len(list(lab.folder.glob("*.pids"))) == processes, "all have started")
    return [int(pid) for file in lab.folder.glob("*.pids") for pid in file.read_text().split()]


def test_each_process_gets_its_role_port_threads_and_log(lab):
    cores = len(os.sched_getaffinity(0))
    job = lab.launch(2, 2, "env", PADDLE_PSERVERS="left-over", PADDLE_TRAINER_ID=9, KEPT="a b")
    assert job.wait() == 0
    logs = {path.stem: path.read_text() for path in lab.folder.glob("logs/*.log")}
    assert job.output == logs["trainer.0"]
    seen = {name: dict(re.findall(r"^(\w+)=(.*)$", log, re.M)) for name, log in logs.items()}
    assert sorted(seen) == ["pserver.0", "pserver.1", "trainer.0", "trainer.1"]
    endpoints = seen["trainer.0"]["PADDLE_PSERVERS_IP_PORT_LIST"].split(",")
    assert len(set(endpoints)) == 2
    for index in (0, 1):
        pserver, trainer = seen[f"pserver.{index}"], seen[f"trainer.{index}"]
        assert f"{pserver['POD_IP']}:{pserver['PADDLE_PORT']}" == endpoints[index]
        assert (pserver["TRAINING_ROLE"], trainer["TRAINING_ROLE"]) == ("PSERVER", "TRAINER")
        assert (trainer["PADDLE_TRAINER_ID"], trainer["KEPT"]) == (str(index), "a b")
        assert 1 <= int(trainer["OMP_NUM_THREADS"]) <= max(1, cores // 2)
        assert "PADDLE_PSERVERS" not in trainer
        assert trainer["PATH"].startswith(f"{PROGRAMS.resolve()}:")


def test_the_first_failure_is_returned_and_nothing_is_left(lab):
    script = f"""{SPREAD}
    [ "$PADDLE_TRAINER_ID" = 1 ] || {{ trap 'exit 9' TERM; wait; }}
    until [ -e go ]; do sleep 0.05; done
    echo the cause >&2; exit 7"""
    job = lab.launch(1, 2, "sh", "-c", script)
    pids = await_pids(lab, 3)
    (lab.folder / "go").touch()
    assert job.wait() == 7
    assert "the cause" in job.log
    assert "trainer 1 exited with code 7" in job.log
    assert not any(map(is_running, pids))


@pytest.mark.parametrize(
    ("number", "prelude"), [(signal.SIGINT, ""), (signal.SIGTERM, "trap '' TERM")]
)
def test_a_signal_stops_everything_even_what_ignores_it(lab, number, prelude):
    job = lab.launch(1, 2, "sh", "-c", f"{prelude}{SPREAD} wait", SHARDLINE_STOP_TIMEOUT=1)
    pids = await_pids(lab, 3)
    job.signal(number)
    assert job.wait() == 128 + number
    assert not any(map(is_running, pids))


def test_children_do_not_outlive_a_killed_launcher(lab):
    job = lab.launch(1, 1, "sh", "-c", "echo $$ >$$.tmp; mv $$.tmp $$.pids; exec sleep 600")
    pids = await_pids(lab, 2)
    job.signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, pids)), "the children have died")


def test_a_job_whose_trainer_crashed_frees_its_ports_and_can_be_launched_again(lab):
    note = (
        'echo $$ >$$.tmp; mv $$.tmp "$TRAINING_ROLE$PADDLE_TRAINER_ID$PADDLE_PORT.pids"; exec "$@"'
    )
    job = lab.launch(
        2, 2, "sh", "-c", note, "sh", *TRAIN, "--epochs", 10_000, "--steps_per_save", 5
    )
    pids = await_pids(lab, 4)
    wait_until(lambda: "saved" in job.log, "there is a checkpoint")
    os.kill(int((lab.folder / "TRAINER1.pids").read_text()), signal.SIGKILL)
    assert job.wait() == 128 + signal.SIGKILL
    assert "trainer 1 died of a signal" in job.log
    assert not any(map(is_running, pids))
    for file in lab.folder.glob("PSERVER*.pids"):
        socket.create_server(("127.0.0.1", int(file.stem.removeprefix("PSERVER")))).close()

    again = lab.launch(2, 2, *TRAIN, "--resume", "auto", "--json")
    assert again.result()["test_accuracy"] > 0.9
    assert "resumed from" in again.log


def test_each_job_has_fresh_secrets_that_no_log_or_argument_shows(lab):
    job = lab.launch(1, 1, *TRAIN, "--epochs", 10_000, "--log_per_step", 5, flags=["--tls"])
    wait_until(lambda: "step" in job.log, "training is under way")
    children = children_of(job)
    variables = children["TRAINER 0"][1]
    secrets = [variables["SHARDLINE_TOKEN"], variables["SHARDLINE_TLS_KEY"].splitlines()[1]]
    shown = [Path(f"/proc/{pid}/cmdline").read_text() for pid, _ in children.values()]

    # Python's own TLS sees the job's certificate on the pserver's port.
    context = ssl.create_default_context(cadata=variables["SHARDLINE_TLS_CA"])
    context.set_alpn_protocols(["h2"])
    port = int(children["PSERVER 0"][1]["PADDLE_PORT"])
    with socket.create_connection(("127.0.0.1", port), DEADLINE) as connection:
        context.wrap_socket(connection, server_hostname=variables["SHARDLINE_TLS_NAME"]).close()
    hint = re.search(r"`shardline (status --pid \d+)`", job.log)[1]
    assert lab.shardline(*hint.split(), "--json").result()["pservers"][0]["updates_per_second"] > 0

    # The second, which `timeout` would send, must not cut the saving short.
    for _ in range(2):
        job.signal(signal.SIGTERM)
        time.sleep(0.01)
    job.wait()
    assert "stopped on request" in job.log
    shown += [job.log, job.output, *(path.read_text() for path in lab.folder.glob("logs/*"))]
    shown += [path.read_text() for path in lab.folder.glob("checkpoints/*/manifest.json")]
    assert not any(secret in text for secret in secrets for text in shown)

    other = lab.launch(0, 1, "printenv", "SHARDLINE_TOKEN")
    assert other.wait() == 0
    assert len(other.output.strip()) == 64
    assert other.output.strip() != secrets[0]
    dry = lab.launch(1, 1, "true", flags=["--tls", "--dry_run"], SHARDLINE_TOKEN="my-secret")
    assert dry.wait() == 0
    assert not re.search("my-secret|PRIVATE|SHARDLINE_TOKEN", dry.output)


@pytest.mark.parametrize(
    ("ending", "code", "starts"),
    [
        ("exit 1", 1, 3),
        ("exit 2", 2, 1),
        ("kill -9 $$", 137, 3),
        ('[ "$SHARDLINE_RESTARTS" = 1 ]', 0, 2),
    ],
)
def test_a_job_is_restarted_so_often_and_never_after_bad_input(lab, ending, code, starts):
    script = f'echo "start $SHARDLINE_RESTARTS"; {ending}'
    job = lab.launch(0, 1, "sh", "-c", script, flags=["--max_restarts", 2])
    assert job.wait() == code
    expected = "".join(f"start {number}\n" for number in range(starts))
    assert job.output == (lab.folder / "logs/trainer.0.log").read_text() == expected


def test_a_dry_run_prints_commands_that_a_shell_runs_faithfully(lab):
    job = lab.shardline("launch", "--trainers", 2, "--dry_run", "--", "echo", "it's $HOME; *")
    assert job.wait() == 0
    assert subprocess.check_output(["sh", "-c", job.output], text=True) == "it's $HOME; *\n" * 2
    assert not (lab.folder / "logs").exists()


@pytest.mark.parametrize("prefix", [[], ["shardline", "launch", "--servers", "1", "--"]])
def test_a_terminal_gets_a_bar_and_a_log_does_not(lab, prefix):
    command = [*prefix, *TRAIN, "--epochs", "2"]
    screen, terminal = pty.openpty()
    lab.callback(os.close, screen)
    process = subprocess.Popen(
        [PROGRAMS / "shardline", *command[1:]],
        cwd=lab.folder,
        env=lab.environment({}),
        stdout=subprocess.DEVNULL,
        stderr=terminal,
    )
    lab.callback(process.kill)
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # How a terminal says that its last writer has gone.
        while select.select([screen], [], [], DEADLINE)[0]:
            shown += os.read(screen, 4096)
    assert process.wait(DEADLINE) == 0
    assert re.search(rb"\r\x1b\[K\[#+ *\] \d+/58  loss", shown)

    piped = lab.shardline(*command[1:])
    assert piped.wait() == 0
    for log in (piped.log_path, *lab.folder.glob("logs/*/trainer.0.log")):
        assert b"step 58/58" in log.read_bytes()
        assert not re.search(rb"[\r\x1b#]", log.read_bytes())


@pytest.mark.parametrize(
    ("trainer", "pserver", "errors"),
    [
        ("no disk", "trainer 1 failed: no disk", 1),
        ("pserver 0: no disk", "no disk", 1),
        ("no answer", "no disk", 2),
    ],
)
def test_a_cause_that_was_passed_on_is_shown_once(lab, trainer, pserver, errors):
    script = """
    if [ "$TRAINING_ROLE" = TRAINER ]; then echo "shardline: error: $1" >&2; : >said; sleep 170; fi
    for _ in $(seq 5000); do [ -e said ] && break; sleep 0.02; done
    echo "shardline: error: $2" >&2; exit 2
    """
    job = lab.launch(1, 1, "sh", "-c", script, "sh", trainer, pserver)
    assert job.wait() == 2
    assert job.log.count("shardline: error:") == errors


def test_old_records_are_pruned_unless_their_job_may_still_run(lab):
    running = lab.launch(0, 1, "sleep", 100, flags=["--id=running"])
    folder = lab.folder / ".state/shardline/jobs"
    wait_until((folder / "running.json").exists, "it has a record")
    record = json.loads((folder / "running.json").read_text())
    for age in range(-110, 20):
        ended = {"id": f"job{age}", "launched_ms": record["launched_ms"] - 1000 * age}
        ended |= (
            {"backend": "k8s"} if age == 19 else {"notes": record["notes"] | {"birth": "other"}}
        )
        (folder / f"job{age}.json").write_text(json.dumps(record | ended))
    assert lab.launch(0, 1, "true", flags=["--id=new"]).wait() == 0
    expected = {"running", "new", "job19", *(f"job{age}" for age in range(-110, -10))}
    assert {path.stem for path in folder.iterdir()} == expected
    assert running.popen.poll() is None
