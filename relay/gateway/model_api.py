"""What the gateway knows of the vendors' APIs: their calls, credentials and reports of usage."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

BYTES_A_TOKEN = 4
HOSTED_TOOLS = ("web_", "mcp", "code_", "file_search", "computer", "image_generation", "shell")


@dataclass(frozen=True)
class Usage:
    """A call's tokens up to some point of its stream."""

    read: int
    written: int
    final: bool


@dataclass(frozen=True)
class Api:
    model_calls: tuple[str, ...]
    key_header: str
    key_format: str
    usage_in: Callable[[Any], Usage]
    """Reads one event of a stream, or one whole response."""


def _openai_usage(event: Any) -> Usage:
    usage = event.get("response", event)["usage"]
    written = int(usage.get("output_tokens") or 0)
    return Usage(int(usage["total_tokens"]) - written, written, final=True)


def _anthropic_usage(event: Any) -> Usage:
    usage = event.get("message", event)["usage"]
    read = sum(int(n or 0) for name, n in usage.items() if name.endswith("input_tokens"))
    return Usage(read, int(usage["output_tokens"]), final=event["type"] != "message_start")


OPENAI = Api(("/responses", "/responses/compact"), "authorization", "Bearer {}", _openai_usage)
ANTHROPIC = Api(("/v1/messages", "/v1/messages/count_tokens"), "x-api-key", "{}", _anthropic_usage)


def is_plain_call(body: bytes) -> bool:
    """False if the provider would reach the network for the agent, or work on uncounted."""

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
class Proof:
    """The headers that get a call accepted, and the secret in them."""

    secret: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)


class Credential(Protocol):
    def proof(self, refused: Proof | None = None) -> Proof:
        """One for the next call; if possible, another than the one that was `refused`."""

    def refusal(self, status: int) -> str:
        """What to tell the user when the server will not have it."""


@dataclass
class Meter:
    """Counts one call. Reports of usage are cumulative, so only their growth is new."""

    api: Api
    request_bytes: int
    usage: Usage = Usage(0, 0, final=False)
    streamed_bytes: int = 0
    error: Any = None
    """What the server said, if it gave up in the middle of a stream."""

    def take(self, line: bytes) -> int:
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
        """An estimate for a stream that ended before its last report, which is paid for too."""
        if self.usage.final or (self.error and not self.streamed_bytes):
            return 0
        read = 0 if self.usage.read else self.request_bytes // BYTES_A_TOKEN
        return read + max(0, self.streamed_bytes // BYTES_A_TOKEN - self.usage.written)

    def _observe(self, event: Any) -> None:
        match event:
            case {"delta": str(text) | {"text": str(text)} | {"thinking": str(text)}}:
                self.streamed_bytes += len(text)
            case {"delta": {"partial_json": str(text)}}:
                self.streamed_bytes += len(text)
            case {"error": dict(error)} | {"response": {"error": dict(error)}}:
                self.error = error
