"""The source keeps the shape that docs/architecture.md describes."""

import ast
import collections
import functools
import graphlib
import subprocess
from xml.etree import ElementTree

import pytest

from tests.cluster.harness import ROOT

# Each may use only those before it.
LAYERS = [
    "proto",
    "include",
    "common",
    "cluster",
    "rpc",
    "checkpoint",
    "data",
    "ops",
    "server/table",
    "server/coordination",
    "server/durability",
    "server/replication",
    "server",
    "server/serving",
    "worker/client",
    "worker/collectives",
    "worker/sync",
    "worker",
    "worker/torch",
    "worker/loop/reports",
    "worker/loop",
    "python",
    "models",
    "launcher/job",
    "launcher/process",
    "launcher",
    "cli",
]
CORE = ["//worker:worker", "//python/native:core", "//launcher:launcher", "//cli:shardline-pserver"]
TARGETS = " + ".join(sorted({f"//{layer.split('/')[0]}/..." for layer in LAYERS}))


def query(expression, *flags):
    command = [ROOT / "tools/bazel", "query", "--noimplicit_deps", *flags, expression]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=300).stdout


@pytest.fixture(scope="module")
def edges():
    """From each target to those that it uses. (`deps` would download what no build needs.)"""
    rules = ElementTree.fromstring(query(TARGETS, "--output=xml").partition("?>")[2])
    return [
        (rule.get("name"), used.get("value"))
        for rule in rules.iter("rule")
        for used in rule.iterfind("list[@name='deps']/label")
    ]


def layer_of(label):
    package = label.removeprefix("//").split(":")[0] + "/"
    return max((each for each in LAYERS if package.startswith(each + "/")), key=len, default=None)


def upward(edges):
    layered = [(a, b) for a, b in edges if layer_of(a) and layer_of(b)]
    return [(a, b) for a, b in layered if LAYERS.index(layer_of(a)) < LAYERS.index(layer_of(b))]


@pytest.mark.punctual
def test_no_layer_uses_a_later_one(edges):
    assert ("//worker/sync:sync", "//worker/collectives:collectives") in edges
    assert upward(edges) == []
    assert upward([("//rpc:rpc", "//server/table:table"), ("//worker:worker", "//worker/torch:x")])


@pytest.mark.punctual
def test_the_core_does_without_libtorch(edges):
    direct = query(f'attr(deps, "conda//:torch", {TARGETS})').split()

    @functools.cache
    def uses_torch(target):
        return target in direct or any(uses_torch(b) for a, b in edges if a == target)

    assert set(CORE) <= {a for a, _ in edges}
    assert list(filter(uses_torch, CORE)) == []
    assert uses_torch("//worker/loop:loop")


def test_a_folder_can_be_read_at_a_glance():
    counts = collections.Counter(
        path.parent
        for top in {layer.split("/")[0] for layer in LAYERS}
        for path in (ROOT / top).rglob("*")
        if path.suffix in (".cc", ".cu", ".h", ".py", ".proto")
    )
    assert len(counts) > len(LAYERS)
    assert {folder: count for folder, count in counts.items() if count > 30} == {}


def test_python_modules_import_each_other_in_no_circle():
    source = ROOT / "python"
    modules = {
        ".".join(path.relative_to(source).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (source / "shardline").rglob("*.py*")
        if path.suffix in (".py", ".pyi")
    }
    imports = {name: set() for name in modules}
    for name, path in modules.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imports[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                inner = [f"{node.module}.{alias.name}" for alias in node.names]
                imports[name] |= {each if each in modules else node.module for each in inner}
    assert "shardline._table" in imports["shardline._worker"]
    graphlib.TopologicalSorter(imports).prepare()
