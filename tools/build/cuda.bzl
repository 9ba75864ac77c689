"""CUDA sources, compiled by nvcc for GPUs and by the C++ compiler for tests."""

load("@conda//:prefix.bzl", "CUDA_TOOLKIT", "NVCC", "PREFIX", "TORCH_CUDA_TOOLKIT", "TORCH_HAS_CUDA", "WITH_CUDA")
load("@rules_cc//cc:defs.bzl", "cc_library")
load("//third_party:toolchain.bzl", "TRIPLE")

# Code for one of these also runs on the later GPUs of its generation, such as sm_86 and sm_89.
# Where the kernels cannot be run, the oldest and the newest are check enough.
_ARCHITECTURES = [75, 80, 90, 100, 120] if WITH_CUDA else [75, 120]

_TOOLKIT_HEADERS = ["-isystem%s/include" % CUDA_TOOLKIT]

_NVCC_FLAGS = [
    "--Werror=all-warnings",
    "--compiler-options=-Wall,-Werror",
    # With the first flag, a kernel that spills a register fails the build.
    "--ptxas-options=--warn-on-spills",
    "--compiler-bindir=%s/bin/%s-g++" % (PREFIX, TRIPLE),
    "--std=c++20",
    "--optimize=2",
    "--extended-lambda",
    "--expt-relaxed-constexpr",
    "--compiler-options=-fPIC",
    "-DNDEBUG",
    "-I.",
    "-Iinclude",
    "-isystem=%s/include" % PREFIX,
]

def _targets(architectures, base):
    """Machine code for `architectures` from the PTX of `base`, and that PTX for any newer GPU."""
    code = ["compute_%d" % base] + ["sm_%d" % each for each in architectures]
    return ["--generate-code=arch=compute_%d,code=%s" % (base, each) for each in code]

# Most kernels use nothing that a later GPU adds, so one PTX serves them all.
_PLAIN_TARGETS = _targets(_ARCHITECTURES, 75)

# sm_80 adds bfloat16, TF32 and asynchronous copies. A test reads the code of sm_80 and sm_90.
_TENSOR_CORE_TARGETS = ["--generate-code=arch=compute_75,code=sm_75"] + _targets(_ARCHITECTURES[1:] if WITH_CUDA else [80, 90], 80)

def _nvcc_object(ctx):
    output = ctx.actions.declare_file(ctx.label.name + ".pic.o")

    # buildifier: disable=native-cc-info
    headers = [dep[CcInfo].compilation_context.headers for dep in ctx.attr.deps]
    ctx.actions.run(
        executable = NVCC,
        arguments = _NVCC_FLAGS + ctx.attr.flags + ["--compile", ctx.file.src.path, "--output-file", output.path],
        inputs = depset([ctx.file.src], transitive = headers),
        outputs = [output],
        use_default_shell_env = True,
        mnemonic = "Nvcc",
        progress_message = "Compiling %s for GPUs" % ctx.file.src.short_path,
    )
    return [DefaultInfo(files = depset([output]))]

nvcc_object = rule(
    implementation = _nvcc_object,
    attrs = {"deps": attr.label_list(), "flags": attr.string_list(), "src": attr.label(allow_single_file = [".cu"])},
)

def cuda_library(name, srcs, hdrs, deps = [], device_hdrs = [], nvcc_flags = [], tensor_cores = False):
    """Makes three libraries.

    Code depends on `name`, which has only the headers. A program picks their implementation:
    `name`_gpu, or `name`_host, which runs on tests/ops/cuda/host_runtime.

    Args:
      name: of the library of headers.
      srcs: .cu files.
      hdrs: headers that any compiler can read.
      deps: what both need.
      device_hdrs: headers that only `srcs` include.
      nvcc_flags: beside the usual ones.
      tensor_cores: whether the kernels use them.
    """
    cc_library(name = name, hdrs = hdrs, deps = deps)
    cc_library(name = name + "_device_headers", hdrs = device_hdrs, deps = [name, "//ops/cuda:device_headers"])
    own = [name + "_device_headers"]
    flags = nvcc_flags + (_TENSOR_CORE_TARGETS if tensor_cores else _PLAIN_TARGETS)
    for src in srcs:
        nvcc_object(name = src + "_object", src = src, deps = own, flags = flags)
        native.genrule(
            name = src + "_as_cc",
            outs = [src + ".cc"],
            cmd = "echo '#include \"%s/%s\"' >$@" % (native.package_name(), src),
        )
    cc_library(
        name = name + "_gpu",
        srcs = [src + "_object" for src in srcs],
        deps = own + ["@conda//:cudart"],
        linkstatic = True,
    )
    cc_library(
        name = name + "_host",
        srcs = [src + ".cc" for src in srcs],
        textual_hdrs = srcs,
        # For nvcc's `#pragma unroll`.
        copts = ["-Wno-unknown-pragmas"],
        deps = own + ["//tests/ops/cuda/host_runtime"],
        testonly = True,
    )

def cuda_host_library(name, srcs, deps):
    """A library that calls CUDA's runtime, and is told which GPUs the kernels are compiled for."""
    cc_library(
        name = name,
        srcs = srcs,
        copts = _TOOLKIT_HEADERS,
        deps = deps + ["@conda//:cudart"],
        local_defines = ["SHARDLINE_COMPUTE_CAPABILITIES=" + ",".join([str(each) for each in _ARCHITECTURES])],
    )

def gpu_back_end(name, srcs, deps, local_defines = []):
    """A library that gives a program GPUs through LibTorch. It is empty if LibTorch has no CUDA.

    Args:
      name: of the library.
      srcs: files that may include LibTorch's CUDA headers.
      deps: what they need beside LibTorch.
      local_defines: as for cc_library.
    """
    if not TORCH_HAS_CUDA:
        cc_library(name = name)
        return
    cc_library(
        name = name,
        srcs = srcs,
        copts = ["-isystem%s/include" % TORCH_CUDA_TOOLKIT],
        deps = deps + ["@conda//:torch_cuda"],
        local_defines = local_defines,
        alwayslink = True,
    )
