"""Makes a repository with the targets `client` and `torch`, from the environment that this is in."""

_BUILD = """
package(default_visibility = ["//visibility:public"])

cc_library(
    name = "client",
    hdrs = glob(["include/shardline/*.h", "include/absl/**"]),
    includes = ["include"],
    linkopts = [
        "-L{lib}",
        "-Wl,-rpath,{lib}",
        "-lshardline",
        "-labsl_status",
        "-labsl_statusor",
        "-labsl_strings",
    ],
)

cc_library(
    name = "torch",
    hdrs = glob(["include/%s/**" % each for each in ["ATen", "c10", "caffe2", "shardline", "torch"]]),
    includes = ["include/torch/csrc/api/include"],
    linkopts = ["-lshardline_torch", "-ltorch_cpu", "-lc10"],
    deps = [":client"],
)
"""

def _shardline_repository(ctx):
    # This file is in share/shardline/bazel.
    prefix = ctx.path(Label("//:repository.bzl")).realpath.dirname.dirname.dirname.dirname
    for name in ["ATen", "absl", "c10", "caffe2", "shardline", "torch"]:
        folder = prefix.get_child("include", name)
        if folder.exists:
            ctx.symlink(folder, "include/" + name)
    ctx.file("BUILD.bazel", _BUILD.format(lib = prefix.get_child("lib")))

shardline_repository = repository_rule(implementation = _shardline_repository, local = True)
