"""slurmctld, and slurmd on four hosts that each claim 4 cores, 8 GB and 2 GPUs."""

import os
import stat
from pathlib import Path

from tests.cluster.network import GATEWAY, run
from tests.launcher.sites.site import Site, start_daemon

CONFIG = """
ClusterName=test
SlurmctldHost=sandbox({gateway})
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmdParameters=config_overrides
ReturnToService=2
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=bf_interval=1,sched_interval=1,batch_sched_delay=0
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=DEFAULT CPUs=4 RealMemory=8192 Gres=gpu:2
{nodes}
PartitionName=main Nodes=n[1-2] Default=YES PriorityTier=1
PartitionName=graceful Nodes=n[1-2] PriorityTier=1 GraceTime=100
PartitionName=wide Nodes=ALL PriorityTier=1
PartitionName=urgent Nodes=n[1-2] PriorityTier=2
"""


class SlurmSite(Site):
    def __init__(self, lab, network):
        # Short, as it holds sockets.
        folder = Path("/run/slurm")
        folder.mkdir()
        self.nodes = {name: network.add_host() for name in ("n1", "n2", "n3", "n4")}
        nodes = "\n".join(f"NodeName={n} NodeAddr={host.address}" for n, host in self.nodes.items())
        (folder / "slurm.conf").write_text(
            CONFIG.format(folder=folder, gateway=GATEWAY, nodes=nodes)
        )
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
        for gpu in range(2):
            os.mknod(folder / f"gpu{gpu}", stat.S_IFCHR | 0o666, os.stat("/dev/null").st_rdev)
        variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        super().__init__(["--backend=slurm"], variables)

        run("mungekey", "--keyfile", folder / "munge.key")
        files = ("key-file", "pid-file", "seed-file", "log-file")
        munged = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket"]
        munged += [f"--{file}={folder}/munge.{file.split('-')[0]}" for file in files]
        start_daemon(lab, munged, ["munge", "--no-input", f"--socket={folder}/munge.socket"])
        start_daemon(lab, ["slurmctld", "-D"], ["sinfo"], **variables)
        for name, host in self.nodes.items():
            (folder / f"spool-{name}").mkdir()
            idle = ["sh", "-c", f"sinfo -h -n {name} -o %t | grep -x idle"]
            start_daemon(lab, host.command("slurmd", "-D", "-N", name), idle, **variables)

    def run(self, *command):
        return run(*command, env=os.environ | self.variables)

    def is_idle(self):
        return set(self.run("sinfo", "--noheader", "--format=%t").split()) == {"idle"}
