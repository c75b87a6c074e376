#!/usr/bin/env bash
# confined.sh COMMAND...: runs it with no network but a loopback of its own, with process ids of its own, so that nothing
# outlives it, and with only PATH and an empty HOME in its environment. Files are not confined. Where the namespaces
# cannot be had, it runs nothing and exits with 125.
set -euo pipefail

apart=(unshare --net --pid --fork --kill-child --mount-proc)
((EUID == 0)) || apart+=(--map-root-user)
path=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin
if ! PATH=$path "${apart[@]}" ip link set lo up; then
    echo "confined.sh: this needs ip, and leave to make namespaces" >&2
    exit 125
fi

home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
# The inner shell stays as process 1, to reap orphans.
# shellcheck disable=SC2016 # which expands its own arguments
env -i PATH=$path HOME="$home" setpriv --pdeathsig KILL "${apart[@]}" \
    sh -c 'ip link set lo up || exit 125; "$@"; exit $?' confined "$@"
