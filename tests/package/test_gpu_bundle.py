"""The bundle of tools/gpu-bundle, rehearsed on the CPU with only the packages of its target."""

import json
import os
import re
import shutil
import subprocess

import pytest

from tests.cluster.harness import ROOT
from tests.package.places import CACHE, Shell, build_in_new_checkout, new_environment, new_venv

pytestmark = pytest.mark.package

TARGET = ["torch==2.11.0", "torchvision==0.26.0", "torch-geometric==2.8.0.post1", "triton==3.6.0"]
TARGET += ["numpy==2.5.2", "safetensors==0.8.0", "pytest", "pyyaml", "pillow"]
DATA = os.path.abspath(os.environ.get("SHARDLINE_TEST_DATA", ROOT.parent / "shared/data"))

# With only loopback, and with an empty folder in the place of Shardline's environments.
CUT_OFF = ["unshare", "--map-root-user", "--mount", "--net", "sh", "-ec"]
CUT_OFF += ['mount -t tmpfs none "$0"; ip link set lo up; exec "$@"', CACHE]


@pytest.fixture(scope="module")
def target(work):
    return new_venv(work, "target", "3.12", *TARGET)


@pytest.fixture(scope="module")
def archive(work, target):
    python, dist = target / "bin/python", work.lab.folder / "dist"
    build_in_new_checkout(work, "tools/gpu-bundle", dist, python=python, SHARDLINE_TEST_DATA=DATA)
    return dist / "shardline-gpu.tar.xz"


@pytest.fixture(scope="module")
def bundle(work, archive):
    work("tar", "-xf", archive)
    return work.lab.folder / "shardline-gpu"


def results(lab):
    report = json.loads((lab.folder / "out/report.json").read_text())
    assert report["finished"] and report["seconds"] < 9 * 60
    return {f"{each['part']}/{each['case']}": each for each in report["results"]}


def test_it_is_small_and_has_machine_code_for_an_h100(lab, work, archive, bundle):
    assert archive.stat().st_size <= 56 << 20
    shutil.unpack_archive(*bundle.glob("wheels/shardline-*.whl"), lab.folder, "zip")
    tools = new_environment(work, "cuobjdump", "-c", "conda-forge", "cuda-cuobjdump=13.0")
    library = "shardline/lib/libshardline_cuda.so"
    code = Shell(lab, [tools])("cuobjdump", "--dump-sass", "--gpu-architecture=sm_90", library)
    assert code.count("code for sm_90") == len(list(ROOT.glob("ops/**/*.cu")))
    assert "FFMA" in code and "HMMA" in code


def test_it_passes_without_a_gpu_a_network_or_our_environments(lab, target, bundle):
    if not shutil.which("ip") or subprocess.run([*CUT_OFF, "true"], check=False).returncode != 0:
        pytest.skip("cannot make namespaces; this needs unshare and ip")
    # A role, as a scheduler would set it, must not reach the jobs.
    role = {"SLURM_PROCID": 3, "SLURM_NTASKS": 8}
    Shell(lab, [target])(*CUT_OFF, bundle / "check", "--device", "cpu", "--output", "out", **role)
    found = results(lab)
    skipped = {name for name, each in found.items() if each["status"] != "passed"}
    expected = {name for name in found if name.startswith("kernels/")} | {
        "modes/nccl_with_one_rank"
    }
    if os.path.isdir(f"{DATA}/graph/cora"):
        assert found["job/graphsage_on_cora"]["figures"]["test_accuracy"] >= 0.75
    else:
        expected.add("job/graphsage_on_cora")
    assert skipped == expected
    assert found["kernels/on_random_data"]["figures"]["tests"] > 10
    timed = [each["figures"] for name, each in found.items() if name.startswith("speed/")]
    assert len(timed) > 10
    assert all(each["ratio"] > 0 and each["ours"]["operators"] > 0 for each in timed)


def test_without_a_gpu_it_fails_and_says_how_to_rehearse(lab, target, bundle):
    assert Shell(lab, [target]).start(bundle / "check", "job", "--output", "out").wait() == 1
    found = results(lab)
    assert re.search("no GPU.*--device cpu", found["setup/machine"]["reason"])
    assert found["job/all"]["status"] == "skipped"


def test_it_checks_a_users_own_install(lab, target, bundle):
    run = Shell(lab, [target])
    check = bundle / "check", "kernels", "--installed", "--device", "cpu", "--output", "out"
    assert run.start(*check).wait() == 1
    assert "has no Shardline" in results(lab)["setup/install"]["reason"]
    run("pip", "install", "--no-index", *bundle.glob("wheels/shardline-*.whl"))
    run("pip", "install", "--no-index", *bundle.glob("wheels/shardline_models-*.whl"))
    try:
        run(*check)
    finally:
        run("pip", "uninstall", "--yes", "shardline", "shardline-models")
    found = results(lab)
    assert found["setup/install"]["figures"]["program"] == f"{target}/bin/shardline"
    assert found["kernels/as_operators"]["figures"]["tests"] > 5


def test_spconv_triton_computes_what_we_do_as_the_check_calls_it(lab, target, bundle):
    run = Shell(lab, [lab.folder / "site", target])
    run("pip", "install", "--no-deps", "--target", "site", *bundle.glob("wheels/*.whl"))
    variables = {"PYTHONPATH": f"{lab.folder}/site:{bundle}/source", "TRITON_INTERPRET": 1}
    output = run("python", ROOT / "tests/package/interpreted_peer.py", **variables)
    assert output.count("agrees") == 3
