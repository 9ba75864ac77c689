"""C++ libraries from .proto files."""

load("@conda//:prefix.bzl", "PREFIX")
load("@rules_cc//cc:defs.bzl", "cc_library")

def _generate(name, src, imports, option, suffix, deps):
    stem = src.removesuffix(".proto") + suffix
    native.genrule(
        name = name + "_sources",
        srcs = [src] + imports,
        outs = [stem + ".h", stem + ".cc"],
        cmd = "'%s/bin/protoc' %s=$(BINDIR) $(location %s)" % (PREFIX, option, src),
    )
    cc_library(name = name, srcs = [stem + ".cc"], hdrs = [stem + ".h"], deps = deps)

def cc_messages(name, src, imports = [], deps = []):
    """The messages of `src`, which imports the files `imports`, whose libraries are `deps`."""
    _generate(name, src, imports, "--cpp_out", ".pb", deps + ["@conda//:protobuf"])

def cc_services(name, src, imports = [], deps = []):
    """The gRPC services of `src`. `deps` holds its messages."""
    plugin = "--plugin=protoc-gen-grpc='%s/bin/grpc_cpp_plugin' --grpc_out" % PREFIX
    _generate(name, src, imports, plugin, ".grpc.pb", deps + ["@conda//:grpc"])
