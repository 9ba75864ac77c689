"""The ssh back end, against a real sshd on each of three hosts."""

import os
import signal

import pytest

from tests import tutorials
from tests.cluster.harness import PROGRAMS, wait_until
from tests.launcher.jobs import STUBBORN, TRAIN, shown

pytestmark = pytest.mark.cluster


def test_three_hosts_serve_at_one_port_as_paddle_pservers_describes(lab, ssh):
    # Without fleet's variables, only PGL's are left to go by.
    script = """echo "$PADDLE_PSERVERS $PADDLE_PORT ${SSH_CONNECTION#* * }"
    exec env -u PADDLE_PSERVERS_IP_PORT_LIST -u POD_IP "$@" """
    job = ssh.start(3, 3, "sh", "-c", script, "sh", *TRAIN, "--json", flags=["--log_dir=logs"])
    assert job.result()["test_accuracy"] > 0.9
    addresses = [host.address for host in ssh.site.hosts.values()]
    for index, address in enumerate(addresses):
        for role in ("pserver", "trainer"):
            log = (lab.folder / f"logs/{role}.{index}.log").read_text()
            assert log.startswith(f"{','.join(addresses)} 6174 {address} 22\n")
            assert "PADDLE_PSERVERS," in log


def test_a_host_whose_name_is_its_loopback_address_is_reached_by_the_others(lab, ssh):
    (lab.folder / "hosts").write_text("sandbox\nalpha\n")
    job = ssh.start(2, 2, *TRAIN, "--mode=hybrid", "--json", flags=["--hosts=hosts"])
    assert job.result()["test_accuracy"] > 0.9


def test_a_host_that_is_cut_off_ends_the_job_and_its_own_processes(lab, ssh):
    job = ssh.start(0, 3, *STUBBORN, SHARDLINE_HEARTBEAT_TIMEOUT=3, SHARDLINE_PROGRESS_TIMEOUT=3)
    wait_until(lambda: len(ssh.processes()) == 9, "all have started")
    lab.callback(ssh.site.hosts["beta"].set_link, "up")
    ssh.site.hosts["beta"].set_link("down")
    assert job.wait() == 255
    assert "trainer 1 exited with code 255 or lost its connection to beta" in job.log
    wait_until(lambda: not ssh.processes(), "all have ended")


def test_more_processes_start_on_a_host_than_sshd_lets_log_in_at_once(lab, ssh):
    (lab.folder / "hosts").write_text("alpha\n")
    job = ssh.start(0, 60, "sh", "-c", ': >"$PADDLE_LOCAL_RANK.ran"', flags=["--hosts=hosts"])
    assert job.wait() == 0, shown(job)
    assert {path.stem for path in lab.folder.glob("*.ran")} == set(map(str, range(60)))


@pytest.mark.parametrize(
    ("host", "cause"),
    [
        ("10.77.0.254", "connect to host 10.77.0.254"),
        ("no-such-host", "Could not resolve hostname no-such-host"),
        ("nobody@beta", "Permission denied"),
        ("beta ssh_port=23", "Connection refused"),
    ],
)
def test_a_host_that_cannot_be_reached_is_named(lab, ssh, host, cause):
    (lab.folder / "hosts").write_text(f"alpha\n{host}\n")
    job = ssh.start(0, 2, "sleep", 100, flags=["--hosts=hosts"])
    assert job.wait() == 1
    assert f"trainer 1 did not start: cannot reach {host.split()[0]}" in job.log
    assert cause in job.log
    assert not ssh.processes()


def test_a_remote_death_by_a_signal_is_told_from_a_lost_host(ssh):
    assert ssh.start(0, 1, "sh", "-c", "kill -KILL $$").wait() == 128 + signal.SIGKILL


@pytest.mark.parametrize(
    ("program", "flags", "message"),
    [
        ("no such", [], "cannot run no such on alpha"),
        ("true", ["--workdir=/no such"], "cannot enter /no such on alpha"),
    ],
)
def test_what_a_host_lacks_is_named(ssh, program, flags, message):
    job = ssh.start(0, 1, program, flags=flags)
    assert job.wait() == 2
    assert message in job.log


def test_the_cluster_tutorial_works_over_ssh_and_under_slurm(lab, ssh, slurm):
    # It stands for the reader's ~/.ssh/config.
    config = ssh.site.flags[-1].removeprefix("--ssh_options=")
    (lab.folder / "bin").mkdir()
    (lab.folder / "bin/ssh").write_text(f'#!/bin/sh\nexec /usr/bin/ssh {config} "$@"\n')
    (lab.folder / "bin/ssh").chmod(0o755)
    path = {"PATH": f"{lab.folder}/bin:{PROGRAMS}:{os.environ['PATH']}"}
    tutorials.follow("cluster", lab, slurm.site.variables | path, backends=["ssh", "slurm"])
