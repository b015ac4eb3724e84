"""The Watch application."""

from flask import Flask, Response, jsonify
from werkzeug.exceptions import HTTPException

from relay.engine import Engine
from relay_web.watch import access

THREADS = 48


def create(engine: Engine, *, allow_remote: bool = False) -> Flask:
    app = Flask(__name__)
    app.before_request(lambda: access.admit(engine.settings.watch_token, allow_remote=allow_remote))
    app.after_request(access.confine)
    app.register_error_handler(HTTPException, _refusal)
    app.add_url_rule("/health", "health", lambda: {"ok": True, "service": "gpt-relay-watch"})
    return app


def _refusal(error: HTTPException) -> Response:
    response = jsonify(error=error.name.lower().replace(" ", "_"), message=error.description)
    response.status_code = error.code or 500
    response.headers.extend(h for h in error.get_headers() if h[0] != "Content-Type")
    return response
