# Opens Postgres and Redis to runners on other machines, over TLS only. See docs/how-to/fleet.md.
#   deploy/make-certificates.sh deploy/tls relay.example.com
#   RELAY_BIND=10.0.0.5 docker compose -f compose.yaml -f compose.tls.yaml up --detach

# Each server starts as root, and takes a copy of the key that its own user can read.
services:
  postgres:
    entrypoint:
      - sh
      - -c
      - install -o postgres -m 600 /tls/server.key /run/server.key && exec docker-entrypoint.sh "$$@"
      - sh
    command:
      - postgres
      - --ssl=on
      - --ssl_cert_file=/tls/server.crt
      - --ssl_key_file=/run/server.key
      - --hba_file=/etc/pg_hba.conf
    volumes:
      - &certificate
        type: bind
        source: ./deploy/tls/server.crt
        target: /tls/server.crt
        read_only: true
      - &key
        type: bind
        source: ./deploy/tls/server.key
        target: /tls/server.key
        read_only: true
      - ./deploy/pg_hba.conf:/etc/pg_hba.conf:ro
    ports: !override ["${RELAY_BIND:?set it to the address that runners reach}:5432:5432"]

  redis:
    entrypoint:
      - sh
      - -c
      - install -o redis -m 600 /tls/server.key /run/server.key && exec docker-entrypoint.sh "$$@"
      - sh
    command: [
      redis-server, /etc/redis.conf,
      --tls-port, "6380",
      --tls-auth-clients, "no",
      --tls-cert-file, /tls/server.crt,
      --tls-key-file, /run/server.key,
    ]
    volumes: [*certificate, *key]
    ports: ["${RELAY_BIND:?set it to the address that runners reach}:6380:6380"]
