"""The Watch application."""

from flask import Flask, Response, jsonify, make_response, render_template, request
from jinja2 import StrictUndefined
from werkzeug.exceptions import BadRequest, HTTPException, NotFound, ServiceUnavailable

from relay.base import errors, limits
from relay.engine.steps import Engine
from relay_web.watch import access, api, metrics, pages, wording
from relay_web.watch.actions import routes as actions
from relay_web.watch.context import redacted
from relay_web.watch.streams import Streams

THREADS = limits.STREAM_COUNT + 16
REFUSALS = {
    errors.NotFound: NotFound,
    errors.InvalidInput: BadRequest,
    errors.Unavailable: ServiceUnavailable,
    errors.UnreadableRecord: ServiceUnavailable,
}


def create(engine: Engine, *, allow_remote: bool = False) -> Flask:
    app, streams = Flask(__name__), Streams(engine)
    app.extensions["relay"] = engine
    app.jinja_options = {
        "finalize": wording.finalize,
        "undefined": StrictUndefined,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }
    app.jinja_env.filters.update(wording.FILTERS)

    @app.before_request
    def admit() -> None:
        access.admit(engine.settings.watch_token, allow_remote=allow_remote)
        engine.redactor.learn_environment(engine.settings.home.variables())  # commands add keys

    app.after_request(access.add_security_headers)
    app.register_error_handler(HTTPException, _refusal)
    for kind, refusal in REFUSALS.items():
        app.register_error_handler(kind, lambda error, as_=refusal: _refusal(as_(str(error))))
    app.register_blueprint(api.blueprint)
    app.register_blueprint(pages.blueprint)
    actions.register(app, engine)
    app.add_url_rule("/events/stream", "stream", streams.respond)
    app.add_url_rule("/metrics", "metrics", lambda: metrics.respond(len(streams)))
    return app


def _refusal(error: HTTPException) -> Response:
    message = redacted(error.description)
    if request.blueprint == pages.blueprint.name and error.code not in (401, 403):
        response = make_response(render_template("error.html", name=error.name, message=message))
    else:
        code = getattr(error, "error", error.name.lower().replace(" ", "_"))
        response = jsonify({"error": code} | ({} if error.code == 404 else {"message": message}))
    response.status_code = error.code or 500
    response.headers.extend(h for h in error.get_headers() if h[0] != "Content-Type")
    return response
