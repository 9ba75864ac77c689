"""The wheels, in virtual environments with the PyTorch that pip finds."""

import re
import shutil
import subprocess
import sys

import pytest

from tests import tutorials
from tests.cluster.harness import ROOT
from tests.package.places import (
    CACHE,
    COMPILER,
    Shell,
    build_in_new_checkout,
    new_environment,
    new_repository,
    new_venv,
)
from tests.test_docs import blocks

pytestmark = pytest.mark.package

LAUNCH = ["shardline", "launch", "--servers", 2, "--trainers", 2, "--log_dir", "logs", "--"]
TRAIN = ["shardline", "train", "graphsage", "--data", "demo", "--steps", 1]

# Has each library do some work, as a crash may wait for its first stream or exception.
AFTER_IMPORTS = """
import shardline.ops
assert shardline.init().open_table("t", 3, shardline.optim.SGD()).pull(1).shape == (3,)
assert len(shardline.ops.quantize(torch.eye(3), 1).cells) == 3
try:
    shardline.io.read_table("missing.csv")
except ValueError as error:
    print(error)
assert "1.5" in str(pyarrow.table({"a": [1.5]}))
grpc.server(None).stop(0)
"""

PULL = "import shardline as s; print(s.init().open_table('t', 3, s.optim.SGD()).pull(1).shape)"

# As much of libcuda.so.1 as tells which driver and GPU a machine has.
DRIVER = """
#include <cstring>
extern "C" {
int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { return *version = VERSION, 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGet(int* device, int index) { return *device = index, 0; }
int cuDeviceGetName(char* name, int, int) { return std::strcpy(name, "Tesla V100"), 0; }
int cuDeviceGetAttribute(int* value, int which, int) { return *value = which == 75 ? 7 : 0, 0; }
}
"""


@pytest.fixture(scope="module")
def venv(work):
    """The newest Python and PyTorch, with both wheels."""
    venv = new_venv(work, "newest", "3", "torch", "numpy", "grpcio", "pyarrow", "safetensors")
    python, dist = venv / "bin/python", work.lab.folder / "dist"
    build_in_new_checkout(work, "tools/package", "--python", python, dist, python=python)
    work(python, "-m", "pip", "install", "--no-index", *dist.iterdir())
    return venv


@pytest.fixture(scope="module")
def gcc_8(work):
    """The variables that give a process the oldest runtime that the wheels are for."""
    prefix = new_environment(work, "gcc-8", "-c", "conda-forge", "libstdcxx-ng=8", "libgcc-ng=8")
    return {"LD_PRELOAD": f"{prefix}/lib/libgcc_s.so.1:{prefix}/lib/libstdc++.so.6"}


@pytest.fixture
def run(lab, venv):
    return Shell(lab, [venv])


def check_clicks(run, example="click_model.py"):
    output = run(*LAUNCH, "python", ROOT / "examples" / example)
    # Guessing gives ln 2.
    assert float(re.search(r"test_log_loss: (.*)", output)[1]) < 0.6


@pytest.mark.parametrize(
    ("python", "torch"), [("3.11", "torch==2.6.0"), ("3.12", "torch==2.11.0"), ("3", "torch")]
)
def test_a_wheel_that_was_built_without_pytorch_works_with_any(lab, work, python, torch):
    venv = new_venv(work, f"plain-{python}", python, "auditwheel")
    program, dist = venv / "bin/python", lab.folder / "dist"
    build_in_new_checkout(work, "tools/package", "--python", program, dist, python=program)
    (wheel,) = dist.iterdir()
    run = Shell(lab, [venv])
    assert wheel.stat().st_size <= 50e6
    audit = " ".join(run("auditwheel", "show", wheel).split())
    assert int(re.search(r'consistent with .* tag: "manylinux_2_(\d+)_x86_64', audit)[1]) <= 28

    run("pip", "install", "--no-compile", torch, wheel)
    for example in ("click_model.py", "click_adamw.py", "click_ddp.py", "click_compiled.py"):
        check_clicks(run, example)
    assert "needs the package shardline-models" in run.start(*TRAIN).refusal()
    shutil.rmtree(venv)


def test_pip_builds_it_from_git_in_a_plain_environment(lab, work):
    venv = new_venv(work, "from-git", "3.11", "numpy==1.26.*")
    repository = new_repository(work, "for-pip")
    run = Shell(lab, [venv])
    run("pip", "install", f"git+file://{repository}", SHARDLINE_CACHE=CACHE)
    shutil.rmtree(repository)
    assert run(*LAUNCH, "python", "-c", PULL) == "(3,)\n"
    assert list(venv.glob("lib/*/site-packages/shardline/py.typed"))


@pytest.mark.parametrize("name", tutorials.NAMES)
def test_a_tutorial_works_with_the_wheels(lab, venv, name):
    tutorials.follow(name, lab, {"PATH": f"{venv}/bin:/usr/bin:/bin"})


def test_it_runs_the_readmes_job_and_the_python_examples(lab, run):
    job = blocks(ROOT / "README.md", "sh")[2].splitlines()[0]
    assert "checkpoint: checkpoints/step-150" in run(*job.removeprefix("tools/").split())
    check_clicks(run)
    clouds = ["shardline", "launch", "--trainers", "2", "--", "python"]
    assert "data: generated" in run(*clouds, ROOT / "examples/point_cloud.py")


def test_its_libraries_are_its_own_or_pytorchs_or_the_systems(venv):
    (package,) = venv.glob("lib/*/site-packages/shardline")
    own = [*package.glob("*.so"), *package.glob("bin/*"), *package.glob("lib/*")]
    assert not re.search("torch|libc10|libcud", subprocess.check_output(["ldd", *own], text=True))
    files = [*own, *package.parent.glob("shardline_models/[bl]i?/*")]
    libraries = subprocess.check_output(["ldd", *files], text=True)
    assert "not found" not in libraries
    for name, path in re.findall(r"(\S+) => (\S+)", libraries):
        if not path.startswith(f"{venv}/"):
            assert re.match(r"lib(c|m|dl|rt|pthread|util|z|stdc\+\+|gcc_s)\.so", name), path
    assert not any(str(CACHE) in subprocess.getoutput(f"readelf -d {each}") for each in files)
    (carried,) = package.parent.glob("shardline-*.dist-info/carried/README")
    assert "libgrpc 1.78.1: Apache-2.0" in carried.read_text()


@pytest.mark.parametrize("other", ["torch", "grpc", "pyarrow"])
@pytest.mark.parametrize("order", [1, -1], ids=["before", "after"])
def test_it_is_imported_before_and_after(run, other, order):
    imports = ", ".join([*["shardline", other][::order], "torch", "grpc", "pyarrow"])
    assert "missing.csv" in run("python", "-c", f"import {imports}\n{AFTER_IMPORTS}")


def test_it_runs_on_gcc_8s_runtime(run, gcc_8):
    script = f"import shardline, torch, grpc, pyarrow\n{AFTER_IMPORTS}"
    assert "missing.csv" in run("python", "-c", script, **gcc_8)
    assert "steps: 1" in run(*LAUNCH, *TRAIN, **gcc_8)
    psenet = "shardline", "train", "psenet", "--data=demo", "--steps=1", "--output=psenet"
    assert "steps: 1" in run(*psenet, **gcc_8)


def test_an_uncaught_exception_ends_the_job_for_all(run):
    script = "import shardline; w = shardline.init(); w.barrier() if w.rank else 1 / 0"
    job = run.start(*LAUNCH, "python", "-c", script)
    assert job.wait() == 1
    assert "ZeroDivisionError" in (run.lab.folder / "logs/pserver.0.log").read_text()


def test_the_launcher_puts_the_environments_programs_first(lab, venv):
    where = "import shutil; print(shutil.which('python'), shutil.which('shardline'))"
    output = Shell(lab, [])(venv / "bin/shardline", "launch", "--", "python", "-c", where)
    assert output.split() == [f"{venv}/bin/python", f"{venv}/bin/shardline"]


def test_another_pytorch_is_named_by_the_models_but_the_rest_needs_none(lab, run):
    (lab.folder / "torch").mkdir()
    (lab.folder / "torch/__init__.py").touch()
    (lab.folder / "torch/version.py").write_text("__version__ = '2.9.1+cpu'\ncuda = None\n")
    process = run.start(*TRAIN, PYTHONPATH=lab.folder)
    both = r"built for PyTorch [\d.]+ for CUDA [\d.]+, but this is PyTorch 2\.9\.1 for CPUs; "
    assert re.search(both + ".*tools/package --python", process.refusal())
    assert len(process.log.splitlines()) == 1
    assert run(*LAUNCH, "python", "-c", PULL, PYTHONPATH=lab.folder) == "(3,)\n"


@pytest.mark.parametrize(
    ("version", "reason"),
    [
        (11080, r"driver supports CUDA 11\.8, but Shardline is built for CUDA [\d.]+; update"),
        (99000, r"\(Tesla V100\) has compute capability 7\.0, but Shardline has code for 7\.5, "),
    ],
)
def test_an_old_driver_or_gpu_is_named(lab, run, version, reason):
    (lab.folder / "driver.cc").write_text(DRIVER)
    run(COMPILER, "-shared", "-fPIC", f"-DVERSION={version}", "driver.cc", "-o", "libcuda.so.1")
    assert re.search(reason, run.start(*TRAIN, "--device=cuda", LD_LIBRARY_PATH=".").refusal())
    on_cpu = run.start(*TRAIN, LD_LIBRARY_PATH=".")
    assert on_cpu.wait() == 0
    assert re.search(f"computing on the CPU, as .*{reason}", on_cpu.log)


@pytest.mark.parametrize(
    ("torch", "reason"),
    [
        (None, "has no PyTorch"),
        ("'2.9.1'; cuda = None", "has PyTorch 2.9.1, but 2.10 or later is needed"),
        ("'2.11.0'; cuda = '12.6'", "has a PyTorch for CUDA 12.6, but 12.8 or later is needed"),
    ],
)
def test_the_build_says_why_it_leaves_the_models_out(lab, torch, reason):
    run = Shell(lab, [])
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    if torch:
        (lab.folder / "torch").mkdir()
        (lab.folder / "torch/__init__.py").touch()
        (lab.folder / "torch/version.py").write_text(f"__version__ = {torch}")
    process = run.start("venv/bin/python", ROOT / "package/pytorch_view.py", ".", PYTHONPATH=".")
    assert process.wait() == 0
    assert len(process.output.splitlines()) == 1
    assert re.fullmatch(f"shardline: leaving out shardline-models, as .* {reason}\n", process.log)
