"""Hosts on a private network: namespaces whose only link is to one bridge."""

import itertools
import subprocess
from dataclasses import dataclass

from tests.cluster.harness import DEADLINE

GATEWAY = "10.77.0.1"

# Runs a command with a network, a /run and processes of its own, which all end with it.
ISOLATED = [
    *("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("sh", "-c", 'mount -t tmpfs tmpfs /run && ip link set lo up && "$@"', "sh"),
]


def run(*command, **how):
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, timeout=DEADLINE, **how
    )
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


@dataclass
class Host:
    name: str
    address: str

    def command(self, *words):
        # Not `ip netns exec`, which hides the cgroups that slurmd looks for.
        return ["nsenter", f"--net=/run/netns/{self.name}", *words]

    def set_link(self, state):
        run("ip", "link", "set", self.name, state)

    def cut(self, other):
        """What this host sends to `other` vanishes, as it goes to a card that does not exist."""
        neighbour = [other.address, "lladdr", "02:00:00:00:00:ff", "dev", "eth0"]
        run("ip", "-n", self.name, "neighbour", "replace", *neighbour, "nud", "permanent")

    def mend(self, other):
        run("ip", "-n", self.name, "neighbour", "delete", other.address, "dev", "eth0")


class Network:
    def __init__(self):
        self.numbers = itertools.count(2)
        run("ip", "link", "add", "hub", "address", "02:00:00:00:00:01", "type", "bridge")
        run("ip", "address", "add", f"{GATEWAY}/24", "dev", "hub")
        run("ip", "link", "set", "hub", "up")

    def add_host(self):
        number = next(self.numbers)
        host = Host(f"host{number}", f"10.77.0.{number}")
        run("ip", "netns", "add", host.name)
        run("ip", "link", "add", host.name, "type", "veth", "peer", "eth0", "netns", host.name)
        run("ip", "link", "set", host.name, "master", "hub", "up")
        run("ip", "-n", host.name, "address", "add", f"{host.address}/24", "dev", "eth0")
        for link in ("lo", "eth0"):
            run("ip", "-n", host.name, "link", "set", link, "up")
        return host
