"""Every CUDA kernel against the CPU's: the cases of tests/ops/cuda, on the installed library."""

import importlib.util
import json
import os
import shutil
from functools import partial
from pathlib import Path

from gpu_check.lab import Case, Figures, Lab, Skipped, attempt, require

REAL_DATA = "CudaOnRealData.*"
# The cases that call kernels directly. Their memory is straight from cudaMalloc, so the sanitizer
# sees its bounds, which PyTorch's allocator would hide.
DIRECT = f"Cuda*-{REAL_DATA}"


def folder_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    assert spec and spec.submodule_search_locations, f"{package} is not installed"
    return Path(spec.submodule_search_locations[0])


def run_tests(lab: Lab, pattern: str, wrapper: list[str]) -> Figures:
    """Without a GPU the program still has to load, and skips its cases by itself."""
    program = folder_of("shardline_kernel_tests") / "kernel_tests"
    # With --installed, these packages are not beside the program, which is where it looks.
    folders = [folder_of(package) for package in ("shardline", "shardline_models", "torch")]
    libraries = [f"{folder}{ending}" for folder in folders for ending in ("/lib", ".libs")]
    done = attempt(
        *(*wrapper, program, f"--gtest_filter={pattern}", "--gtest_output=json:tests.json"),
        LD_LIBRARY_PATH=":".join(filter(None, [*libraries, os.environ.get("LD_LIBRARY_PATH")])),
        NVIDIA_TF32_OVERRIDE="0",
        SHARDLINE_TEST_DATA=lab.more_data or "",
    )
    if wrapper and "Device not supported" in done.stdout:
        raise Skipped("compute-sanitizer does not support this device")
    ending = f"exit code {done.returncode}: " + done.stdout.strip().rpartition("\n")[2]
    require(Path("tests.json").exists(), ending)
    suites = json.loads(Path("tests.json").read_text())["testsuites"]
    tests = {f"{s['name']}.{test['name']}": test for s in suites for test in s["testsuite"]}
    failed = [name for name, test in tests.items() if "failures" in test]
    skipped = [name for name, test in tests.items() if test["result"] == "SKIPPED"]
    yield {"tests": len(tests), "failed": failed, "skipped": len(skipped)}
    require(not failed, f"these failed: {', '.join(failed)}")
    require(done.returncode == 0 and len(tests) > 0, ending)
    lab.need_gpu()
    require(not skipped, f"these did not run: {', '.join(skipped)}")


def on_real_data(lab: Lab) -> Figures:
    if not lab.more_data:
        raise Skipped("SHARDLINE_TEST_DATA names no folder of real data")
    yield from run_tests(lab, REAL_DATA, [])


def sanitized(tool: str, lab: Lab) -> Figures:
    lab.need_gpu()
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    sanitizer = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:{toolkit / 'bin'}")
    if sanitizer is None:
        raise Skipped("there is no compute-sanitizer")
    yield from run_tests(lab, DIRECT, [sanitizer, "--tool", tool, "--error-exitcode", "1"])


CASES: dict[str, Case] = {
    "on_random_data": partial(run_tests, pattern=DIRECT, wrapper=[]),
    "as_operators": partial(run_tests, pattern="Operators.*", wrapper=[]),
    "on_real_data": on_real_data,
    **{
        tool: partial(sanitized, tool)
        for tool in ("memcheck", "initcheck", "synccheck", "racecheck")
    },
}
