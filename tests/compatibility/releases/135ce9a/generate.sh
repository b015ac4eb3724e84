#!/bin/sh
# Makes this folder's data. Usage: generate.sh CHECKOUT, a checkout of 135ce9a with its .venv.
set -eu
release=$(realpath "$1")
exec env -i PATH=/usr/local/bin:/usr/bin:/bin HOME=/srv/relay-fixture/user USER=operator \
  PYTHONPATH="$release" PYTHONDONTWRITEBYTECODE=1 \
  unshare -Urmu sh -c 'mount -t tmpfs none /srv && hostname fixture && exec "$@"' sh \
  "$release/.venv/bin/python" "$(dirname "$(realpath "$0")")/generate.py"
