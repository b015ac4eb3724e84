"""What the gateway knows of the vendors' APIs: their calls, credentials and reports of usage."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

BYTES_PER_TOKEN = 4
HOSTED_TOOLS = ("web_", "mcp", "code_", "file_search", "computer", "image_generation", "shell")


@dataclass(frozen=True)
class Usage:
    """A call's tokens up to some point of its stream."""

    read: int
    written: int
    final: bool


@dataclass(frozen=True)
class Api:
    """A vendor's model API. Several agents may speak the same one."""

    vendor: str
    """The prefix of its settings, as in `openai_api_key`."""
    default_url: str
    model_calls: tuple[str, ...]
    """The only paths that the gateway forwards."""
    key_header: str
    key_format: str
    usage_in: Callable[[Any], Usage]
    """Reads one event of a stream, or one whole response."""

    @property
    def key_variable(self) -> str:
        return f"{self.vendor.upper()}_API_KEY"

    @property
    def url_variable(self) -> str:
        return f"{self.vendor.upper()}_BASE_URL"


def _openai_usage(event: Any) -> Usage:
    usage = event.get("response", event)["usage"]
    written = int(usage.get("output_tokens") or 0)
    return Usage(int(usage["total_tokens"]) - written, written, final=True)


def _anthropic_usage(event: Any) -> Usage:
    usage = event.get("message", event)["usage"]
    read = sum(int(n or 0) for name, n in usage.items() if name.endswith("input_tokens"))
    return Usage(read, int(usage["output_tokens"]), final=event["type"] != "message_start")


OPENAI = Api(
    vendor="openai",
    default_url="https://api.openai.com/v1",
    model_calls=("/responses", "/responses/compact"),
    key_header="authorization",
    key_format="Bearer {}",
    usage_in=_openai_usage,
)
ANTHROPIC = Api(
    vendor="anthropic",
    default_url="https://api.anthropic.com",
    model_calls=("/v1/messages", "/v1/messages/count_tokens"),
    key_header="x-api-key",
    key_format="{}",
    usage_in=_anthropic_usage,
)


def is_allowed_request(body: bytes) -> bool:
    """False for hosted tools, URLs and background work, which escape the sandbox or the budget."""

    def inspected(part: dict[str, Any]) -> dict[str, Any]:
        match part:
            case {"type": "input_image", "image_url": str(url)} if not url.startswith("data:"):
                raise ValueError(url)
            case {"type": "input_file", "file_url": str(url)}:
                raise ValueError(url)
            case {"type": "image" | "document", "source": {"type": "url", "url": url}}:
                raise ValueError(url)
        return part

    try:
        request = json.loads(body, object_hook=inspected)
        kinds = [tool.get("type", "") for tool in request.get("tools") or ()]
        hosted = request.get("mcp_servers") or any(k.startswith(HOSTED_TOOLS) for k in kinds)
        return not (hosted or request.get("background"))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False


@dataclass(frozen=True)
class AuthHeaders:
    """The headers that authenticate a call, and the secret in them."""

    secret: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)


class Credential(Protocol):
    def auth_headers(self, refused: AuthHeaders | None = None) -> AuthHeaders:
        """Headers for the next call. If the server `refused` the last ones, try to renew them."""

    def rejection_message(self, status: int) -> str:
        """What to tell the user when the server rejects this credential."""


@dataclass
class Meter:
    """Counts one call's tokens. The server reports running totals, so only their growth is new."""

    api: Api
    request_bytes: int
    usage: Usage = Usage(0, 0, final=False)
    streamed_bytes: int = 0
    error: Any = None
    """The server's error, if one came in the middle of a stream."""

    def count(self, line: bytes) -> int:
        """The tokens that a line of a stream, or a whole response, adds."""
        before = self.usage
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            event = json.loads(line.removeprefix(b"data:"))
            self._observe(event)
            now = self.api.usage_in(event)
            self.usage = Usage(
                max(before.read, now.read), max(before.written, now.written), now.final
            )
        return self.usage.read + self.usage.written - before.read - before.written

    def unreported(self) -> int:
        """An estimate of the tokens of a stream that broke off, since those are billed too."""
        if self.usage.final or (self.error and not self.streamed_bytes):
            return 0
        read = 0 if self.usage.read else self.request_bytes // BYTES_PER_TOKEN
        return read + max(0, self.streamed_bytes // BYTES_PER_TOKEN - self.usage.written)

    def _observe(self, event: Any) -> None:
        match event:
            case {"delta": str(text) | {"text": str(text)} | {"thinking": str(text)}}:
                self.streamed_bytes += len(text)
            case {"delta": {"partial_json": str(text)}}:
                self.streamed_bytes += len(text)
            case {"error": dict(error)} | {"response": {"error": dict(error)}}:
                self.error = error
