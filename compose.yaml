# A whole fleet on one host, with every port on loopback. See docs/how-to/fleet.md.
# The passwords come from .env, which `deploy/make-env.sh` writes.
name: relay

x-servers: &servers
  RELAY_DATABASE_URL: postgresql://relay:${POSTGRES_PASSWORD:?run deploy/make-env.sh}@postgres:5432/relay
  RELAY_REDIS_URL: redis://:${REDIS_PASSWORD:?run deploy/make-env.sh}@redis:6379/0
  RELAY_LOG_FORMAT: json

x-relay: &relay
  image: gpt-relay:local
  pull_policy: never
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: *servers
  logging: { driver: local }
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

# API keys and any other settings, for the services that do the work.
x-settings: &settings
  env_file: [{ path: deploy/relay.env, required: false }]

# bubblewrap makes a user namespace and mounts /proc in it. Docker's profiles forbid both.
x-sandbox: &sandbox
  security_opt:
    - no-new-privileges:true
    - seccomp=unconfined
    - apparmor=unconfined
    - systempaths=unconfined

x-health: &health
  interval: 10s
  timeout: 5s
  start_period: 30s

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: relay
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-env.sh}
    volumes: ["postgres:/var/lib/postgresql"]
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host=127.0.0.1, --username=relay]

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, /etc/redis.conf]
    configs: [{ source: redis, target: /etc/redis.conf }]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run deploy/make-env.sh}
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      <<: *health
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  # The others depend on it, and use its image. Parallel builds of one tag would collide.
  migrate:
    <<: *relay
    build: { context: ., dockerfile: deploy/Dockerfile }
    command: [relay, runtime, init]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }

  # A machine is known by its home. Control, beat and ingress are one machine, and it lasts.
  control:
    <<: [*sandbox, *settings, *relay]
    command: [relay, service, start, --role, control]
    volumes: ["home:/var/lib/relay", "logins:/var/lib/logins"]
    healthcheck:
      <<: *health
      test: [CMD-SHELL, 'find "$$RELAY_HOME/machine/control.pulse" -mmin -1 | grep -q .']

  beat:
    <<: [*settings, *relay]
    command: [relay, service, start, --role, beat]
    volumes: ["home:/var/lib/relay"]
    healthcheck:
      <<: *health
      test: [CMD-SHELL, 'find "$$RELAY_HOME/machine/beat.pulse" -mmin -1 | grep -q .']

  ingress:
    <<: [*settings, *relay]
    command: [relay, ingress, github, --host, 0.0.0.0, --port, "8788"]
    volumes: ["home:/var/lib/relay"]
    ports: ["127.0.0.1:8788:8788"]
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:8788/health"]

  # The home's volume has no name, so each replica gets its own and is a machine of its own.
  runner:
    <<: [*sandbox, *settings, *relay]
    command: [relay, runner, start]
    volumes: [/var/lib/relay, "logins:/var/lib/logins"]
    stop_grace_period: 61m # RELAY_DRAIN_SECONDS, and a minute
    healthcheck:
      <<: *health
      test: [CMD-SHELL, 'find "$$RELAY_HOME/machine/runner.pulse" -mmin -1 | grep -q .']

  watch:
    <<: *relay
    command: [relay, watch, serve, --host, 0.0.0.0, --port, "8787", --allow-remote]
    environment:
      <<: *servers
      RELAY_WATCH_TOKEN: ${RELAY_WATCH_TOKEN:?run deploy/make-env.sh}
    ports: ["127.0.0.1:8787:8787"]
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:8787/health"]

  flower:
    <<: *relay
    command: [relay, flower, --host, 0.0.0.0, --port, "5555"]
    environment:
      <<: *servers
      RELAY_FLOWER_LOGIN: ${RELAY_FLOWER_LOGIN:?run deploy/make-env.sh}
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:5555/healthcheck"]

configs:
  redis: # nothing is saved: Postgres holds all truth
    content: |
      requirepass ${REDIS_PASSWORD:?run deploy/make-env.sh}
      save ""

volumes:
  postgres:
  home:
  logins:
