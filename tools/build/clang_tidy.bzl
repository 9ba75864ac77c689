"""Runs clang-tidy on each source file as a build action, so that Bazel caches the verdicts."""

load("@conda//:prefix.bzl", "PREFIX")
load(":precompiled_header.bzl", "CLANG_FLAGS")

_COMMAND = """
verdict=$1; shift
"$@" >"$verdict" 2>&1 || { cat "$verdict"; exit 1; }
"""

def _precompiled_header(ctx):
    linked = {
        library.owner: True
        for dep in getattr(ctx.rule.attr, "deps", [])
        # buildifier: disable=native-cc-info
        for library in dep[CcInfo].linking_context.linker_inputs.to_list()
    }
    heavy = ["_" + name for name in ["protobuf", "torch"] if Label("@conda//:" + name) in linked]
    return getattr(ctx.file, "_clang" + "".join(heavy))

def _clang_tidy(target, ctx):
    # buildifier: disable=native-cc-info
    if CcInfo not in target:
        return []

    # buildifier: disable=native-cc-info
    context = target[CcInfo].compilation_context
    headers = _precompiled_header(ctx)
    flags = CLANG_FLAGS + ["-include-pch", headers.path]
    flags += ["-D" + define for define in context.defines.to_list() + context.local_defines.to_list()]
    flags += ["-isystem" + folder for folder in context.system_includes.to_list()]
    flags += ["-I" + folder for folder in context.includes.to_list()]

    # As system headers, which the checks pass over, protoc's cost a third less time.
    flags += [("-isystem" if folder == ctx.bin_dir.path else "-iquote") + folder for folder in context.quote_includes.to_list()]
    flags += [flag for flag in getattr(ctx.rule.attr, "copts", []) if flag.startswith("-isystem")]
    own_headers = depset([file for file in context.headers.to_list() if file.owner != Label(":torch_gcc")])
    verdicts = []
    for source in getattr(ctx.rule.files, "srcs", []):
        if source.basename.endswith(".cc" if source.is_source else ".cu.cc"):
            verdict = ctx.actions.declare_file("%s.%s.tidy" % (ctx.label.name, source.basename))
            ctx.actions.run_shell(
                inputs = depset([source, headers, ctx.file._config], transitive = [own_headers]),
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
    attrs = {
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
    } | {
        "_" + name: attr.label(default = ":" + name, allow_single_file = True)
        for name in ["clang", "clang_protobuf", "clang_protobuf_torch", "clang_torch"]
    },
)
