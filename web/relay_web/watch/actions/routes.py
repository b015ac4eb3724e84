"""The only routes that change anything. Each needs a person's token, or a code for one."""

import secrets
from concurrent.futures import wait
from dataclasses import asdict, dataclass, field

from flask import Blueprint, Flask, current_app, request, url_for
from werkzeug.exceptions import Forbidden, UnsupportedMediaType

from relay.base import documents, errors, limits
from relay.base.documents import Model
from relay.base.files import printable
from relay.contracts.values import Value, clip, timestamp
from relay.engine.steps import Engine
from relay.engine.views import Document
from relay.store import tokens
from relay_web.watch.actions import projects
from relay_web.watch.actions.offers import Offers
from relay_web.watch.actions.once import Once
from relay_web.watch.actions.perform import Act, Actor, Done, NewTask
from relay_web.watch.context import engine, redacted

blueprint = Blueprint("actions", __name__, url_prefix="/actions")

TOKEN_HEADER = "Relay-Token"
WAIT_SECONDS = 2
STATUSES = {
    errors.InvalidInput: 400,
    errors.NotFound: 404,
    errors.LimitExceeded: 413,
    errors.Unavailable: 503,
    errors.TryLater: 503,
}


class InvalidToken(Forbidden):
    """Not a 401, on which a browser would forget its login for RELAY_WATCH_TOKEN."""

    description = (
        "This browser has no token, or it has expired, was revoked, or ended when Relay stopped. "
        "Run `relay open`."
    )
    error = "invalid_token"


class InvalidCode(Forbidden):
    description = "This link has expired or has been used. Run `relay open` for a new one."
    error = "invalid_code"


class SignIn(Value):
    code: str


@dataclass(frozen=True)
class Server:
    offers: Offers
    once: Once[Done] = field(default_factory=Once)
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    """Part of each token's hash. Whoever takes the port next can read what browsers have stored."""


def register(app: Flask, engine: Engine) -> None:
    server = app.extensions[blueprint.name] = Server(Offers(engine))
    app.jinja_env.globals["offer_for"] = server.offers.shown
    app.register_blueprint(blueprint)


@blueprint.before_request
def admit() -> None:
    """Another site can send JSON only after a preflight, and Watch answers none."""
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        raise Forbidden("Only the dashboard's own pages can act.")
    if request.mimetype != "application/json":
        raise UnsupportedMediaType("Send application/json.")
    request.max_content_length = limits.DOCUMENT


@blueprint.errorhandler(errors.RelayError)
@blueprint.errorhandler(OSError)
def refusal(error: Exception) -> tuple[Document, int]:
    document = {"error": getattr(error, "code", "error"), "message": str(error)}
    if isinstance(error, projects.NeedsTerminal):
        document["command"] = error.command
    status = next((code for kind, code in STATUSES.items() if isinstance(error, kind)), 409)
    return redacted(document), status


@blueprint.post("/sign-in")
def sign_in() -> Document:
    code, browser = _body(SignIn).code, printable(clip(request.user_agent.string, 200))
    with engine().database.autocommit() as connection:
        secret = tokens.redeem(connection, code, _server().id, browser, _secret())
    if secret is None:
        raise InvalidCode
    return {"token": secret, **_described(_token(secret))}


@blueprint.post("/session")
def session() -> Document:
    return _described(_token(_secret()))


@blueprint.post("/sign-out")
def sign_out() -> Document:
    token = _token(_secret())
    with engine().database.autocommit() as connection:
        tokens.revoke(connection, token.id)
    return {"ok": True}


@blueprint.post("/projects")
def list_projects() -> Document:
    return {"projects": redacted(list(map(asdict, projects.known(engine(), _token(_secret())))))}


@blueprint.post("/act")
def act() -> tuple[Document, int]:
    token, asked = _token(_secret()), _body(Act)
    return _perform(token, asked.subject, asked)


@blueprint.post("/task")
def task() -> tuple[Document, int]:
    token, asked = _token(_secret()), _body(NewTask)
    return _perform(token, f"the project of {asked.project}", asked)


def _perform(token: tokens.Token, subject: str, asked: Act | NewTask) -> tuple[Document, int]:
    """Answer soon, with 202 if need be: a phone or a proxy would not wait out a task's checks."""
    server, shared = _server(), engine()
    run = server.once.start(
        (token.id, asked.key),
        subject,
        (token.id, asked.but(key="")),
        lambda notify: Actor(shared, server.offers, token, notify).perform(asked),
    )
    if not wait([run.result], WAIT_SECONDS).done:
        return {"done": False, "message": redacted(run.notes[-1] if run.notes else "Working…")}, 202
    done = run.result.result()
    answer = {
        "done": True,
        "message": done.message,
        "notes": run.notes,
        "link": done.started and url_for("pages.workflow", run_id=done.started),
    }
    return redacted(answer), 200


def _server() -> Server:
    found: Server = current_app.extensions[blueprint.name]
    return found


def _secret() -> str:
    return request.headers.get(TOKEN_HEADER, "")


def _token(secret: str) -> tokens.Token:
    with engine().database.autocommit() as connection:
        if token := tokens.use(connection, secret, _server().id):
            return token
    raise InvalidToken


def _described(token: tokens.Token) -> Document:
    return {"person": token.person, "expires_at": timestamp(token.expires_at)}


def _body(model: type[Model]) -> Model:
    source = "the request"
    return documents.validate(model, documents.parse_json(request.get_data(), source), source)
