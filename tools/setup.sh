# shellcheck shell=bash
# Sourced by the scripts in tools/. Installs the pinned environment on first use and defines:
#   root    the checkout          cache   the user's Shardline cache
#   prefix  the environment       bazel   Bazel, run in the checkout with that environment
#   cuda    1 if that is the CUDA environment, and otherwise 0

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
cache=${SHARDLINE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/shardline}

say() { printf 'shardline: %s\n' "$*" >&2; }
die() {
  say "$@"
  exit 1
}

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
cuda_packages() {
  cpu_packages | grep -v -e '- pytorch=' -e '- timm='
  grep -h '^  - .*=' "$root"/environment-{nvcc,cuda}.yml
}

# Environments are named after their contents, so that checkouts do not disturb each other.
digest() { "$1" | grep -v '^ *#' | sha256sum | cut -c1-12; }
if ((cuda)); then
  prefix=$cache/cuda-$(digest cuda_packages)
  nvcc_prefix=$prefix
else
  prefix=$cache/env-$(digest cpu_packages)
  nvcc_prefix=$cache/nvcc-$(digest nvcc_packages)
fi
packaging_prefix=$cache/packaging-$(digest packaging_packages)

# with_lock FILE COMMAND...: runs COMMAND while no other process holds FILE.
with_lock() {
  local lock=$1
  shift
  mkdir -p "$(dirname "$lock")"
  (
    if ! flock --nonblock 9; then
      say "waiting for another process that is setting up or building"
      flock --timeout 3600 9 || die "gave up after an hour of waiting for $lock"
    fi
    "$@" 9>&-
  ) 9>"$lock"
}

fetch() {
  if command -v curl >/dev/null; then
    curl --fail --silent --show-error --location --max-time 600 --output "$2" "$1"
  elif command -v wget >/dev/null; then
    wget --quiet --timeout 600 --output-document "$2" "$1"
  else
    die "need one of micromamba, mamba, conda, curl or wget on PATH"
  fi
}

# Prints the path of a conda-compatible installer, downloading micromamba if there is none.
find_installer() {
  local name binary=$cache/bin/micromamba
  local url=https://github.com/mamba-org/micromamba-releases/releases/download/2.3.3-0/micromamba-linux-64
  for name in micromamba mamba conda; do
    command -v "$name" && return
  done
  if [[ ! -x $binary ]]; then
    say "no micromamba, mamba or conda on PATH; downloading $url (20 MB)"
    mkdir -p "$cache/bin"
    { fetch "$url" "$binary.part" && fetch "$url.sha256" "$binary.sha256"; } ||
      die "could not download micromamba; put micromamba, mamba or conda on PATH and try again"
    [[ $(sha256sum <"$binary.part" | cut -c1-64) == "$(cut -c1-64 "$binary.sha256")" ]] ||
      die "the download of micromamba does not match its published checksum"
    chmod +x "$binary.part"
    mv "$binary.part" "$binary"
  fi
  echo "$binary"
}

# install_environment FOLDER PRINTER DESCRIPTION
install_environment() {
  [[ -e $1/.complete ]] && return
  [[ $1 == "$cache"/* ]] || die "will not replace $1, which is outside $cache"
  [[ $(uname -sm) == "Linux x86_64" ]] || die "Shardline builds on Linux x86-64, not $(uname -sm)"
  local installer log=$cache/install.log
  installer=$(find_installer) || exit 1
  say "installing into $1, once: $3"
  rm -rf "$1"
  "$2" >"$cache/install.yml"
  MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$cache/mamba} CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    "$installer" env create --prefix "$1" --file "$cache/install.yml" >"$log" 2>&1 </dev/null || {
    tail -n 20 "$log" >&2
    die "$installer failed; its whole output is in $log"
  }
  touch "$1/.complete"
}

need_environment() {
  [[ -e $1/.complete ]] || with_lock "$cache/install.lock" install_environment "$@" || exit 1
}

need_nvcc() {
  [[ -z ${SHARDLINE_PREFIX:-} ]] || return 0
  need_environment "$nvcc_prefix" nvcc_packages "the CUDA compiler (400 MB)"
}

need_packaging() {
  need_environment "$packaging_prefix" packaging_packages "rattler-build and CMake (50 MB)"
}

# bazel COMMAND ARGS...
bazel() (
  cd "$root" || exit
  # The sandbox would hide an environment that is below /tmp.
  [[ $1 != build || -z ${SHARDLINE_PREFIX:-} ]] || set -- build --sandbox_add_mount_pair="$prefix" "${@:2}"
  # The package's `bazel` wrapper splits arguments at spaces; `bazel-real` does not. Its helper
  # programs find their libraries only from the install base that the package ships.
  exec "$prefix/bin/bazel-real" --install_base="$(echo "$prefix"/share/bazel/install/*/)" \
    --output_user_root="$cache/bazel" --server_javabase="$prefix/lib/jvm" \
    "$1" --repo_env=SHARDLINE_PREFIX="$prefix" --repo_env=SHARDLINE_NVCC_PREFIX="$nvcc_prefix" \
    --repo_env=SHARDLINE_CUDA="$cuda" --disk_cache="$cache/disk-cache" \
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

if [[ -n ${SHARDLINE_PREFIX:-} ]]; then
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
