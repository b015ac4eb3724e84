"""Reads an error from a model server: its status, its code, and how long to wait."""

import json
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

# These come as a 429, but waiting does not help.
BILLING_ERRORS = ("insufficient_quota", "usage_not_included")
# A stream that began with 200 can still end in one of these.
STATUS_IN_STREAM = {
    **dict.fromkeys(("rate_limit_exceeded", "rate_limit_error", "usage_limit_reached"), 429),
    **dict.fromkeys(("overloaded_error", "server_is_overloaded"), 503),
    **dict.fromkeys(("api_error", "server_error"), 500),
    **dict.fromkeys(BILLING_ERRORS, 429),
}


@dataclass(frozen=True)
class ApiError:
    status: int
    code: str = ""
    seconds: float | None = None
    """How long to wait before trying again, if the server said."""

    @classmethod
    def of_response(cls, status: int, headers: Mapping[str, str], body: bytes) -> "ApiError":
        error: dict[str, Any] = {}
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            error = dict(json.loads(body)["error"])
        return cls(status, _code(error), _retry_delay(status, headers, error))

    @classmethod
    def of_event(cls, error: Mapping[str, Any]) -> "ApiError":
        status = STATUS_IN_STREAM.get(_code(error), 400)
        return cls(status, _code(error), _retry_delay(status, {}, error))


def _code(error: Mapping[str, Any]) -> str:
    return str(error.get("code") or error.get("type") or "")


def _retry_delay(status: int, headers: Mapping[str, str], error: Mapping[str, Any]) -> float | None:
    now = time.time()
    readings: list[Callable[[], float]] = [
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - now,
    ]
    if status == 429:  # other statuses also name the plan's reset time, but need not wait for it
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
