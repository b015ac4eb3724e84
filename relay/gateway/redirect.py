"""Sends a signed-in program's requests to the server that `RELAY_*_LOGIN_ORIGIN` names.

The programs take no other URL for all of their requests. So here, and only here, Relay ends their
TLS, with a certificate that lasts for one turn and that only this one program trusts.
"""

import socket
import ssl
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler
from typing import Any

import httpx2
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from relay.sandbox.forwarding import Handler

HOP_HEADERS = ("host", "connection", "keep-alive", "transfer-encoding", "upgrade")


class Redirect:
    """`connect` takes the place of `proxy.tunnel`, for a program that trusts `authority`."""

    def __init__(self, origin: str, hosts: Collection[str]) -> None:
        self._origin = origin.rstrip("/")
        self.authority, self._tls = _certificates(hosts)

    @contextmanager
    def connect(
        self, host: str, port: int, on_received: Callable[[], None] = lambda: None
    ) -> Iterator[Handler]:
        def serve(connection: socket.socket) -> None:
            with self._tls.wrap_socket(connection.dup(), server_side=True) as secured:
                _Request(secured, self._origin, on_received)

        yield serve


class _Request(BaseHTTPRequestHandler):
    def __init__(
        self, connection: socket.socket, origin: str, on_received: Callable[[], None]
    ) -> None:
        self.origin, self.on_received = origin, on_received
        super().__init__(connection, ("sandbox", 0), None)  # type: ignore[arg-type]

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = [(k, v) for k, v in self.headers.items() if k.lower() not in HOP_HEADERS]
        url = f"{self.origin}/{self.path.lstrip('/')}"
        with (
            suppress(httpx2.HTTPError),  # the program sees a broken connection, and says so
            httpx2.stream(self.command, url, headers=headers, content=body, timeout=600) as answer,
        ):
            self.send_response_only(answer.status_code)
            for name, value in answer.headers.multi_items():
                if name not in HOP_HEADERS:
                    self.send_header(name, value)
            self.end_headers()
            for chunk in answer.iter_raw():
                self.on_received()
                self.wfile.write(chunk)
        self.connection.unwrap()

    do_GET = do_POST

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing: a request holds the login."""


def _certificates(hosts: Collection[str]) -> tuple[bytes, ssl.SSLContext]:
    """A new authority's certificate, and a server's context with one that it signed for `hosts`."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    issuer = x509.Name.from_rfc4514_string("CN=Relay")

    def signed(subject: x509.Name, extension: x509.ExtensionType) -> bytes:
        period = (now - timedelta(days=1), now + timedelta(days=30))
        serial = x509.random_serial_number()
        draft = x509.CertificateBuilder(issuer, subject, key.public_key(), serial, *period)
        certificate = draft.add_extension(extension, critical=True).sign(key, hashes.SHA256())
        return certificate.public_bytes(Encoding.PEM)

    names = x509.SubjectAlternativeName([x509.DNSName(host) for host in hosts])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:
        file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        file.write(signed(x509.Name.from_rfc4514_string("CN=Login origin"), names))
        file.flush()
        context.load_cert_chain(file.name)
    return signed(issuer, x509.BasicConstraints(ca=True, path_length=0)), context
