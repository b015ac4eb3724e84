"""An agent's only way to its model. The API key is added here, and never enters the sandbox."""

import hmac
import json
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from typing import Any

import httpx2

from relay import limits
from relay.errors import TryLater, Unavailable
from relay.sandbox import forwarding
from relay.sandbox.process import LineSplitter

# With these the provider would reach the network on the agent's behalf.
HOSTED_TOOLS = ("web_", "mcp", "code_", "file_search", "computer")
BUDGET_SPENT = "The workflow's token budget is spent."
NOT_PASSED = {
    *(
        "authorization",
        "x-api-key",
        "host",
        "connection",
        "keep-alive",
        "transfer-encoding",
        "upgrade",
    ),
    *("content-length", "content-encoding", "accept-encoding", "cookie", "set-cookie"),
}


@dataclass(frozen=True)
class Api:
    model_calls: tuple[str, ...]
    key_header: str
    key_format: str
    tokens_in: Callable[[Any], int]
    """The tokens that one event of a stream, or one whole response, adds."""


def _openai_tokens(event: Any) -> int:
    return int(event.get("response", event)["usage"]["total_tokens"])


def _anthropic_tokens(event: Any) -> int:
    usage = event.get("message", event)["usage"]
    read = sum(n for name, n in usage.items() if name.endswith("input_tokens") and n)
    by_event = {"message_start": read, "message_delta": usage["output_tokens"]}
    return int(by_event.get(event["type"], read + usage["output_tokens"]))


OPENAI = Api(("/responses", "/responses/compact"), "authorization", "Bearer {}", _openai_tokens)
ANTHROPIC = Api(("/v1/messages", "/v1/messages/count_tokens"), "x-api-key", "{}", _anthropic_tokens)


@dataclass
class Gateway:
    """Passes one attempt's model calls to `base_url`, and counts their tokens."""

    api: Api
    base_url: str
    api_key: str = field(repr=False)
    tokens_left: float
    on_tokens: Callable[[int], None]
    on_activity: Callable[[], None]
    token: str = field(default_factory=lambda: secrets.token_hex(16))
    """What the agent shows in place of the key. It is worth nothing once the attempt ends."""
    last_status: int | None = None

    @contextmanager
    def serving(self) -> Iterator[int]:
        """Yield the loopback port."""
        with (
            httpx2.Client(timeout=httpx2.Timeout(600, connect=10)) as client,
            forwarding.on_loopback(lambda connection: _Call(connection, self, client)) as port,
        ):
            yield port

    def blame_provider(self, message: str, key_name: str) -> None:
        """After a failed turn, raise if the fault was not the agent's."""
        status = self.last_status or 0
        if status in (401, 403):
            raise Unavailable(
                f"The model's server refused the key ({status}). Set a valid {key_name}."
            )
        if status == 429 or status >= 500:
            raise TryLater(f"The model's server answered {status}: {message}")

    def count(self, line: bytes) -> None:
        """Take the usage from a line of a stream, or from a whole unstreamed response."""
        if b'"usage"' not in line:
            return
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            event = json.loads(line.removeprefix(b"data:"))
            tokens = self.api.tokens_in(event)
            self.tokens_left -= tokens
            self.on_tokens(tokens)


class _Call(BaseHTTPRequestHandler):
    def __init__(self, connection: socket.socket, gateway: Gateway, client: httpx2.Client) -> None:
        self.gateway, self.client = gateway, client
        super().__init__(connection, ("sandbox", 0), None)  # type: ignore[arg-type]

    def do_POST(self) -> None:
        api = self.gateway.api
        shown = self.headers.get(api.key_header, "").encode()
        if not hmac.compare_digest(shown, api.key_format.format(self.gateway.token).encode()):
            return self._refuse(401, "This gateway serves one attempt.")
        length = self.headers.get("content-length", "")
        if not length.isdecimal() or int(length) > limits.MODEL_REQUEST:
            return self._refuse(413, f"A request may hold {limits.spell(limits.MODEL_REQUEST)}.")
        body = self.rfile.read(int(length))
        if self.path.partition("?")[0] not in api.model_calls or not _is_plain_model_call(body):
            return self._refuse(400, "Relay's gateway passes only model calls.")
        if self.gateway.tokens_left <= 0:
            return self._refuse(400, BUDGET_SPENT)
        try:
            return self._pass(body)
        except httpx2.HTTPError as error:
            self.gateway.last_status = 502
            return self._refuse(502, f"The model's server is out of reach: {error}")

    def _pass(self, body: bytes) -> None:
        gateway = self.gateway
        url = gateway.base_url.rstrip("/") + self.path
        headers = {k: v for k, v in self.headers.items() if k.lower() not in NOT_PASSED}
        headers[gateway.api.key_header] = gateway.api.key_format.format(gateway.api_key)
        with self.client.stream("POST", url, headers=headers, content=body) as response:
            gateway.last_status = response.status_code
            self.send_response_only(response.status_code)
            for name, value in response.headers.items():
                if name not in NOT_PASSED:
                    self.send_header(name, value)
            self.end_headers()
            if not response.is_success:  # a provider may quote the key that it refused
                self.wfile.write(response.read().replace(gateway.api_key.encode(), b"[key]"))
            elif "event-stream" not in response.headers.get("content-type", ""):
                gateway.count(response.read())
                self.wfile.write(response.content)
            else:
                for line in LineSplitter(limits.MODEL_REQUEST).lines(response.iter_bytes()):
                    gateway.on_activity()
                    gateway.count(line)
                    self.wfile.write(line + b"\n")

    def _refuse(self, status: int, message: str) -> None:
        self.send_response_only(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"error": {"message": message}}).encode())

    def log_message(self, format: str, *args: Any) -> None:
        """The agent chooses what these would say."""


def _is_plain_model_call(body: bytes) -> bool:
    try:
        request = json.loads(body)
        kinds = [tool.get("type", "") for tool in request.get("tools") or ()]
        return not (request.get("mcp_servers") or any(k.startswith(HOSTED_TOOLS) for k in kinds))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False
