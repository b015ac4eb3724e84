"""Reads an issue from the API: who has asked for work on it, and the text that they saw."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from relay.base.errors import NotFound, Unavailable
from relay.contracts.github import Comment, Hook, Issue, Label, User
from relay.contracts.sources import Rules
from relay.contracts.values import Value, clip
from relay.triggers.github import api, mentions

LAST_EDIT = "query($id: ID!) { node(id: $id) { ... on Issue { lastEditedAt editor { login } } } }"


class FullIssue(Issue):
    node_id: str
    created_at: datetime


class IssueEvent(Value):
    id: int
    event: str
    actor: User | None = None
    label: Label | None = None
    created_at: datetime


class Request(Value):
    """A label or a mention, by someone with write access."""

    id: str
    """Names the event or the comment, so a label that is put on again is a new request."""
    by: str
    at: datetime
    label: str | None = None

    @property
    def hint(self) -> str:
        """What an event can tell of it. One about a label lacks the id."""
        return f"label:{self.label}" if self.label else self.id


@dataclass(frozen=True)
class Thread:
    issue: FullIssue
    events: tuple[IssueEvent, ...]
    comments: tuple[Comment, ...]
    requests: tuple[Request, ...]
    """Those that still stand, oldest first."""


def has_label(rules: Rules, label: Label | None) -> bool:
    """GitHub ignores a label's case."""
    return label is not None and label.name.casefold() in map(str.casefold, rules.labels)


def asks(rules: Rules, body: str | None) -> bool:
    return any(found.command is None for found in mentions.each(body, rules.mention))


def hints(rules: Rules, hook: Hook) -> list[str]:
    """The `hint` of each request that the event may stand for. Who made it is checked later."""
    if hook.event == "issue_comment":
        return [f"comment-{hook.post.id}"] if hook.post and asks(rules, hook.post.body) else []
    opened = hook.issue if hook.action == "opened" else None
    labels = opened.labels if opened else [hook.label] if hook.action == "labeled" else []
    named = [f"label:{each.name.casefold()}" for each in labels if each and has_label(rules, each)]
    return [*named, "body"] if opened and asks(rules, opened.body) else named


def is_writer(github: api.GitHub, user: User | None) -> bool:
    return user is not None and github.can_write(user.login)


def read(github: api.GitHub, rules: Rules, number: int) -> Thread | None:
    """None if it was deleted or moved to another repository, or is a pull request."""
    issue, path = None, f"issues/{number}"
    with suppress(NotFound):
        issue = FullIssue.model_validate(github.call("GET", path))
    if not (issue and issue.html_url.lower().endswith(f"/{rules.repo.lower()}/{path}")):
        github.repository()  # raises if it is the repository that is gone or renamed
        return None
    listed = map(IssueEvent.model_validate, github.each(f"issues/{number}/events"))
    events = tuple(sorted(listed, key=lambda event: (event.created_at, event.id)))
    comments = tuple(map(Comment.model_validate, github.each(f"issues/{number}/comments")))
    present = {label.name.casefold() for label in issue.labels if has_label(rules, label)}
    labelled = {e.label.name.casefold(): e for e in events if e.event == "labeled" and e.label}
    requests = [
        Request(id=f"label-{event.id}", by=event.actor.login, at=event.created_at, label=name)
        for name, event in labelled.items()
        if name in present and event.actor
    ]
    requests += [
        Request(id=f"comment-{comment.id}", by=comment.user.login, at=comment.created_at)
        for comment in comments
        if comment.user and comment.created_at and asks(rules, comment.body)
    ]
    if issue.user and asks(rules, issue.body):
        requests.append(Request(id="body", by=issue.user.login, at=issue.created_at))
    allowed = (request for request in requests if github.can_write(request.by))
    return Thread(issue, events, comments, tuple(sorted(allowed, key=lambda each: each.at)))


def was_edited(github: api.GitHub, thread: Thread, since: datetime) -> bool:
    """Whether someone without write access has changed the title or the body since then."""
    if is_writer(github, thread.issue.user):  # only its author and writers can edit an issue
        return False
    renamings = [e for e in thread.events if e.event == "renamed" and e.created_at >= since]
    if renamings and not is_writer(github, renamings[-1].actor):
        return True
    at, editor = _last_edit(github, thread.issue)
    return at is not None and at >= since and not github.can_write(editor)


def comments_seen(github: api.GitHub, thread: Thread, at: datetime) -> list[Comment]:
    """Those by writers, and those by others that were as they are now when the request was made."""
    return [
        comment
        for comment in thread.comments
        if not github.wrote(comment)
        and ((comment.updated_at and comment.updated_at < at) or is_writer(github, comment.user))
    ]


def _last_edit(github: api.GitHub, issue: FullIssue) -> tuple[datetime | None, str | None]:
    """The REST API does not tell when or by whom a body was edited."""
    url = f"{github.access.api_url.removesuffix('/v3')}/graphql"
    reply = github.call("POST", url, {"query": LAST_EDIT, "variables": {"id": issue.node_id}})
    node = (reply.get("data") or {}).get("node")
    if not node or "lastEditedAt" not in node:
        said = clip(str(reply.get("errors")), 300)
        raise Unavailable(f"GitHub does not say whether issue {issue.number} was edited: {said}")
    at = node["lastEditedAt"]
    return at and datetime.fromisoformat(at), (node.get("editor") or {}).get("login")
