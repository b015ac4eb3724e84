"""An agent's only way to its model. The key is added here, outside the sandbox."""

import hmac
import json
import secrets
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from http.server import BaseHTTPRequestHandler
from typing import Any

import httpx2

from relay.base import limits
from relay.gateway.api_errors import ApiError
from relay.gateway.model_api import MALFORMED, UNPROXIED, Api, Credential, Meter, is_allowed_request
from relay.gateway.usage import TurnBudget, Usage
from relay.sandbox import forwarding
from relay.sandbox.process import CHUNK, LineSplitter

MAX_AGENT_WAIT = 10
"""Seconds. For a longer wait the job is put off, which frees the runner's slot."""
LINGER_SECONDS = 10
DROPPED_HEADERS = {
    *("authorization", "x-api-key", "cookie", "set-cookie"),
    *("host", "connection", "keep-alive", "transfer-encoding", "upgrade"),
    *("content-length", "content-encoding", "accept-encoding"),
}


@cache
def _tls() -> ssl.SSLContext:
    """One for all attempts, since each would hold its own copy of the trusted certificates."""
    return httpx2.create_ssl_context()


@dataclass
class Gateway:
    """Passes one attempt's model calls to `base_url`, and counts their tokens."""

    api: Api
    base_url: str
    credential: Credential
    budget: TurnBudget
    on_activity: Callable[[], None]
    token: str = field(default_factory=lambda: secrets.token_hex(16))
    """What the agent sends in place of the credential. It is valid only for this gateway."""
    fault: ApiError | None = None
    """Why the last call failed, if it did."""
    failed_calls: int = 0
    """How many calls in a row have failed."""
    _meters: dict[int, Meter] = field(default_factory=dict, repr=False)
    _counting: threading.RLock = field(default_factory=threading.RLock, repr=False)

    @contextmanager
    def serving(self) -> Iterator[int]:
        """Yield the loopback port. When the block ends, every call has been counted."""
        timeout = httpx2.Timeout(600, connect=10)
        try:
            with (
                httpx2.Client(timeout=timeout, verify=_tls(), mounts=UNPROXIED) as client,
                forwarding.on_loopback(lambda connection: _Call(connection, self, client)) as port,
            ):
                yield port
        finally:
            with self._counting:
                for meter in list(self._meters.values()):
                    self._finish_metering(meter)

    def raise_if_server_failed(self, message: str) -> None:
        """After a failed turn, raise Unavailable or TryLater if the model's server caused it."""
        if fault := self.fault:
            told = replace(fault, message=fault.message or message)
            if raised := told.as_exception(self.credential.fix):
                raise raised

    @contextmanager
    def metering(self, request: bytes, streams: bool = True) -> Iterator[Callable[[bytes], None]]:
        """Yield a function that counts the tokens in each line of one response."""
        meter = Meter(self.api, request, streams)

        def count(line: bytes) -> None:
            with self._counting:
                if id(meter) in self._meters:
                    self._charge(meter.usage, meter.read(line))
            if meter.error:
                self.fault = ApiError.of_event(meter.error)

        with self._counting:
            self._meters[id(meter)] = meter
        try:
            yield count
        finally:
            self._finish_metering(meter)

    def _finish_metering(self, meter: Meter) -> None:
        with self._counting:
            if self._meters.pop(id(meter), None):
                self._charge(meter.usage, meter.total())

    def _charge(self, before: Usage, now: Usage) -> None:
        if now != before:
            self.budget.charge(*(replace(usage, server=self.base_url) for usage in (now, before)))


def _streams(response: httpx2.Response) -> bool:
    """ChatGPT's server streams with no content type at all."""
    return "event-stream" in response.headers.get("content-type", "event-stream")


def _is_wrong_address(response: httpx2.Response) -> bool:
    """Web front ends answer an unknown path with a 200 and a page, and LM Studio with an error."""
    if _streams(response):
        return False
    try:
        return isinstance(json.loads(response.read()).get("error"), str)
    except MALFORMED:
        return True


class _Call(BaseHTTPRequestHandler):
    """Checks and forwards one request from the sandbox."""

    def __init__(self, connection: socket.socket, gateway: Gateway, client: httpx2.Client) -> None:
        self.gateway, self.client, self.headers_sent = gateway, client, False
        super().__init__(connection, ("sandbox", 0), None)  # type: ignore[arg-type]

    def do_POST(self) -> None:
        gateway = self.gateway
        shown = self.headers.get("x-api-key") or self.headers.get("authorization", "")
        if not hmac.compare_digest(shown.removeprefix("Bearer ").encode(), gateway.token.encode()):
            return self._refuse(401, "This gateway serves one attempt.")
        length = self.headers.get("content-length", "")
        if not length.isdecimal() or int(length) > limits.MODEL_REQUEST:
            return self._refuse(413, f"A request may hold {limits.spell(limits.MODEL_REQUEST)}.")
        body = self.rfile.read(int(length))
        is_model_call = self.path.partition("?")[0] in gateway.api.model_calls
        if not is_model_call or not is_allowed_request(body):
            return self._refuse(400, "Relay's gateway passes only model calls.")
        if problem := gateway.budget.problem():
            return self._refuse(400, problem)
        try:
            return self._forward(gateway.api.prepare(body))
        except httpx2.HTTPError as error:
            gateway.fault = ApiError.unreachable(error)
            return self._refuse(502, f"The model's server is out of reach: {error}")
        finally:
            gateway.failed_calls = gateway.failed_calls + 1 if gateway.fault else 0

    def _forward(self, body: bytes) -> None:
        gateway = self.gateway
        url = gateway.base_url.rstrip("/") + self.path
        own = {k: v for k, v in self.headers.items() if k.lower() not in DROPPED_HEADERS}
        request = self.client.build_request("POST", url, headers=own, content=body)
        request.headers.update(gateway.credential.headers)
        with closing(self.client.send(request, stream=True)) as response:
            if response.is_success and not _is_wrong_address(response):
                gateway.fault = None
                self._forward_response(response, body)
            else:
                self._forward_error(response)

    def _forward_response(self, response: httpx2.Response, request: bytes) -> None:
        if not _streams(response):
            with self.gateway.metering(request, streams=False) as count:
                count(response.read())
            self._send_headers(response)
            self.wfile.write(response.content)
            return
        with self.gateway.metering(request) as count:
            self._send_headers(response)
            for line in LineSplitter(limits.MODEL_REQUEST).lines(response.iter_bytes()):
                self.gateway.on_activity()
                count(line)
                self.wfile.write(line + b"\n")

    def _forward_error(self, response: httpx2.Response) -> None:
        said = response.read()
        if secret := self.gateway.credential.secret:
            said = said.replace(secret.encode(), b"[key]")  # errors may quote it
        self.gateway.fault = error = ApiError.of_response(
            response.status_code, response.headers, said
        )
        if (error.seconds or 0) > MAX_AGENT_WAIT:
            response.headers.pop("retry-after", None)
        self._send_headers(response)
        self.wfile.write(said)

    def _send_headers(self, response: httpx2.Response) -> None:
        self.headers_sent = True
        self.send_response_only(response.status_code)
        for name, value in response.headers.items():
            if name not in DROPPED_HEADERS:
                self.send_header(name, value)
        self.end_headers()

    def _refuse(self, status: int, message: str) -> None:
        if self.headers_sent:
            return
        self.send_response_only(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"error": {"message": message}}).encode())

    def finish(self) -> None:
        """Read until the client hangs up (RFC 9112, 9.6).

        To close with part of a request unread resets the connection, and the answer is lost.
        """
        super().finish()
        self.connection.shutdown(socket.SHUT_WR)
        self.connection.settimeout(LINGER_SECONDS)
        while self.connection.recv(CHUNK):
            pass

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing: the agent controls the text of a request."""
