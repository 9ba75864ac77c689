"""Jobs with replicas: where their pservers go, and what happens when a host vanishes."""

import os
import re
import signal
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from tests.cluster.harness import wait_until
from tests.launcher.jobs import STEADY, await_shown, local_weights

QUICK = {"SHARDLINE_HEARTBEAT_TIMEOUT": 4}


def vanish(launcher, host):
    """The host falls silent, and the job's processes there die unheard."""
    launcher.lab.callback(host.set_link, "up")
    host.set_link("down")
    network = Path(f"/run/netns/{host.name}").stat().st_ino
    for pid in launcher.processes():
        with suppress(OSError):
            if Path(f"/proc/{pid}/ns/net").stat().st_ino == network:
                os.kill(pid, signal.SIGKILL)


def places(launcher):
    return {p["name"]: (p["host"], p["restarts"]) for p in launcher.status()["processes"]}


def start_steady(launcher, *flags):
    job = launcher.start(2, 2, *STEADY, "--steps_per_save=50", flags=flags, **QUICK)
    wait_until(
        lambda: list(launcher.lab.folder.glob("checkpoints/step-*")) or job.popen.poll(),
        "there is a checkpoint",
    )
    assert job.popen.poll() is None, job.log
    return job


def test_a_local_pserver_comes_back_empty_and_nothing_else_restarts(lab, local):
    job = start_steady(local, "--replicas=2", "--tls")
    os.kill(local.pid_of("PSERVER"), signal.SIGKILL)
    assert job.result()["weights_sha256"] == local_weights(lab, 2, *STEADY)
    assert sorted(restarts for _, restarts in places(local).values()) == [0, 0, 0, 1]


@pytest.mark.cluster
@pytest.mark.parametrize("lost", [0, 1])
def test_over_ssh_a_spare_takes_a_lost_pservers_place(lab, ssh, lost):
    hosts = "alpha role=pserver\nbeta role=pserver\ngamma role=spare\nsandbox role=trainer\n"
    (lab.folder / "hosts").write_text(hosts)
    job = start_steady(ssh, "--replicas=2", "--hosts=hosts")
    expected = places(ssh) | {f"pserver.{lost}": ("gamma", 1)}
    vanish(ssh, ssh.site.hosts[["alpha", "beta"][lost]])
    assert job.result()["weights_sha256"] == local_weights(lab, 2, *STEADY)
    assert places(ssh) == expected
    assert "the whole job" not in job.log


@pytest.mark.cluster
@pytest.mark.parametrize("replicas", [1, 2])
def test_over_ssh_a_spare_takes_a_lost_hosts_trainer_too(lab, ssh, replicas):
    (lab.folder / "hosts").write_text("alpha\nbeta\ngamma role=spare\n")
    job = start_steady(ssh, f"--replicas={replicas}", "--max_restarts=1", "--hosts=hosts")
    vanish(ssh, ssh.site.hosts["beta"])
    assert job.result()["weights_sha256"] == local_weights(lab, 2, *STEADY)
    assert [host for host, _ in places(ssh).values()] == ["alpha", "gamma"] * 2


@pytest.mark.cluster
@pytest.mark.parametrize("flags", [[], ["--spares=1"], ["--server_memory=1G", "--spares=1"]])
def test_under_slurm_another_node_takes_a_lost_pservers_place(lab, slurm, flags):
    job = start_steady(slurm, "--replicas=2", "--partition=wide", *flags)
    before = places(slurm)
    node = before["pserver.1"][0]
    assert [host for host, _ in before.values()].count(node) == 1
    vanish(slurm, slurm.site.nodes[node])
    await_shown(job, f"{node} is lost")
    # As Slurm does by itself after five minutes.
    slurm.site.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=lost")
    lab.callback(slurm.site.run, "scontrol", "update", f"NodeName={node}", "State=RESUME")
    assert job.result()["weights_sha256"] == local_weights(lab, 2, *STEADY)
    after = places(slurm)
    host, restarts = after.pop("pserver.1")
    assert restarts == 1
    assert host not in (node, before["pserver.0"][0])
    assert after.items() < before.items()
    assert all(host != other for other, _ in after.values()) == bool(flags)


@pytest.mark.cluster
def test_on_kubernetes_a_new_pod_takes_a_lost_pservers_place(lab, k8s):
    job = start_steady(k8s, "--replicas=2")
    os.kill(k8s.pid_of("PSERVER"), signal.SIGKILL)
    assert job.result()["weights_sha256"] == local_weights(lab, 2, *STEADY)
    assert sorted(restarts for _, restarts in places(k8s).values()) == [0, 0, 0, 1]


def test_kubernetes_is_told_to_keep_pservers_apart(local):
    run = local.start(
        2, 1, "true", flags=["--backend=k8s", "--image=x", "--replicas=2", "--dry_run"]
    )
    assert run.wait() == 0, run.log
    pserver, trainer = (
        o["spec"]["template"] for o in yaml.safe_load_all(run.output) if o["kind"] == "Job"
    )
    (rule,) = pserver["spec"]["affinity"]["podAntiAffinity"][
        "requiredDuringSchedulingIgnoredDuringExecution"
    ]
    assert rule["labelSelector"]["matchLabels"] == pserver["metadata"]["labels"]
    assert rule["topologyKey"] == "kubernetes.io/hostname"
    assert "affinity" not in trainer["spec"]


@pytest.mark.parametrize(("servers", "hosts"), [(2, 2), (4, 2), (4, 3), (7, 3), (3, 5)])
def test_neighbours_are_put_on_different_hosts(lab, stand_in_ssh, servers, hosts):
    (lab.folder / "hosts").write_text(
        "extra role=spare\n" + "".join(f"h{i}\n" for i in range(hosts))
    )
    run = stand_in_ssh.start(servers, 1, "true", flags=["--replicas=2", "--dry_run"])
    assert run.wait() == 0, run.log
    *chosen, trainer = re.findall(r" -- (\w+) bash <<", run.output)
    assert (len(chosen), len(set(chosen)), trainer) == (servers, min(servers, hosts), "h0")
    assert all(chosen[i] != chosen[i - 1] for i in range(servers))


@pytest.mark.parametrize(
    ("servers", "flag", "message"),
    [
        (3, "--replicas=2", "3 pservers need 3 hosts"),
        (1, "--replicas=2", "two pservers or more"),
        (2, "--spares=1", "--spares needs --replicas 2"),
    ],
)
def test_a_job_whose_copies_cannot_be_apart_is_refused(stand_in_ssh, servers, flag, message):
    assert message in stand_in_ssh.start(servers, 1, "true", flags=[flag]).refusal()
