"""Postgres and Redis on loopback, speaking only TLS, with a certificate for 127.0.0.1."""

import signal
import socket
import subprocess
from contextlib import suppress

import psycopg
from redis import RedisError

from relay.base.files import remove
from relay.base.home import Home
from relay.engine import leases
from relay.ops.stack import servers
from relay.ops.stack.layout import Layout
from tests.support.things import REPOSITORY, eventually


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class TlsServers:
    def __init__(self, folder, stack):
        script = REPOSITORY / "deploy/make-certificates.sh"
        subprocess.run([script, folder, "127.0.0.1"], check=True, capture_output=True)
        layout, self._stack = Layout(Home(folder)), stack
        sockets, self.password = layout.socket_folder(), layout.password()
        stack.callback(remove, sockets)
        ca, certificate, key = (folder / name for name in ("ca.crt", "server.crt", "server.key"))
        postgres_port, redis_port = free_port(), free_port()
        self._start(
            *servers.postgres(layout, sockets, wheels_only=False).argv,
            *("--listen_addresses=127.0.0.1", f"--port={postgres_port}", "--ssl=on"),
            *(f"--ssl_cert_file={certificate}", f"--ssl_key_file={key}"),
            f"--hba_file={REPOSITORY / 'deploy/pg_hba.conf'}",
        )
        self._redis_argv = (
            *servers.redis(layout, sockets, wheels_only=False).argv,
            *("--bind", "127.0.0.1", "--tls-port", str(redis_port), "--tls-auth-clients", "no"),
            *("--tls-cert-file", certificate, "--tls-key-file", key),
        )
        self._redis = self._start(*self._redis_argv)
        host = f"{self.password}@127.0.0.1"
        self.variables = {
            "RELAY_DATABASE_URL": f"postgresql://relay:{host}:{postgres_port}/postgres"
            f"?sslmode=verify-full&sslrootcert={ca}",
            "RELAY_REDIS_URL": f"rediss://:{host}:{redis_port}/3?ssl_ca_certs={ca}",
        }
        eventually(self._answer)

    def restart_redis(self):
        """Which also wipes it."""
        self._redis.kill()
        self._redis.wait()
        self._redis = self._start(*self._redis_argv)
        eventually(self._answer)

    def _start(self, *argv):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = self._stack.enter_context(subprocess.Popen(argv, cwd="/", **quiet))
        self._stack.callback(process.send_signal, signal.SIGINT)
        return process

    def _answer(self):
        with (
            suppress(psycopg.OperationalError, RedisError),
            psycopg.connect(self.variables["RELAY_DATABASE_URL"]),
            leases.connect(self.variables["RELAY_REDIS_URL"]) as redis,
        ):
            return redis.ping()
