#!/bin/sh
# Runs a command in a network namespace of its own, where the usual ports are free and nothing can leave.
set -eu
[ "$(id -u)" = 0 ] || as_user="--map-current-user --keep-caps"
exec unshare --net ${as_user:-} sh -c 'ip link set lo up && exec "$@"' sh "$@"
