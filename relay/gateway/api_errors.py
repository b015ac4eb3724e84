"""Reads an error from a model server, and decides whether to wait, ask a person, or fail."""

import json
import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

from relay.base.errors import TryLater, Unavailable

MAX_MESSAGE = 1000


class Kind(Enum):
    BUSY = auto()
    """A rate limit, an overload or an outage: the same request may succeed later."""
    BILLING = auto()
    CREDENTIAL = auto()
    ACCESS = auto()
    """The server lacks the model or one of its options, or denies it to this account."""
    REQUEST = auto()
    """What the conversation holds is at fault, as when it has grown too long."""


# In the order in which they apply: an empty balance comes as a 429, of type `rate_limit_error` too.
CODES = {
    Kind.BILLING: {
        *("billing_error", "enforced_spend_limit_reached"),
        *("insufficient_quota", "credit_balance_exhausted", "usage_not_included"),
        *("organization_usage_limit_exceeded", "organization_spend_limit_exceeded"),
        *("project_spend_limit_exceeded", "api_key_spend_limit_exceeded"),
        "budget_exceeded",  # LiteLLM
    },
    Kind.CREDENTIAL: {"authentication_error", "invalid_api_key"},
    Kind.ACCESS: {"permission_error", "model_not_found", "unsupported_value"},
    Kind.BUSY: {
        *("rate_limit_error", "overloaded_error", "api_error", "timeout_error"),
        *("rate_limit_exceeded", "usage_limit_reached", "slow_down", "flex_unavailable"),
        *("server_is_overloaded", "server_error"),
    },
}
# These come as a 400, with no code that sets them apart from a malformed request.
MESSAGES = {
    Kind.BILLING: re.compile(
        r"credit balance is too low|reached your (specified )?(workspace )?API usage limits"
        r"|organization has been disabled",
        re.IGNORECASE,
    ),
    Kind.ACCESS: re.compile(r"model is not supported|does not support (tools|the effort)"),
}
STATUSES = {
    **dict.fromkeys((400, 413, 422), Kind.REQUEST),
    **dict.fromkeys((408, 409, 429, *range(500, 600)), Kind.BUSY),
    401: Kind.CREDENTIAL,
    402: Kind.BILLING,
}


@dataclass(frozen=True)
class ApiError:
    status: int | None
    """None if the error came after a 200, or no answer came, or an agent left the status out."""
    message: str = ""
    codes: tuple[str, ...] = ()
    """Every name that the server gave it, since a specific code comes with a broader type."""
    seconds: float | None = None
    """How long to wait before trying again, if the server said."""

    @classmethod
    def of_response(cls, status: int, headers: Mapping[str, str], body: bytes) -> "ApiError":
        try:
            document = json.loads(body)
        except (ValueError, RecursionError):
            document = None
        match document:
            case {"error": dict(error)} | {"detail": dict(error)}:
                pass
            case {"error": str(text)} | {"detail": str(text)} | {"message": str(text)}:
                error = {"message": text}
            case _:
                error = {"message": body.decode(errors="replace")}
        return cls._of(status, headers, error)

    @classmethod
    def of_event(cls, error: Mapping[str, Any]) -> "ApiError":
        """An error that followed a 200, in a stream or in a background response."""
        return cls._of(None, {}, error)

    @classmethod
    def unreachable(cls, reason: object) -> "ApiError":
        return cls(None, f"it is out of reach ({reason})", ("server_error",))

    @classmethod
    def _of(
        cls, status: int | None, headers: Mapping[str, str], error: Mapping[str, Any]
    ) -> "ApiError":
        names = [error.get("code"), error.get("type")]
        if isinstance(details := error.get("details"), dict):
            names.insert(0, details.get("error_code"))
        if status is None and isinstance(code := error.get("code"), int):  # as OpenRouter's
            status = code
        codes = tuple(name for name in names if name and isinstance(name, str))
        return cls(
            status, str(error.get("message") or ""), codes, _retry_delay(status, headers, error)
        )

    @property
    def kind(self) -> Kind:
        for kind, known in CODES.items():
            # Proxies give a broad type such as `api_error` to anything, so the status outranks it.
            applies = kind is not Kind.BUSY or self.status is None
            if applies and known.intersection(self.codes):
                return kind
            if kind in MESSAGES and MESSAGES[kind].search(self.message):
                return kind
        return STATUSES.get(self.status, Kind.ACCESS) if self.status else Kind.REQUEST

    def __str__(self) -> str:
        said = " ".join(self.message[:MAX_MESSAGE].split()) or ", ".join(self.codes)[:MAX_MESSAGE]
        what = f"answered {self.status}" if self.status else "failed"
        return f"The model's server {what}: {said.rstrip('.') or 'no reason given'}."

    def as_exception(
        self, credential_fix: str, model_setting: str = "the model's name and effort"
    ) -> TryLater | Unavailable | None:
        """What to raise, so that no attempt is used up. None if the request itself is at fault."""
        if (kind := self.kind) is Kind.BUSY:
            return TryLater(str(self), self.seconds)
        fixes = {
            Kind.BILLING: "Check the account's credit, spend limits and plan.",
            Kind.CREDENTIAL: credential_fix,
            Kind.ACCESS: f"Check {model_setting}, the account's access, and the server's URL.",
        }
        return Unavailable(f"{self} {fixes[kind]}") if kind in fixes else None


def _retry_delay(
    status: int | None, headers: Mapping[str, str], error: Mapping[str, Any]
) -> float | None:
    now = time.time()
    readings: list[Callable[[], float]] = [
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - now,
    ]
    if status in (429, None):  # others also name the plan's reset time, but need not wait for it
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
