#!/usr/bin/env bash
# launcher/submit.sh JOB.yaml [FLAGS]: the same as `tools/shardline launch JOB.yaml [FLAGS]`.
set -euo pipefail

if (($# == 0)); then
  echo "usage: launcher/submit.sh JOB.yaml [FLAGS]" >&2
  exit 2
fi
exec "$(dirname "$(readlink -f "$0")")/../tools/shardline" launch "$@"
