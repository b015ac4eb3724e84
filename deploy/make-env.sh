#!/bin/sh
# Writes the .env of compose.yaml, with new passwords, in the current folder.
set -eu
if [ -e .env ]; then
  echo ".env exists, and Postgres may already know its password. Edit it instead." >&2
  exit 1
fi
postgres=$(openssl rand -hex 24)
redis=$(openssl rand -hex 24)
watch=$(openssl rand -hex 24)
flower=$(openssl rand -hex 24)
umask 077
cat > .env <<END
POSTGRES_PASSWORD=$postgres
REDIS_PASSWORD=$redis
RELAY_WATCH_TOKEN=$watch
RELAY_FLOWER_LOGIN=relay:$flower
END
