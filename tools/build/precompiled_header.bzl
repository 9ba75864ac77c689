"""Parses common library headers once for clang-tidy, which halves its time.

GCC does not use the result, so a missing #include still fails the build.
"""

load("@conda//:prefix.bzl", "PREFIX")
load("//third_party:toolchain.bzl", "TRIPLE", "language_flags")

CLANG_FLAGS = language_flags(PREFIX) + [
    "--target=" + TRIPLE,
    "--sysroot=%s/%s/sysroot" % (PREFIX, TRIPLE),
    "--gcc-toolchain=" + PREFIX,
    "-Wthread-safety",
    "-Wno-missing-designated-field-initializers",
    # One instruction set is enough to check code that Highway compiles for each.
    "-DHWY_COMPILE_ONLY_STATIC",
]

def _precompiled_header(ctx):
    output = ctx.actions.declare_file(ctx.label.name + ".pch")
    arguments = ctx.actions.args()
    arguments.add_all(CLANG_FLAGS)
    arguments.add_all(ctx.attr.headers, before_each = "-include")

    # The cached result must depend neither on file times nor on a source in this action's sandbox.
    arguments.add_all(["-Xclang", "-fno-pch-timestamp", "-xc++-header", "/dev/null"])
    arguments.add_all(["-fpch-instantiate-templates", "-o", output])
    ctx.actions.run(executable = PREFIX + "/bin/clang-22", arguments = [arguments], outputs = [output])
    return [DefaultInfo(files = depset([output]))]

precompiled_header = rule(
    implementation = _precompiled_header,
    attrs = {"headers": attr.string_list(mandatory = True)},
)
