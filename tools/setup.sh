# shellcheck shell=bash
# Sourced by the scripts in tools/. Installs the pinned environment on first use and defines:
#   root    the checkout          cache   the user's Shardline cache
#   prefix  the environment       bazel   Bazel, run in the checkout with that environment
#   cuda    1 if PyTorch has CUDA, and otherwise 0
# The build is for the environment's own Python and PyTorch, or for wheels for $SHARDLINE_PYTHON:
#   python_version  such as 3.13
#   torch_about     for wheels, the path of PyTorch's version.py, unless the models are left out

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
# shellcheck source=tools/environments.sh
source "$root/tools/environments.sh"

cuda=${SHARDLINE_CUDA:-}
if [[ -z $cuda ]]; then
  cuda=0
  if [[ -e /proc/driver/nvidia/version ]] || command -v nvidia-smi >/dev/null; then cuda=1; fi
fi
[[ $cuda == [01] ]] || die "SHARDLINE_CUDA=$cuda: expected 0 or 1"

# These print environment files.
cpu_packages() { cat "$root/environment.yml"; }
packaging_packages() { cat "$root/environment-package.yml"; }
nvcc_packages() { cat "$root/environment-nvcc.yml"; }
# Apart from the rest, so that the client that tests generate with it can lean on nothing else.
grpc_tools_packages() { only python=3.12 grpcio-tools=1.78.1; }
cuda_packages() {
  cpu_packages | grep -v -e '- pytorch=' -e '- timm='
  grep -h '^  - .*=' "$root"/environment-{nvcc,cuda}.yml
}
wheel_packages() {
  cpu_packages | sed '/# Tests/,$d' | grep -v -e '- pytorch='
  grep '^  - .*=' "$root/environment-wheel.yml"
}
# For the headers of PyTorch's CUDA runtime, which LibTorch's include.
torch_nvcc_packages() {
  only "cuda-version>=${cuda_version%.*},<=$cuda_version" cuda-{cccl,cudart-dev,nvcc-impl}
}

python_version=3.13 python_prefix='' torch_view='' torch_about='' torch_cuda_prefix=''
for_wheels=0 bazel_outputs=$cache/bazel
if [[ -n ${SHARDLINE_PYTHON:-} ]]; then
  command -v "$SHARDLINE_PYTHON" >/dev/null || die "there is no program $SHARDLINE_PYTHON"
  about=$("$SHARDLINE_PYTHON" "$root/package/pytorch_view.py" "$cache") || exit 1
  mapfile -t facts <<<"$about"
  python_version=${facts[0]} torch_view=${facts[1]:-} cuda_version=${facts[2]:-none}
  cuda=0 for_wheels=1
  [[ $cuda_version == none ]] || cuda=1 torch_cuda_prefix=$cache/nvcc-$(digest torch_nvcc_packages)
  prefix=$cache/wheel-$(digest wheel_packages)
  nvcc_prefix=$cache/nvcc-$(digest nvcc_packages)
  bazel_outputs=$cache/bazel-wheel
elif ((cuda)); then
  prefix=$cache/cuda-$(digest cuda_packages)
  nvcc_prefix=$prefix
else
  prefix=$cache/env-$(digest cpu_packages)
  nvcc_prefix=$cache/nvcc-$(digest nvcc_packages)
fi
packaging_prefix=$cache/packaging-$(digest packaging_packages)

need_nvcc() {
  [[ -z ${SHARDLINE_PREFIX:-} ]] || return 0
  need_environment "$nvcc_prefix" nvcc_packages "the CUDA compiler (400 MB)"
}

need_grpc_tools() {
  grpc_tools_prefix=$cache/grpc-tools-$(digest grpc_tools_packages)
  need_environment "$grpc_tools_prefix" grpc_tools_packages "grpcio-tools (60 MB)"
}

# Prints a Python that has spconv, on our PyTorch.
spconv_python() { python_with "$prefix" spconv==2.3.8 --system-site-packages; }

need_packaging() {
  need_environment "$packaging_prefix" packaging_packages "rattler-build and CMake (50 MB)"
}

# bazel COMMAND ARGS...
bazel() (
  cd "$root" || exit
  # The sandbox would hide a user's environment that is below /tmp.
  [[ $1 != build ]] || set -- build --noincompatible_sandbox_hermetic_tmp "${@:2}"
  # The package's `bazel` wrapper splits arguments at spaces; `bazel-real` does not. Its helper
  # programs find their libraries only from the install base that the package ships.
  exec "$prefix/bin/bazel-real" --install_base="$(echo "$prefix"/share/bazel/install/*/)" \
    --output_user_root="$bazel_outputs" --server_javabase="$prefix/lib/jvm" \
    "$1" --repo_env=SHARDLINE_PREFIX="$prefix" --repo_env=SHARDLINE_NVCC_PREFIX="$nvcc_prefix" \
    --repo_env=SHARDLINE_CUDA="$cuda" --repo_env=SHARDLINE_TORCH_VIEW="$torch_view" \
    --repo_env=SHARDLINE_WHEEL="$for_wheels" --repo_env=SHARDLINE_TORCH_CUDA="$torch_cuda_prefix" \
    --repo_env=SHARDLINE_PYTHON_HEADERS="$python_prefix/include/python$python_version" \
    --disk_cache="$cache/disk-cache" \
    --override_repository=rules_java_builtin="$root/third_party/builtin_rules" "${@:2}"
)

# install_programs FOLDER CONFIG TARGET...: builds programs, with a --config of .bazelrc unless
# CONFIG is empty, and copies them into FOLDER. Each arrives by a rename, so that a job that is
# running is not disturbed.
install_programs() {
  local folder=$1 config=(${2:+"--config=$2"}) outputs target
  shift 2
  bazel build "${config[@]}" --show_result=0 "$@" >&2 || return
  outputs=$(bazel info "${config[@]}" bazel-bin 2>/dev/null) || return
  mkdir -p "$folder"
  for target; do
    install -m 755 "$outputs/${target/://}" "$folder/.new$$" || return
    mv -f "$folder/.new$$" "$folder/${target##*:}" || return
  done
}

# make_wheels WORK FOLDER ARGS...: builds in WORK, and runs package/wheels.py, which prints their paths.
make_wheels() {
  local targets=(//package:{_core.so,libshardline.so,libshardline_cuda.so,shardline-pserver,shardline-without-models})
  [[ -z $torch_view ]] || targets+=(//package:{libshardline_torch.so,shardline})
  with_lock "$root/.build/lock" install_programs "$1" "" "${targets[@]}" || die "the build failed"
  say "putting the libraries into wheels (a minute)"
  PATH=$prefix/bin:$PATH "$prefix/bin/python" -E -s "$root/package/wheels.py" "$@" \
    --python="$python_version" ${torch_about:+"--torch=$torch_about"}
}

if ((for_wheels)); then
  need_environment "$prefix" wheel_packages "compilers and libraries (a 700 MB download, 2 to 10 minutes)"
  # The user's Python may have come without its headers.
  need_python "$python_version"
  need_nvcc
  # The machine that builds may have no driver, or an older one.
  ((!cuda)) || CONDA_OVERRIDE_CUDA=$cuda_version need_environment "$torch_cuda_prefix" \
    torch_nvcc_packages "the headers of CUDA $cuda_version (400 MB)"
  torch_about=${torch_view:+$torch_view/version.py}
elif [[ -n ${SHARDLINE_PREFIX:-} ]]; then
  # pip's, which the user has installed. Bazel would not notice a change to it, so pip's build also
  # has a cache of its own.
  prefix=$SHARDLINE_PREFIX
  nvcc_prefix=$prefix
elif ((cuda)); then
  # Without the override, the installer refuses CUDA packages on a machine that has no driver.
  CONDA_OVERRIDE_CUDA=12.9 need_environment "$prefix" cuda_packages \
    "compilers and libraries with CUDA (a 5 GB download, 5 to 30 minutes; SHARDLINE_CUDA=0 goes without)"
else
  need_environment "$prefix" cpu_packages "compilers and libraries (a 1 GB download, 2 to 10 minutes)"
fi
: "${python_prefix:=$prefix}"
