"""What the tests of every back end need to know about where their jobs run."""

import subprocess
from dataclasses import dataclass, field

from tests.cluster.harness import DEADLINE, Process, wait_until


@dataclass
class Site:
    flags: list = field(default_factory=list)
    variables: dict = field(default_factory=dict)


def start_daemon(lab, command, ready, **variables):
    """Returns once the command `ready` succeeds."""
    daemon = Process(lab, command, variables)

    def is_ready():
        assert daemon.popen.poll() is None, daemon.log + daemon.output
        words = [str(word) for word in ready]
        how = {"env": lab.environment(variables), "capture_output": True, "timeout": DEADLINE}
        return subprocess.run(words, **how).returncode == 0

    wait_until(is_ready, f"{command} is ready")
    return daemon
