"""Runs a WSGI application under gunicorn: one process with threads, on a socket bound here."""

import json
import os
import select
import socket
from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from gunicorn.app.base import BaseApplication

from relay.base.errors import Unavailable
from relay.ops.stack.layout import http_url

SEND_SECONDS = 30


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, TypeError) as error:  # the latter for a name that is no host name
        raise Unavailable(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port."
        ) from None


def announce(name: str, host: str, port: int, *, as_json: bool) -> None:
    """Print the address on one line, so that a caller can read it while the server runs."""
    document = json.dumps({"address": {"address": host, "port": port}})
    print(document if as_json else f"{name} is at {http_url(host, port)}", flush=True)


def serve(
    create: Callable[[], WSGIApplication], listener: socket.socket, *, threads: int, grace: int
) -> None:
    """Serve until a signal, then give requests `grace` seconds. `create` runs in the worker."""
    options = {
        "bind": f"fd://{listener.detach()}",
        "worker_class": "gthread",
        "threads": threads,
        "graceful_timeout": grace,
        "loglevel": "warning",
        "control_socket_disable": True,
    }
    _Server(create, options).run()


def pause_stream(environ: WSGIEnvironment, seconds: float) -> bool:
    """Pause a streamed response. Return False if its client has gone or the server is stopping."""
    client, worker = environ["gunicorn.socket"], environ["relay.worker"]
    client.settimeout(SEND_SECONDS)  # a client that has stopped reading must not keep its thread
    poll = select.poll()
    poll.register(client, select.POLLIN)
    return not poll.poll(seconds * 1000) and worker.alive and worker.ppid == os.getppid()


class _Server(BaseApplication):  # type: ignore[misc]
    """A gunicorn application. Unlike gunicorn's command, it ignores the current folder."""

    def __init__(self, create: Callable[[], WSGIApplication], options: dict[str, Any]) -> None:
        self._create, self._options = create, options
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)
        self.cfg.set("post_fork", lambda _, worker: setattr(self, "_worker", worker))

    def load(self) -> WSGIApplication:
        application = self._create()

        def with_worker(environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
            environ["relay.worker"] = self._worker
            return application(environ, start)

        return with_worker
