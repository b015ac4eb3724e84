"""What a route is given, and how it answers."""

from dataclasses import dataclass, field
from functools import wraps
from operator import itemgetter

IN_REPOSITORY = "/repos/{owner}/{repo}"
LONGEST_TEXT = 65_536
ROUTES = {}


@dataclass
class Request:
    name: str
    """Like "POST issues/1/comments", or outside the repository "GET /user"."""
    query: dict = field(default_factory=dict)
    body: object = None
    status: int | None = None


@dataclass(frozen=True)
class Listing:
    """A reply that comes in pages. `key` names the list where an object wraps it."""

    entries: list
    key: str | None = None
    beside: dict = field(default_factory=dict)


class Refusal(Exception):
    def __init__(self, status, message, **more):
        self.answer = status, {"message": message, "status": str(status), **more}


def invalid(resource, message):
    error = {"resource": resource, "code": "custom", "message": message}
    return Refusal(422, "Validation Failed", errors=[error])


def route(name):
    """Marks the method that answers, say, "GET pulls/{pull_number}", as the description spells it.

    It gets the `Request` and the path's values. It returns a document or a `Listing` for a 200,
    or else (status, document) or (status, document, headers).
    """
    method, _, path = name.partition(" ")
    template = path if path.startswith("/") else f"{IN_REPOSITORY}/{path}".rstrip("/")

    def register(function):
        ROUTES[f"{method} {template}"] = function
        return function

    return register


def action(method):
    """Marks what a test does as a person on GitHub. No request sees it half done."""

    @wraps(method)
    def act(self, *args, **kwargs):
        with self.lock:
            self.sync()
            return method(self, *args, **kwargs)

    return act


def found(things, key):
    if key not in things:
        raise Refusal(404, "Not Found")
    return things[key]


def checked_text(resource, text):
    if len(text or "") > LONGEST_TEXT:
        raise invalid(resource, f"body is too long (maximum is {LONGEST_TEXT} characters)")
    return text


def ordered(entries, query, direction):
    """Applies `since`, `sort` and `direction`, whose default differs by route."""
    time = "updated_at" if query.get("sort", "").startswith("updated") else "created_at"
    recent = [entry for entry in entries if entry["updated_at"] >= query.get("since", "")]
    descending = query.get("direction", direction) == "desc"
    return Listing(sorted(recent, key=itemgetter(time, "id"), reverse=descending))
