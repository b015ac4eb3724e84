"""Reads a model server's error from Claude Code's own report of it."""

from typing import Any

from relay.gateway.api_errors import ApiError

# Claude Code's names for errors that may have no status, with the API's.
CODES = {
    "authentication_failed": "authentication_error",
    "billing_error": "billing_error",
    "model_not_found": "model_not_found",
    "rate_limit": "rate_limit_error",
    "overloaded": "overloaded_error",
    "server_error": "server_error",
    "unknown": "server_error",
}


def server_error(result: dict[str, Any], name: str | None) -> ApiError | None:
    """Read the `result` event. `name` is the `error` of the last `assistant` event."""
    if not result.get("is_error"):
        return None
    message = str(result.get("result") or "").removeprefix("API Error: ")
    if isinstance(status := result.get("api_error_status"), int):
        codes = (result.get("api_error_code"), result.get("api_error_type"))
        return ApiError(
            status, message.removeprefix(f"{status} "), tuple(str(c) for c in codes if c)
        )
    return ApiError(None, message, (CODES[name],)) if name in CODES else None
