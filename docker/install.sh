#!/usr/bin/env bash
# docker/install.sh FOLDER: builds Shardline into FOLDER, which must be new, and leaves there only
# what its programs need to run: they are in bin/, and find their libraries by FOLDER's path.
set -euo pipefail

mkdir "${1:?usage: docker/install.sh FOLDER}"
SHARDLINE_CACHE=$(realpath "$1")
# shellcheck source=tools/setup.sh
source "$(dirname "$(readlink -f "$0")")/../tools/setup.sh"

install_programs "$cache/programs" "" //cli:shardline //cli:shardline-pserver || die "the build failed"
bazel shutdown
chmod -R u+w "$cache/bazel"
find "$cache" -mindepth 1 -maxdepth 1 ! -path "$prefix" ! -name programs -exec rm -rf {} +
mv "$cache/programs" "$cache/bin"
rm -rf "${prefix:?}"/{bin,include,libexec,share,x86_64-conda-linux-gnu,lib/gcc,lib/jvm}
find "$prefix" -name '*.a' -delete
"$cache/bin/shardline" --version
