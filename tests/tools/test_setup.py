"""tools/setup.sh on a machine with nothing installed, with stand-ins for what it would download."""

import hashlib
import shutil

import pytest
import yaml

from tests.cluster.harness import ROOT, Process

# Records its arguments, and makes the folder that follows --prefix.
INSTALLER = '#!/bin/sh\necho "${0##*/} $*" >>"$HOME/calls"\nmkdir -p "$4"\n'
# Serves the files in ~/release, whatever the address.
CURL = """#!/bin/sh
while [ "$1" != --output ]; do shift; done
echo "$3" >>"$HOME/urls"
cat "$HOME/release/${3##*/}" >"$2"
"""
TOOLS = "bash cat chmod cut dirname flock grep mkdir mv rm sha256sum tail touch uname"


@pytest.fixture
def machine(lab):
    (lab.folder / "bin").mkdir()
    for tool in TOOLS.split():
        (lab.folder / "bin" / tool).symlink_to(shutil.which(tool))
    return lab


def install(lab, name, script):
    (lab.folder / "bin" / name).write_text(script)
    (lab.folder / "bin" / name).chmod(0o755)


def set_up(lab, then=":", **variables):
    variables |= {"PATH": lab.folder / "bin", "HOME": lab.folder, "XDG_CACHE_HOME": ""}
    variables.setdefault("SHARDLINE_CUDA", 0)
    return Process(
        lab, ["bash", "-euc", f'source "$0"; {then}', ROOT / "tools/setup.sh"], variables
    )


def publish(lab, checksum):
    install(lab, "curl", CURL)
    (lab.folder / "release").mkdir()
    (lab.folder / "release/micromamba-linux-64").write_text(INSTALLER)
    (lab.folder / "release/micromamba-linux-64.sha256").write_text(checksum)


@pytest.mark.parametrize("name", ["micromamba", "mamba", "conda"])
def test_an_installer_on_the_path_is_run_once_however_many_start(machine, name):
    install(machine, name, INSTALLER)
    assert [process.wait() for process in [set_up(machine) for _ in range(3)]] == [0, 0, 0]
    (call,) = (machine.folder / "calls").read_text().splitlines()
    assert call.startswith(f"{name} env create --prefix {machine.folder}/.cache/shardline/env-")
    later = set_up(machine)
    assert (later.wait(), later.log) == (0, "")


def test_micromamba_is_fetched_from_its_makers_if_there_is_none(machine):
    publish(machine, hashlib.sha256(INSTALLER.encode()).hexdigest())
    assert set_up(machine).wait() == 0
    assert (machine.folder / "urls").read_text().startswith("https://github.com/mamba-org/")
    assert (machine.folder / "calls").read_text().startswith("micromamba env create")


def test_a_damaged_download_is_not_run(machine):
    publish(machine, "0" * 64)
    process = set_up(machine)
    assert process.wait() == 1
    assert "does not match its published checksum" in process.log
    assert not (machine.folder / "calls").exists()


def test_a_failed_install_is_reported_and_tried_again(machine):
    install(machine, "conda", INSTALLER + "echo no space left; exit 1\n")
    failed = set_up(machine)
    assert failed.wait() == 1
    assert "no space left" in failed.log
    install(machine, "conda", INSTALLER)
    assert set_up(machine).wait() == 0
    assert len((machine.folder / "calls").read_text().splitlines()) == 2


@pytest.mark.parametrize(
    ("driver", "asked", "cuda"), [(True, "", True), (True, 0, False), (False, 1, True)]
)
def test_a_driver_or_the_variable_picks_the_cuda_environment(machine, driver, asked, cuda):
    install(machine, "conda", INSTALLER + 'cat "$6" >"$HOME/packages"\n')
    if driver:
        install(machine, "nvidia-smi", "")
    assert set_up(machine, SHARDLINE_CUDA=asked).wait() == 0
    packages = yaml.safe_load((machine.folder / "packages").read_text())["dependencies"]
    [pytorch] = [name for name in packages if name.startswith("pytorch=")]
    assert ("cuda" in pytorch) == any("nvcc" in name for name in packages) == cuda


def test_another_value_of_the_variable_is_refused(machine):
    process = set_up(machine, SHARDLINE_CUDA="yes")
    assert process.wait() == 1
    assert "SHARDLINE_CUDA=yes: expected 0 or 1" in process.log


@pytest.mark.parametrize(
    ("step", "code"), [("need_nvcc", 0), ('need_environment "$prefix" cpu_packages ""', 1)]
)
def test_the_environment_that_pip_runs_in_is_never_replaced(machine, step, code):
    install(machine, "conda", INSTALLER)
    own = machine.folder / "own"
    own.mkdir()
    (own / "kept").touch()
    assert set_up(machine, step, SHARDLINE_PREFIX=own).wait() == code
    assert (own / "kept").exists()
    assert not (machine.folder / "calls").exists()
