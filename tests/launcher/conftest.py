import os

import pytest

from tests.cluster.harness import Lab, wait_until
from tests.cluster.network import Network
from tests.launcher.jobs import Launcher
from tests.launcher.sites.kubernetes import KubernetesSite
from tests.launcher.sites.site import Site
from tests.launcher.sites.slurm import SlurmSite
from tests.launcher.sites.ssh import SshSite, stand_in_site


@pytest.fixture(scope="session")
def network():
    if "SHARDLINE_TEST_SANDBOX" not in os.environ:
        pytest.skip("needs root, and runs in `tools/test --cluster`")
    return Network()


@pytest.fixture(scope="session")
def site_of(network, tmp_path_factory):
    """Starts each kind of site once."""
    sites = {}
    with Lab(tmp_path_factory.mktemp("sites")) as daemons:
        yield lambda kind: sites.get(kind) or sites.setdefault(kind, kind(daemons, network))


@pytest.fixture
def local(lab):
    return Launcher(lab, Site())


@pytest.fixture
def stand_in_ssh(lab):
    site = stand_in_site(lab.folder)
    site.flags.append(f"--port={lab.reserve_port()}")
    return Launcher(lab, site)


@pytest.fixture
def ssh(lab, site_of):
    return Launcher(lab, site_of(SshSite))


@pytest.fixture
def slurm(lab, site_of):
    site = site_of(SlurmSite)
    # Where Slurm puts a job depends on what the last test left behind.
    wait_until(site.is_idle, "every node is idle")
    yield Launcher(lab, site)
    site.run("scancel", "--user=root")


@pytest.fixture
def k8s(lab, site_of):
    site = site_of(KubernetesSite)
    lab.folder.chmod(0o777)
    site.kubelet.volume = lab.folder
    yield Launcher(lab, site)
    site.clear()
