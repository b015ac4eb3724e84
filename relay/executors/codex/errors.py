"""Reads a model server's error from Codex's own report of it."""

import re
from typing import Any

from relay.gateway.api_errors import ApiError

# The values of `codexErrorInfo`, with the API's names.
CODES = {
    "unauthorized": "invalid_api_key",
    "modelNotFound": "model_not_found",
    "usageLimitExceeded": "insufficient_quota",
    "rateLimitExceeded": "rate_limit_exceeded",
    "serverOverloaded": "server_is_overloaded",
    "flexUnavailable": "flex_unavailable",
    "internalServerError": "server_error",
}
# A stream that the server itself ended early does not count, since a retry may end the same way.
OUTAGE = re.compile(
    r"stream disconnected before completion: (?!stream closed|Incomplete)"
    r"|Failed to refresh token"  # one that is refused for good comes as `unauthorized`
)


def server_error(error: dict[str, Any]) -> ApiError:
    """Read the `error` of a failed turn."""
    message = str(error.get("message") or "")
    match error.get("codexErrorInfo"):
        case "usageLimitExceeded" if "hit your usage limit" in message:  # of a plan, which resets
            return ApiError(None, message, ("usage_limit_reached",))
        case str(name) if name in CODES:
            return ApiError(None, message, (CODES[name],))
        case dict(info):
            match list(info.values()):
                case [{"httpStatusCode": int(status)}] if status >= 300:
                    return ApiError(status, message)
                case [{"httpStatusCode": _}]:
                    return ApiError.unreachable(message)
    return ApiError(None, message, ("server_error",) if OUTAGE.match(message) else ())


def limit_ends(rate_limits: dict[str, Any]) -> float | None:
    """When the last of a plan's windows that are used up begins anew."""
    windows = (window for window in rate_limits.values() if isinstance(window, dict))
    ends = (w.get("resetsAt") for w in windows if (w.get("usedPercent") or 0) >= 100)
    return max((end for end in ends if isinstance(end, int)), default=None)
