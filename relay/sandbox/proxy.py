"""An HTTPS proxy that reaches the hosts that it is given, and nothing else."""

import base64
import hmac
import re
import secrets
import socket
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from http.server import BaseHTTPRequestHandler
from typing import Any

from relay.sandbox import forwarding, upstream

TARGET = re.compile(r"[a-z0-9.-]+:[0-9]{1,5}")
Connect = Callable[[str, int], AbstractContextManager[forwarding.Handler]]
"""Reaches a host and port, or raises OSError. Yields what then serves the client's connection."""


@contextmanager
def tunnel(
    host: str, port: int, on_received: Callable[[], None] = lambda: None
) -> Iterator[forwarding.Handler]:
    """A `Connect` that passes the bytes on unread."""
    with upstream.connect(host, port) as outside:
        yield partial(forwarding.splice, outside=outside, on_received=on_received)


def is_among(target: str, hosts: Collection[str]) -> bool:
    """Whether `host:port` is one of these hosts, whose port is 443 unless they name another."""
    patterns = (host if ":" in host else f"{host}:443" for host in hosts)
    return bool(TARGET.fullmatch(target)) and any(fnmatchcase(target, each) for each in patterns)


@contextmanager
def serving(
    hosts: Collection[str], connect: Connect = tunnel
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the loopback port, and the variables that send programs there. A host may have `*`."""
    credentials = f"relay:{secrets.token_hex(16)}"
    expected = b"Basic " + base64.b64encode(credentials.encode())

    class Tunnel(BaseHTTPRequestHandler):
        rbufsize = 0  # read nothing past the request

        def do_CONNECT(self) -> None:
            shown = self.headers.get("proxy-authorization", "").encode()
            if not hmac.compare_digest(shown, expected):
                self.send_response_only(407)
                self.send_header("proxy-authenticate", "Basic")
                return self.end_headers()
            if not is_among(self.path.lower(), hosts):
                return self.send_error(403, "Not among the hosts of relay.toml")
            host, _, port = self.path.lower().rpartition(":")
            with ExitStack() as stack:
                try:
                    serve = stack.enter_context(connect(host, int(port)))
                except OSError:
                    return self.send_error(502)
                self.send_response_only(200)
                self.end_headers()
                serve(self.connection)
                return None

        def log_message(self, format: str, *args: Any) -> None:
            """Log nothing, since the agent controls the text."""

    def handle(connection: socket.socket) -> None:
        Tunnel(connection, ("sandbox", 0), None)  # type: ignore[arg-type]

    with forwarding.on_loopback(handle) as port:
        url = f"http://{credentials}@127.0.0.1:{port}"
        direct = "127.0.0.1,localhost"
        yield port, {"HTTPS_PROXY": url, "https_proxy": url, "NO_PROXY": direct, "no_proxy": direct}
