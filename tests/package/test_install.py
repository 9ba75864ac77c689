"""Each way of installing, into a new environment, from a checkout that is then deleted."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.harness import ROOT
from tests.package.places import (
    COMPILER,
    Shell,
    build_in_new_checkout,
    new_environment,
    new_repository,
)
from tests.test_docs import blocks

pytestmark = pytest.mark.package

EXAMPLE = ROOT / "examples/matrix_factorization"
PAGE = ROOT / "docs/install.md"

TORCH_PROGRAM = """
#include <ATen/ATen.h>

int main() {
  auto worker = shardline::Worker::FromEnvironment().value();
  shardline::Embedding rows("rows", 1, 0);
  auto optimizer =
      shardline::DistributedOptimizer::Create(*worker, rows, {.rule = {shardline::Sgd{1}}}).value();
  const at::Tensor sites = at::tensor({0, 0, 0, 0, 0, 1, 0, 0}).view({2, 4});
  const shardline::ops::SparseTensor input(rows.forward(at::arange(2)), sites);
  shardline::ops::Conv(input, at::ones({27, 1, 1}), shardline::Window::Cube(3))
      .features().sum().backward();
  const bool stepped = optimizer.Step().value() && optimizer.Join().ok();
  std::cout << rows.forward(at::arange(2)).sum().item<float>() << "\\n";
  return stepped && worker->Close().ok() ? 0 : 1;
}
"""


@pytest.fixture(scope="module")
def channels(work):
    channel = work.lab.folder / "channel"
    build_in_new_checkout(work, "tools/package", channel)
    return ["--override-channels", "-c", channel, "-c", "conda-forge"]


@pytest.fixture(scope="module")
def by_conda(work, channels):
    return new_environment(work, "conda", *channels, "shardline")


@pytest.fixture(scope="module")
def by_pip(work):
    checkout = new_repository(work, "for-pip")
    prefix = new_environment(work, "pip", "--file", checkout / "environment.yml")
    work(prefix / "bin/pip", "install", f"git+file://{checkout}")
    shutil.rmtree(checkout)
    return prefix


@pytest.fixture(params=["by_conda", "by_pip"])
def prefix(request):
    return request.getfixturevalue(request.param)


def check_self_contained(prefix):
    for pattern in ("bin/shardline*", "lib/libshardline*", "lib/python3.13/*/shardline/*.so"):
        libraries = subprocess.check_output(["ldd", *prefix.glob(pattern)], text=True)
        assert "not found" not in libraries
        for path in re.findall(r"=> (\S+)", libraries):
            assert path.startswith((f"{prefix}/", "/lib", "/usr/lib")), path


def test_it_runs_the_readmes_job_and_the_python_examples(lab, prefix):
    check_self_contained(prefix)
    run = Shell(lab, [prefix])
    job = blocks(ROOT / "README.md", "sh")[2].splitlines()[0]
    assert "checkpoint: checkpoints/step-150" in run(*job.removeprefix("tools/").split())
    for name, servers in {"click_model.py": 2, "point_cloud.py": 0}.items():
        shutil.copy(ROOT / "examples" / name, lab.folder)
        launch = f"shardline launch --servers {servers} --trainers 2 -- python {name}"
        assert "data: generated" in run(*launch.split())


def test_the_client_installs_and_works_without_pytorch(lab, work, channels):
    prefix = new_environment(work, "client", *channels, "shardline-client")
    assert not list(prefix.glob("lib/*torch*"))
    check_self_contained(prefix)
    script = (
        "import shardline as s; print(s.init().open_table('t', 3, s.optim.SGD()).pull(1).shape)"
    )
    assert Shell(lab, [prefix])("python", "-c", script) == "(3,)\n"


def write_sources(folder, prefix):
    """The example, and a program that includes every installed header."""
    shutil.copy(EXAMPLE / "main.cc", folder)
    headers = sorted((prefix / "include").glob("shardline/**/*.h"))
    includes = "".join(f"#include <{each.relative_to(prefix / 'include')}>\n" for each in headers)
    (folder / "with_torch.cc").write_text("#include <iostream>\n" + includes + TORCH_PROGRAM)


def check_programs(run, folder):
    launch = ["shardline", "launch", "--servers", "2", "--trainers", "2", "--log_dir", "logs", "--"]
    assert 0.3 < float(run(*launch, folder / "matrix_factorization").split()[-1]) < 0.4
    assert "held" in (run.lab.folder / "logs/pserver.1.log").read_text()
    assert "libtorch" not in run("ldd", folder / "matrix_factorization")
    # Each of two rows reaches both sites.
    assert run(folder / "with_torch") == "-4\n"


def test_a_cmake_project_builds_the_example(lab, prefix):
    write_sources(lab.folder, prefix)
    with_torch = """
        find_package(shardline REQUIRED COMPONENTS torch)
        add_executable(with_torch with_torch.cc)
        target_link_libraries(with_torch shardline::torch)
    """
    (lab.folder / "CMakeLists.txt").write_text(
        (EXAMPLE / "CMakeLists.txt").read_text() + with_torch
    )
    run = Shell(lab, [prefix, Path(os.environ["SHARDLINE_TEST_PACKAGING"])])
    run("cmake", "-GNinja", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}", CXX=COMPILER)
    run("cmake", "--build", "build")
    check_programs(run, lab.folder / "build")


def test_a_bazel_project_builds_the_example(lab, prefix):
    write_sources(lab.folder, prefix)
    workspace, build = blocks(PAGE, "starlark")
    # As in the project's own build, these stand in for what Bazel would download.
    rules = shutil.copytree(ROOT / "third_party/builtin_rules", lab.folder / "rules")
    stand_in = 'local_repository(name = "rules_cc", path = "rules")\n'
    (lab.folder / "WORKSPACE").write_text(stand_in + workspace.replace("/path/to/env", str(prefix)))
    with_torch = build.replace("matrix_factorization", "with_torch").replace("main", "with_torch")
    (lab.folder / "BUILD.bazel").write_text(build + with_torch.replace(":client", ":torch"))
    tools = Path(sys.prefix)
    (base,) = tools.glob("share/bazel/install/*")
    run = Shell(lab, [prefix])
    run(
        *(tools / "bin/bazel-real", "--batch", f"--install_base={base}"),
        *(f"--output_user_root={lab.folder}/output", f"--server_javabase={tools}/lib/jvm"),
        *("build", "--noenable_bzlmod", f"--override_repository=rules_java_builtin={rules}"),
        *("--cxxopt=-std=c++20", ":all"),
        CC=COMPILER,
    )
    check_programs(run, lab.folder / "bazel-bin")
