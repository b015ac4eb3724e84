"""The webhook ingress. It checks a delivery, stores it, and leaves the rest to a worker."""

import hmac
import logging
import re

from flask import Flask, Response, jsonify, request
from werkzeug.exceptions import HTTPException

from relay.base import errors
from relay.engine.steps import Engine
from relay.store import registry
from relay.triggers.github import delivery
from relay.triggers.github.source import enabled_source

log = logging.getLogger(__name__)

THREADS = 16
HEADER = re.compile(r"[\w.-]{1,128}", re.ASCII)
REFUSALS: dict[type[Exception], tuple[int, str]] = {
    errors.InvalidInput: (400, "invalid_json"),
    errors.NotFound: (404, "source_not_found"),
    errors.Conflict: (409, "delivery_conflict"),
    errors.Unavailable: (503, "unavailable"),
    errors.UnreadableRecord: (503, "unavailable"),
}


def create(engine: Engine, max_bytes: int) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = max_bytes + 1  # a chunked body is cut there, not refused

    @app.get("/health")
    def health() -> Response:
        return jsonify({"ok": True, "service": "ingress"})

    @app.post("/webhooks/github/<name>", provide_automatic_options=False)
    def receive(name: str) -> Response:
        if not registry.NAME.fullmatch(name):
            return _refusal(404, "source_not_found")
        source = enabled_source(engine, name)
        if source.secret_env is None:  # it only polls
            return _refusal(404, "source_not_found")
        if not (secret := engine.settings.environment().get(source.secret_env, "").strip("\r\n")):
            return _refusal(503, "secret_unavailable")
        if len(body := request.get_data()) > max_bytes:
            return _refusal(413, "payload_too_large")
        expected = hmac.digest(secret.encode(errors="surrogateescape"), body, "sha256").hex()
        given = request.headers.get("X-Hub-Signature-256", "")
        if not hmac.compare_digest(f"sha256={expected}".encode(), given.encode()):
            return _refusal(401, "invalid_signature")
        delivery_id, event = (
            request.headers.get(f"X-GitHub-{h}", "") for h in ("Delivery", "Event")
        )
        if not (HEADER.fullmatch(delivery_id) and HEADER.fullmatch(event)):
            return _refusal(400, "missing_headers")
        delivery.payload_of(body)
        is_new = delivery.accept(engine, name, delivery_id, event, body)
        response = jsonify({"status": "accepted" if is_new else "duplicate"})
        response.status_code = 202 if is_new else 200
        return response

    app.register_error_handler(HTTPException, _http_refusal)
    for kind, answer in REFUSALS.items():
        app.register_error_handler(kind, lambda _, answer=answer: _refusal(*answer))
    return app


def _http_refusal(error: HTTPException) -> Response:
    code = "payload_too_large" if error.code == 413 else error.name.lower().replace(" ", "_")
    response = _refusal(error.code or 500, code)
    response.headers.extend(h for h in error.get_headers() if h[0] == "Allow")
    return response


def _refusal(status: int, code: str) -> Response:
    """Return an error response with only its code, since the caller may be anyone."""
    if request.endpoint == "receive":
        delivery_id = request.headers.get("X-GitHub-Delivery", "")
        log.warning("Refused the delivery %.128a to %.100a: %s.", delivery_id, request.path, code)
    response = jsonify({"error": code})
    response.status_code = status
    return response
