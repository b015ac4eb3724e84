"""Writes to GitHub that are safe to repeat: a comment under a key, and a commit status."""

import hashlib
import re
from collections.abc import Callable
from datetime import datetime
from typing import Literal, TypeVar
from urllib.parse import quote

from pydantic import Field

from relay.base.errors import NotFound, TryLater
from relay.base.markdown import NO_ROOM
from relay.contracts.values import Stored, Value, clip
from relay.store import database
from relay.triggers.context import SystemJob
from relay.triggers.github import api

SETTLE_SECONDS = 3 * api.SECONDS
LONGEST_COMMENT = 65_536
LONGEST_DESCRIPTION = 140
MOST_REMEMBERED = 100
PROOF = "relay/proof"
MARKER = re.compile(r"<!-- relay:\S+ -->")

T = TypeVar("T")
State = Literal["pending", "success", "failure", "error"]


class Writes(Stored):
    """This module's part of a job's notes. `job.notes(...).but(...)` keeps it."""

    unanswered: dict[str, datetime] = Field(default_factory=dict)
    """When each request was sent that may or may not have taken effect."""
    commented: dict[str, str] = Field(default_factory=dict)
    """The digest of each comment as it was last written."""


class Author(Value):
    login: str
    type: str = "User"


class Comment(Value):
    """A comment on an issue or a pull request. A deleted account's has no `user`."""

    id: int
    user: Author | None = None
    body: str = ""
    html_url: str = ""


class Status(Value):
    state: str
    description: str | None = None
    target_url: str | None = None
    context: str


def once(job: SystemJob, key: str, find: Callable[[], T | None], send: Callable[[], T]) -> T:
    """Return what `find` finds on GitHub, or else what `send` creates there.

    A request that got no answer may still take effect, so until it has had its time this raises
    TryLater rather than send another.
    """
    since, now = job.notes(Writes).unanswered.get(key), job.query(database.now)
    if (found := find()) is None:
        if since and (left := SETTLE_SECONDS - (now - since).total_seconds()) > 0:
            raise TryLater("An earlier request to GitHub got no answer, and may take effect.", left)
        _note_request(job, key, job.query(database.now))
        try:
            found = send()
        except api.Unprocessable:
            _note_request(job, key, None)
            raise
    _note_request(job, key, None)
    return found


def _note_request(job: SystemJob, key: str, sent: datetime | None) -> None:
    writes = job.notes(Writes)
    if sent or key in writes.unanswered:
        others = {other: when for other, when in writes.unanswered.items() if other != key}
        job.save_notes(writes.but(unanswered=others | ({key: sent} if sent else {})))


def marker(key: str) -> str:
    """Return the hidden line by which a comment is found again."""
    return f"<!-- relay:{quote(key, safe=':/')} -->"


def is_relays_account(github: api.GitHub, user: Author | None) -> bool:
    """Whether `user` is the token's. An app's token cannot ask who it is, so any app counts."""
    if user is None:
        return False
    return user.login.lower() == github.login.lower() if github.login else user.type == "Bot"


def is_own(github: api.GitHub, found: Comment) -> bool:
    """Whether Relay wrote it. Anyone can paste a marker, and the token's user comments too."""
    return bool(MARKER.match(found.body)) and is_relays_account(github, found.user)


def find_comment(github: api.GitHub, number: int, key: str) -> Comment | None:
    listed = map(Comment.model_validate, github.each(f"issues/{number}/comments"))
    return next((c for c in listed if c.body.startswith(marker(key)) and is_own(github, c)), None)


def comment(job: SystemJob, github: api.GitHub, number: int, key: str, text: str) -> Comment | None:
    """Make the one comment under `key` say `text`, which is Markdown and already escaped.

    A comment that a person deleted comes back only with a new text; until then, return None.
    """
    name, body = f"comment:{number}:{key}", _body(key, job.engine.redactor.text(text))
    digest = hashlib.sha256(body.encode()).hexdigest()
    found = find_comment(github, number, key)
    if found is None and job.notes(Writes).commented.get(name) == digest:
        return None

    def write(method: str, path: str) -> Comment:
        return Comment.model_validate(github.call(method, path, {"body": body}))

    posted = once(
        job,
        name,
        # The request may have taken effect since the first look.
        lambda: found or find_comment(github, number, key),
        lambda: write("POST", f"issues/{number}/comments"),
    )
    if posted.body.replace("\r\n", "\n").strip() != body:
        try:
            posted = write("PATCH", f"issues/comments/{posted.id}")
        except NotFound:
            if (still := find_comment(github, number, key)) and still.id == posted.id:
                raise
            raise TryLater("The comment was deleted while Relay updated it.") from None
    writes = job.notes(Writes)
    recent = dict(list(writes.commented.items())[-MOST_REMEMBERED:])
    job.save_notes(writes.but(commented=recent | {name: digest}))
    return posted


def _body(key: str, text: str) -> str:
    """The marker comes first, where no cut, open code block or quotation can move it."""
    body = f"{marker(key)}\n\n{text}".replace("\r\n", "\n").strip()
    if len(body) <= LONGEST_COMMENT:
        return body
    kept = body[: LONGEST_COMMENT - len(NO_ROOM) - 2].rpartition("\n")[0]
    return f"{kept}\n\n{NO_ROOM}"


def status(
    job: SystemJob,
    github: api.GitHub,
    commit: str,
    state: State,
    description: str,
    url: str | None = None,
) -> None:
    """Set the commit's `relay/proof` status, unless it says that already."""
    line = " ".join(job.engine.redactor.text(description).split())
    line = re.sub("[^\0-\uffff]", "\ufffd", line)  # GitHub refuses 4-byte characters here
    wanted = Status(
        state=state,
        description=clip(line, LONGEST_DESCRIPTION - 1),
        target_url=url or None,
        context=PROOF,
    )
    once(
        job,
        f"status:{commit}",
        lambda: wanted if find_status(github, commit) == wanted else None,
        lambda: github.call("POST", f"statuses/{commit}", wanted.model_dump()),
    )


def find_status(github: api.GitHub, commit: str) -> Status | None:
    newest_first = map(Status.model_validate, github.each(f"commits/{commit}/statuses"))
    return next((found for found in newest_first if found.context.lower() == PROOF), None)
