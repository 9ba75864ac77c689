"""Three hosts with OpenSSH's sshd, known as alpha, beta and gamma."""

from tests.cluster.network import run
from tests.launcher.sites.site import Site, start_daemon


class SshSite(Site):
    def __init__(self, lab, network):
        folder = lab.folder
        self.hosts = {name: network.add_host() for name in ("alpha", "beta", "gamma")}
        for key in ("host_key", "user_key"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
        (folder / "known_hosts").write_text("* " + (folder / "host_key.pub").read_text())
        (folder / "sshd_config").write_text(
            f"HostKey {folder}/host_key\nAuthorizedKeysFile {folder}/user_key.pub\n"
            "StrictModes no\nUsePAM no\nPidFile none\n"
        )
        config = folder / "ssh_config"
        config.write_text(
            f"IdentityFile {folder}/user_key\nUserKnownHostsFile {folder}/known_hosts\n"
            + "".join(f"Host {n}\n  HostName {host.address}\n" for n, host in self.hosts.items())
        )
        sshd = ["/usr/sbin/sshd", "-D", "-e", "-f", folder / "sshd_config"]
        for name, host in self.hosts.items():
            start_daemon(lab, host.command(*sshd), ["ssh", "-F", config, name, "true"])
        start_daemon(lab, sshd, ["ssh", "-F", config, "sandbox", "true"])
        (folder / "hosts").write_text("alpha\nbeta\ngamma\n")
        super().__init__(["--backend=ssh", f"--hosts={folder}/hosts", f"--ssh_options=-F{config}"])


def stand_in_site(folder):
    """For tests without root. Its `ssh` runs the remote command here, with few variables."""
    (folder / "bin").mkdir()
    (folder / "bin/ssh").write_text(
        '#!/bin/sh\nif [ "$1" = -G ]; then echo hostname 127.0.0.1; exit; fi\n'
        "cd / && exec env -i PATH=/usr/bin:/bin CUDA_VISIBLE_DEVICES= bash\n"
    )
    (folder / "bin/ssh").chmod(0o755)
    (folder / "hosts").write_text("alpha\nbeta\n")
    return Site(["--backend=ssh", "--hosts=hosts"], {"PATH": f"{folder}/bin:/usr/bin:/bin"})
