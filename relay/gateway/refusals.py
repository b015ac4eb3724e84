"""Reads a model server's refusal: whose fault it is, and how long to wait."""

import json
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

# No wait cures these, although they come as a 429.
NOT_PAID_FOR = ("insufficient_quota", "usage_not_included")
# A stream that began with 200 can still end in one of these.
STATUS_IN_STREAM = {
    **dict.fromkeys(("rate_limit_exceeded", "rate_limit_error", "usage_limit_reached"), 429),
    **dict.fromkeys(("overloaded_error", "server_is_overloaded"), 503),
    **dict.fromkeys(("api_error", "server_error"), 500),
    **dict.fromkeys(NOT_PAID_FOR, 429),
}


@dataclass(frozen=True)
class Refusal:
    status: int
    code: str = ""
    seconds: float | None = None
    """Until the server would take the call."""

    @classmethod
    def of_response(cls, status: int, headers: Mapping[str, str], body: bytes) -> "Refusal":
        error: dict[str, Any] = {}
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            error = dict(json.loads(body)["error"])
        return cls(status, _code(error), _wait(status, headers, error))

    @classmethod
    def of_event(cls, error: Mapping[str, Any]) -> "Refusal":
        status = STATUS_IN_STREAM.get(_code(error), 400)
        return cls(status, _code(error), _wait(status, {}, error))


def _code(error: Mapping[str, Any]) -> str:
    return str(error.get("code") or error.get("type") or "")


def _wait(status: int, headers: Mapping[str, str], error: Mapping[str, Any]) -> float | None:
    now = time.time()
    readings: list[Callable[[], float]] = [
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - now,
    ]
    if status == 429:  # other answers name the end of the plan's window too, to no purpose
        readings += [
            lambda: float(error["resets_in_seconds"]),
            lambda: float(error["resets_at"]) - now,
            lambda: float(headers["anthropic-ratelimit-unified-reset"]) - now,
        ]
    for reading in readings:
        with suppress(ValueError, LookupError, TypeError, OverflowError):
            if math.isfinite(seconds := reading()) and seconds > 0:
                return seconds
    return None
