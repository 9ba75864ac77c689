"""Runs clang-tidy on each source file as a build action, so that Bazel caches the verdicts."""

load("@conda//:prefix.bzl", "PREFIX")
load("//third_party:toolchain.bzl", "TRIPLE", "language_flags")

_COMMAND = """
verdict=$1; shift
"$@" >"$verdict" 2>&1 || { cat "$verdict"; exit 1; }
"""

def _clang_tidy(target, ctx):
    # buildifier: disable=native-cc-info
    if CcInfo not in target:
        return []

    # buildifier: disable=native-cc-info
    context = target[CcInfo].compilation_context
    flags = language_flags(PREFIX) + [
        "--target=" + TRIPLE,
        "--sysroot=%s/%s/sysroot" % (PREFIX, TRIPLE),
        "--gcc-toolchain=" + PREFIX,
        "-Wthread-safety",
        "-Wno-missing-designated-field-initializers",
        # One instruction set is enough to check code that Highway compiles for each.
        "-DHWY_COMPILE_ONLY_STATIC",
    ]
    flags += ["-D" + define for define in context.defines.to_list() + context.local_defines.to_list()]
    flags += ["-isystem" + folder for folder in context.system_includes.to_list()]
    flags += ["-iquote" + folder for folder in context.quote_includes.to_list()]
    verdicts = []
    for source in ctx.rule.files.srcs:
        if source.is_source and source.extension == "cc":
            verdict = ctx.actions.declare_file("%s.%s.tidy" % (ctx.label.name, source.basename))
            ctx.actions.run_shell(
                inputs = depset([source, ctx.file._config], transitive = [context.headers]),
                outputs = [verdict],
                command = _COMMAND,
                arguments = [verdict.path, PREFIX + "/bin/clang-tidy", "--quiet", source.path, "--"] + flags,
                mnemonic = "ClangTidy",
                progress_message = "Linting " + source.short_path,
            )
            verdicts.append(verdict)
    return [OutputGroupInfo(clang_tidy = depset(verdicts))]

clang_tidy = aspect(
    implementation = _clang_tidy,
    attrs = {"_config": attr.label(default = "//:.clang-tidy", allow_single_file = True)},
)
