"""The layers of the source. Each may use only those before it in the list."""

load("@rules_cc//cc:defs.bzl", "cc_library")

_LAYERS = [
    "common",
    "cluster",
    "rpc",
    "checkpoint",
    "data/...",
    "ops/...",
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
    "python/...",
    "models/...",
    "launcher/job",
    "launcher/process",
    "launcher/...",
    "cli",
]

_OUTSIDE = ["examples/...", "package", "tests/...", "tools/..."]

def users_of(layer):
    """The visibility of a layer: itself, the later ones, and what is not part of the product."""
    return [
        "//%s:%s" % (user.removesuffix("/..."), "__subpackages__" if user.endswith("...") else "__pkg__")
        for user in _LAYERS[_LAYERS.index(layer):] + _OUTSIDE
    ]

def folder_library(name, deps, but = [], **arguments):
    """A library of all the C++ files in the package.

    Args:
      name: of the library.
      deps: as for cc_library.
      but: patterns of the files that other targets have.
      **arguments: for cc_library.
    """
    cc_library(
        name = name,
        srcs = native.glob(["**/*.cc"], exclude = but),
        hdrs = native.glob(["**/*.h"], exclude = but, allow_empty = True),
        deps = deps,
        **arguments
    )
