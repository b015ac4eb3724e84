"""What the gateway knows of the vendors' APIs: their calls, credentials and reports of usage."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from relay.base.errors import Unavailable
from relay.gateway.usage import Usage

BYTES_PER_TOKEN = 4
HOSTED_TOOLS = ("web_", "mcp", "code_", "file_search", "computer", "image_generation", "shell")
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
UNPROXIED = {f"all://{host}": None for host in ("localhost", "127.0.0.1", "[::1]", "0.0.0.0")}
"""An HTTP client's `mounts`. A proxy must not get the calls for a model on this machine."""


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
    usage_in: Callable[[Any, Usage], Usage]
    """A call's usage after one event of its stream, or a whole response, given that before it."""
    prepare: Callable[[bytes], bytes] = lambda body: body
    """Changes an allowed request so that its answer can be metered."""

    @property
    def key_variable(self) -> str:
        return f"{self.vendor.upper()}_API_KEY"

    @property
    def url_variable(self) -> str:
        return f"{self.vendor.upper()}_BASE_URL"


def _count(fields: Any, name: str) -> int:
    return max(0, int((fields or {}).get(name) or 0))


def _openai_usage(reply: Any, read: str, written: str) -> Usage:
    """OpenAI's input count includes the cached tokens. Its two APIs differ only in names."""
    usage = reply["usage"]
    details, output = usage.get(f"{read}_details"), _count(usage, written)
    cached, stored = _count(details, "cached_tokens"), _count(details, "cache_write_tokens")
    prompt = _count(usage, read) or int(usage["total_tokens"]) - output
    uncached = max(0, prompt - cached - stored)
    return Usage(None, uncached, cached, stored, output, tier=reply.get("service_tier"))


def _response_usage(event: Any, before: Usage) -> Usage:
    return _openai_usage(event.get("response", event), "input_tokens", "output_tokens")


def _chat_usage(event: Any, before: Usage) -> Usage:
    return _openai_usage(event, "prompt_tokens", "completion_tokens")


def _anthropic_usage(event: Any, before: Usage) -> Usage:
    """A later event repeats only some of the counts."""
    usage = event.get("message", event)["usage"]
    hour = _count(usage.get("cache_creation"), "ephemeral_1h_input_tokens")
    return Usage(
        input=max(before.input, _count(usage, "input_tokens")),
        cache_read=max(before.cache_read, _count(usage, "cache_read_input_tokens")),
        cache_write=max(before.cache_write, _count(usage, "cache_creation_input_tokens")),
        cache_write_1h=max(before.cache_write_1h, hour),
        output=max(before.output, int(usage["output_tokens"])),
        tier=usage.get("speed") or before.tier,
    )


def _asking_for_usage(body: bytes) -> bytes:
    """A stream of chat completions reports its usage only if the request asks for that."""
    request = json.loads(body)
    if not request.get("stream"):
        return body
    options = request.get("stream_options")
    options = (options if isinstance(options, dict) else {}) | {"include_usage": True}
    return json.dumps(request | {"stream_options": options}).encode()


OPENAI = Api(
    vendor="openai",
    default_url="https://api.openai.com/v1",
    model_calls=("/responses", "/responses/compact"),
    key_header="authorization",
    key_format="Bearer {}",
    usage_in=_response_usage,
)
OPENAI_CHAT = replace(
    OPENAI, model_calls=("/chat/completions",), usage_in=_chat_usage, prepare=_asking_for_usage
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
            case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
                if not url.startswith("data:"):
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
        searches = request.get("web_search_options") is not None
        return not (hosted or searches or request.get("background"))
    except MALFORMED:
        return False


def checked_key(key: str, source: str) -> str:
    """Raises Unavailable for a key that HTTP cannot carry, which no retry would mend."""
    if not (key.isascii() and key.isprintable()):
        raise Unavailable(
            f"{source} holds a character that no key has, such as a curly quote or a line break. "
            "Set it again."
        )
    return key


@dataclass(frozen=True)
class Credential:
    """What the gateway adds to each call."""

    headers: Mapping[str, str] = field(repr=False)
    secret: str | None = field(repr=False)
    """The key in them, which is taken out of the server's errors."""
    fix: str
    """What to tell the user when the server refuses it."""


@dataclass
class Meter:
    """Follows one call's usage, which the server reports as running totals."""

    api: Api
    request: bytes = field(repr=False)
    streams: bool = True
    usage: Usage = field(default_factory=Usage)
    is_final: bool = False
    streamed_bytes: int = 0
    model: str | None = None
    error: Any = None
    """The server's error, if one came in the middle of a stream."""

    def read(self, line: bytes) -> Usage:
        """The usage so far, after a line of a stream or a whole response."""
        with suppress(*MALFORMED):
            event = json.loads(line.removeprefix(b"data:"))
            self._observe(event)
            self.usage = self._named(self.api.usage_in(event, self.usage))
            self.is_final = event.get("type") != "message_start"
        return self.usage

    def total(self) -> Usage:
        """The usage at the end. A stream that broke off is billed too, so it is estimated."""
        if self.is_final or not self.streams or (self.error and not self.streamed_bytes):
            return self.usage
        usage = self.usage
        if not usage.prompt:
            usage = replace(usage, input=len(self.request) // BYTES_PER_TOKEN)
        output = max(usage.output, self.streamed_bytes // BYTES_PER_TOKEN)
        return self._named(replace(usage, output=output))

    def _named(self, usage: Usage) -> Usage:
        if self.model is None:  # a compaction's answer names none
            with suppress(*MALFORMED):
                self.model = str(json.loads(self.request)["model"])
        return replace(usage, model=self.model)

    def _observe(self, event: Any) -> None:
        match event.get("response") or event.get("message") or event:
            case {"model": str(model)} if model and not self.model:
                self.model = model
        match event:
            case {"delta": str(text) | {"text": str(text)} | {"thinking": str(text)}}:
                self.streamed_bytes += len(text)
            case {"delta": {"partial_json": str(text)}}:
                self.streamed_bytes += len(text)
            case {"choices": [{"delta": {"content": str(text)}}]} if text:
                self.streamed_bytes += len(text)
            case {"choices": [{"delta": {"tool_calls": [{"function": {"arguments": str(text)}}]}}]}:
                self.streamed_bytes += len(text)
            case {"error": dict(error)} | {"response": {"error": dict(error)}}:
                self.error = error
            case {"type": "error", "message": str()}:
                self.error = event
