"""An agent's only way to its model. The key or login is added here, outside the sandbox."""

import hmac
import json
import secrets
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler
from typing import Any

import httpx2

from relay.base import limits
from relay.base.errors import TryLater, Unavailable
from relay.gateway.model_api import ANTHROPIC, OPENAI, Api, Credential, Meter, Proof, is_plain_call
from relay.gateway.refusals import NOT_PAID_FOR, Refusal
from relay.sandbox import forwarding
from relay.sandbox.process import LineSplitter

__all__ = ["ANTHROPIC", "OPENAI", "Gateway"]

BUDGET_SPENT = "The workflow's token budget is spent."
LONGEST_WAIT_IN_A_SLOT = 10
NOT_PASSED = {
    *("authorization", "x-api-key", "chatgpt-account-id", "cookie", "set-cookie"),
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
    tokens_left: float
    on_tokens: Callable[[int], None]
    on_activity: Callable[[], None]
    token: str = field(default_factory=lambda: secrets.token_hex(16))
    """What the agent shows in place of the credential. It is worth nothing after the attempt."""
    fault: Refusal | TryLater | Unavailable | None = None
    """Why the last call failed, if it did."""
    _meters: dict[int, Meter] = field(default_factory=dict, repr=False)
    _counting: threading.RLock = field(default_factory=threading.RLock, repr=False)

    @contextmanager
    def serving(self) -> Iterator[int]:
        """Yield the loopback port. When the block ends, every call has been counted."""
        try:
            with (
                httpx2.Client(timeout=httpx2.Timeout(600, connect=10), verify=_tls()) as client,
                forwarding.on_loopback(lambda connection: _Call(connection, self, client)) as port,
            ):
                yield port
        finally:
            with self._counting:
                for meter in list(self._meters.values()):
                    self._settle(meter)

    def blame_provider(self, message: str) -> None:
        """After a failed turn, raise if the fault was not the agent's."""
        match self.fault:
            case TryLater() | Unavailable() as error:
                raise error
            case Refusal(status=401 | 403 as status):
                raise Unavailable(self.credential.refusal(status))
            case Refusal(code=code) if code in NOT_PAID_FOR:
                raise Unavailable(f"The model's server says {code}. Check your plan and billing.")
            case Refusal(status=status, seconds=seconds) if status == 429 or status >= 500:
                raise TryLater(f"The model's server answered {status}: {message}", seconds)

    @contextmanager
    def metering(self, request_bytes: int) -> Iterator[Callable[[bytes], None]]:
        """Yield what takes the lines of one answer."""
        meter = Meter(self.api, request_bytes)

        def take(line: bytes) -> None:
            with self._counting:
                if id(meter) in self._meters:
                    self._spend(meter.take(line))
            if meter.error:
                self.fault = Refusal.of_event(meter.error)

        with self._counting:
            self._meters[id(meter)] = meter
        try:
            yield take
        finally:
            self._settle(meter)

    def _settle(self, meter: Meter) -> None:
        with self._counting:
            if self._meters.pop(id(meter), None):
                self._spend(meter.unreported())

    def _spend(self, tokens: int) -> None:
        if tokens:
            self.tokens_left -= tokens
            self.on_tokens(tokens)


class _Call(BaseHTTPRequestHandler):
    def __init__(self, connection: socket.socket, gateway: Gateway, client: httpx2.Client) -> None:
        self.gateway, self.client, self.answering = gateway, client, False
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
        if not is_model_call or not is_plain_call(body):
            return self._refuse(400, "Relay's gateway passes only model calls.")
        if gateway.tokens_left <= 0:
            return self._refuse(400, BUDGET_SPENT)
        if isinstance(gateway.fault, Exception):  # a failed refresh is not for the agent to repeat
            return self._refuse(400, str(gateway.fault))
        try:
            return self._pass(body)
        except httpx2.HTTPError as error:
            gateway.fault = Refusal(502)
            return self._refuse(502, f"The model's server is out of reach: {error}")
        except (TryLater, Unavailable) as error:
            gateway.fault = error
            return self._refuse(400, str(error))

    def _pass(self, body: bytes) -> None:
        gateway, credential = self.gateway, self.gateway.credential
        proof = credential.proof()
        response = self._send(body, proof)
        if response.status_code == 401:
            response.read()
            # A server that refuses fresh tokens too must not cost a refresh for each retry.
            again = gateway.fault == Refusal(401)
            if not again and (renewed := credential.proof(refused=proof)) != proof:
                proof, response = renewed, self._send(body, renewed)
        with closing(response):
            if response.is_success:
                gateway.fault = None
                self._pass_answer(response, len(body))
            else:
                self._pass_refusal(response, proof)

    def _send(self, body: bytes, proof: Proof) -> httpx2.Response:
        url = self.gateway.base_url.rstrip("/") + self.path
        own = {k: v for k, v in self.headers.items() if k.lower() not in NOT_PASSED}
        request = self.client.build_request("POST", url, headers=own, content=body)
        request.headers.update(proof.headers)
        return self.client.send(request, stream=True)

    def _pass_answer(self, response: httpx2.Response, request_bytes: int) -> None:
        # ChatGPT's server streams with no content type at all.
        if "event-stream" not in response.headers.get("content-type", "event-stream"):
            with self.gateway.metering(0) as take:
                take(response.read())
            self._begin(response)
            self.wfile.write(response.content)
            return
        with self.gateway.metering(request_bytes) as take:
            self._begin(response)
            for line in LineSplitter(limits.MODEL_REQUEST).lines(response.iter_bytes()):
                self.gateway.on_activity()
                take(line)
                self.wfile.write(line + b"\n")

    def _pass_refusal(self, response: httpx2.Response, proof: Proof) -> None:
        status, said = response.status_code, response.read()
        refusal = Refusal.of_response(status, response.headers, said)
        self.gateway.fault = Refusal(401) if status == 401 else refusal
        if (refusal.seconds or 0) > LONGEST_WAIT_IN_A_SLOT:  # Relay waits, and frees the slot
            response.headers.pop("retry-after", None)
        self._begin(response)
        self.wfile.write(said.replace(proof.secret.encode(), b"[key]"))  # it may be quoted

    def _begin(self, response: httpx2.Response) -> None:
        self.answering = True
        self.send_response_only(response.status_code)
        for name, value in response.headers.items():
            if name not in NOT_PASSED:
                self.send_header(name, value)
        self.end_headers()

    def _refuse(self, status: int, message: str) -> None:
        if self.answering:
            return
        self.send_response_only(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"error": {"message": message}}).encode())

    def log_message(self, format: str, *args: Any) -> None:
        """The agent chooses what these would say."""
