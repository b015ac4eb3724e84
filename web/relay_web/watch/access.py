"""Who may read Watch, and what a browser may do with its answers."""

import hmac
import os
import re

from flask import Response, request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, MethodNotAllowed, Unauthorized

from relay.ops.stack.layout import is_loopback

HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def admit(token: str | None, *, allow_remote: bool) -> None:
    if not (allow_remote or _names_loopback(request.headers.get("Host", ""))):
        # A web page can point its own name at 127.0.0.1, but cannot change the name it sends.
        raise Forbidden("Watch answers only as localhost. For other names, use --allow-remote.")
    is_action = request.method == "POST" and request.blueprint == "actions"
    if request.method not in ("GET", "HEAD") and not is_action:
        raise MethodNotAllowed(["GET", "HEAD"], "Watch is read-only.")
    if (token or allow_remote) and request.path != "/health" and not _has_token(token):
        raise Unauthorized(
            "Send RELAY_WATCH_TOKEN as a bearer token, or as the password with any user name.",
            www_authenticate=WWWAuthenticate("basic", {"realm": "Relay", "charset": "UTF-8"}),
        )


def add_security_headers(response: Response) -> Response:
    for name, value in HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _names_loopback(host: str) -> bool:
    found = HOST.fullmatch(host.lower())
    return bool(found and is_loopback(found[1] or found[2]))


def _has_token(token: str | None) -> bool:
    given = request.authorization
    if given and given.type == "basic":
        secret = (given.password or "").encode()
    else:  # read here, because werkzeug takes a token with an `=` in it for parameters
        scheme, _, rest = request.headers.get("Authorization", "").partition(" ")
        secret = rest.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
    return bool(secret) and hmac.compare_digest(secret, os.fsencode((token or "").strip()))
