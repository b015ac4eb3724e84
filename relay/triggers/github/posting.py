"""Writes to GitHub that are safe to repeat: a comment under a key, and a commit status."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Literal, TypeVar
from urllib.parse import quote

from pydantic import Field

from relay.base.errors import NotFound, TryLater, Unavailable
from relay.base.markdown import NO_ROOM
from relay.contracts.github import Comment
from relay.contracts.values import Stored, Value, clip
from relay.store import database
from relay.triggers.context import SystemJob
from relay.triggers.github import api, mentions

SETTLE_SECONDS = 3 * api.SECONDS
LONGEST_COMMENT = 65_536
LONGEST_DESCRIPTION = 140
MOST_REMEMBERED = 100
PROOF = "relay/proof"

T = TypeVar("T")
State = Literal["pending", "success", "failure", "error"]


class Writes(Stored):
    """This module's part of a job's notes. `job.notes(...).but(...)` keeps it."""

    unanswered: dict[str, datetime] = Field(default_factory=dict)
    """When each request was sent that may or may not have taken effect."""
    commented: dict[str, str] = Field(default_factory=dict)
    """The digest of each comment as it was last written."""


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
        except (Unavailable, NotFound, api.RateLimited):  # GitHub has answered, and did nothing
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
    return f"{mentions.MARKER}{quote(key, safe=':/')} -->"


def find_comment(github: api.GitHub, number: int, key: str) -> Comment | None:
    """Anyone can paste a marker, and a check's output can hold one: author and place count too."""
    listed = map(Comment.model_validate, github.each(f"issues/{number}/comments"))
    marked = (each for each in listed if (each.body or "").startswith(marker(key)))
    return next(filter(github.wrote, marked), None)


def comment(job: SystemJob, github: api.GitHub, number: int, key: str, text: str) -> Comment | None:
    """Make the one comment under `key` say `text`, which is Markdown and already escaped.

    A comment that a person deleted comes back only with a new text; until then, return None.
    """
    name, body = f"comment:{number}:{key}", _body(key, job.engine.redactor.text(text))
    digest = hashlib.sha256(body.encode()).hexdigest()
    found = find_comment(github, number, key)
    if found is None and job.notes(Writes).commented.get(name) == digest:
        return None

    def is_current(seen: Comment | None) -> bool:
        return bool(seen and (seen.body or "").replace("\r\n", "\n").strip() == body)

    def look() -> Comment | None:
        nonlocal found
        if name in job.notes(Writes).unanswered:  # that request may have taken effect by now
            found = find_comment(github, number, key)
        return found if is_current(found) else None

    posted = once(job, name, look, lambda: _write(github, number, found, body))
    writes = job.notes(Writes)
    recent = dict(list(writes.commented.items())[-MOST_REMEMBERED:])
    job.save_notes(writes.but(commented=recent | {name: digest}))
    return posted


def _write(github: api.GitHub, number: int, earlier: Comment | None, body: str) -> Comment:
    if earlier:
        with suppress(NotFound):  # deleted a moment ago
            path = f"issues/comments/{earlier.id}"
            return Comment.model_validate(github.call("PATCH", path, {"body": body}))
    return Comment.model_validate(github.call("POST", f"issues/{number}/comments", {"body": body}))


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
