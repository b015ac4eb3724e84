"""Reads a pull request's state, its reviewers' requests and its CI from GitHub."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any
from urllib.parse import quote

from relay.base.errors import NotFound
from relay.contracts.github import FAILURES, CiRun, Comment, Hook, Post, Pull, Review
from relay.contracts.sources import MENTION, GitHubSource
from relay.contracts.values import clip, tail
from relay.triggers.github import api, mentions, posting, visible
from relay.triggers.github.following.state import Check, Phase, Request, Result, Seen

ACTIONS_APP = "github-actions"
STATES: dict[str, Result] = {"pending": "pending", "failure": "failed", "error": "failed"}
HUNK_LENGTH, QUOTE_LENGTH, DETAILS_LENGTH = 1500, 2000, 4000
ADDRESSEE = re.compile(r"\A *([@/][\w-]+)")
CanWrite = Callable[[str | None], bool]


def look(
    github: api.GitHub, pull: Pull, source: GitHubSource | None, handled: Collection[str]
) -> Seen:
    changed_at = (pull.state != "open" and pull.closed_at) or pull.updated_at or datetime.now(UTC)
    if pull.merged:
        return Seen(Phase.MERGED, pull.head.sha, changed_at)
    if (head := _tip(github, pull.head.ref)) is None:
        return Seen(Phase.DELETED, pull.head.sha, changed_at)
    if pull.state != "open":
        return Seen(Phase.CLOSED, head, changed_at)
    word = source.rules.mention if source and source.rules else MENTION
    new = [found for found in _requests(github, pull.number, word) if found.key not in handled]
    allowed = tuple(request for request in new if github.can_write(request.author))
    checks = (*_actions_runs(github, pull, head, source), *_other_checks(github, head, source))
    ignored = tuple(request.key for request in new if request not in allowed)
    return Seen(Phase.OPEN, head, changed_at, allowed, checks, ignored)


def _tip(github: api.GitHub, branch: str) -> str | None:
    """The pull request's own `head` lags behind a push, and outlives its branch."""
    with suppress(NotFound):
        return str(github.call("GET", f"git/ref/heads/{quote(branch)}")["object"]["sha"])
    return None


def _requests(github: api.GitHub, number: int, word: str) -> Iterator[Request]:
    # Reviews first: one that is submitted between the two lists must not lack its comments.
    reviews = [*map(Review.model_validate, github.each(f"pulls/{number}/reviews"))]
    on_lines = [*map(Comment.model_validate, github.each(f"pulls/{number}/comments"))]
    yield from of_reviews(reviews, on_lines, word, github.can_write)
    for comment in map(Comment.model_validate, github.each(f"issues/{number}/comments")):
        if comment.user and _says_something(comment, word) and mentions.find(comment.body, word):
            text = f"A comment by {comment.user.login}:\n{visible.markdown(comment.body)}"
            yield Request(f"comment:{comment.id}", comment.user.login, text)


def of_reviews(
    reviews: Sequence[Review], on_lines: Sequence[Comment], word: str, can_write: CanWrite
) -> Iterator[Request]:
    """A request for each submitted review that asks for something."""
    by_id = {comment.id: comment for comment in on_lines}
    by_review = defaultdict[int | None, list[Comment]](list)
    for comment in on_lines:
        if _says_something(comment, word):
            by_review[comment.pull_request_review_id].append(comment)
    for review in reviews:
        is_live = review.state in ("approved", "changes_requested", "commented")
        if not (is_live and review.user) or mentions.is_marked(review.body):
            continue
        summary = [visible.markdown(review.body)] if _says_something(review, word) else []
        is_praise = review.state == "approved" and not mentions.find(review.body, word)
        if (comments := by_review[review.id]) or (summary and not is_praise):
            heading = f"A review by {review.user.login} ({review.state.replace('_', ' ')}):"
            firsts = (
                _as_read(by_id.get(c.in_reply_to_id or 0), review, can_write) for c in comments
            )
            lines = map(_on_line, comments, firsts)
            text = "\n\n".join([heading, *summary, *lines])
            yield Request(f"review:{review.id}", review.user.login, text)


def _says_something(post: Post, word: str) -> bool:
    """Neither empty, nor by any installation of Relay, nor a command such as `prove`.

    A source that only reviews the pull request can have another mention than `word`.
    """
    words = {word, *ADDRESSEE.findall(post.body or "")}
    found = [mention for each in words for mention in mentions.each(post.body, each)]
    is_command = bool(found) and all(mention.command for mention in found)
    return bool(visible.markdown(post.body).strip()) and not (
        mentions.is_marked(post.body) or is_command
    )


def _as_read(first: Comment | None, reply: Review, can_write: CanWrite) -> Comment | None:
    """A reply passes on a stranger's comment only as its author could read it."""
    at, replied_at = first and first.updated_at, reply.submitted_at
    if first and at and replied_at and at > replied_at:
        return first if can_write(first.user.login if first.user else None) else None
    return first


def _on_line(comment: Comment, first: Comment | None) -> str:
    """`first` begins the thread. A hunk ends with the line that was commented on."""
    place = f"On {comment.path}"
    if comment.line or comment.original_line:
        place += f", line {comment.line or f'{comment.original_line} of an earlier commit'}"
    parts = [f"{place}:", tail(comment.diff_hunk, HUNK_LENGTH)]
    if first:
        author = first.user.login if first.user else "a deleted account"
        parts.append(f"In reply to {author}: {clip(visible.markdown(first.body), QUOTE_LENGTH)}")
    return "\n".join(filter(None, [*parts, f"Comment: {visible.markdown(comment.body)}"]))


def _actions_runs(
    github: api.GitHub, pull: Pull, head: str, source: GitHubSource | None
) -> Iterator[Check]:
    """The newest run of each workflow, for each event. A re-run keeps its run's id."""
    listed = sorted(
        github.each("actions/runs", "workflow_runs", head_sha=head), key=itemgetter("id")
    )
    own = (entry for entry in listed if _is_of_branch(CiRun.model_validate(entry), pull))
    for entry in {(entry["workflow_id"], entry["event"]): entry for entry in own}.values():
        run = CiRun.model_validate(entry)
        if _counts(source, Hook(event="workflow_run", workflow_run=run).ci_names):
            at = datetime.fromisoformat(entry["updated_at"])
            yield Check(run.name or run.path, _result(entry), at, run=run)


def _is_of_branch(run: CiRun, pull: Pull) -> bool:
    """Anyone can push the same commit to a fork, under the same name, and have CI fail there."""
    hook = Hook(event="workflow_run", workflow_run=run, repository=pull.base.repo)
    return run.head_branch == pull.head.ref and not hook.from_fork


def _other_checks(github: api.GitHub, head: str, source: GitHubSource | None) -> list[Check]:
    """A fine-grained token may lack the permission for either list."""
    found = []
    with suppress(api.Forbidden):
        for entry in github.each(f"commits/{head}/check-runs", "check_runs"):
            if (entry["app"] or {}).get("slug") != ACTIONS_APP:
                said = (entry["output"].get(part) for part in ("title", "summary", "text"))
                at = entry["completed_at"] and datetime.fromisoformat(entry["completed_at"])
                details = clip("\n".join(filter(None, said)), DETAILS_LENGTH)
                found.append(Check(entry["name"], _result(entry), at, details))
    with suppress(api.Forbidden):
        for entry in github.each(f"commits/{head}/status", "statuses"):
            if entry["context"].lower() != posting.PROOF:
                result = STATES.get(entry["state"], "other")
                at = datetime.fromisoformat(entry["updated_at"])
                found.append(Check(entry["context"], result, at, entry["description"] or ""))
    return [check for check in found if _counts(source, {check.name})]


def _counts(source: GitHubSource | None, names: Collection[str | None]) -> bool:
    return not (source and source.ci_workflow) or any(name in source.ci_workflow for name in names)


def _result(entry: Mapping[str, Any]) -> Result:
    if entry["status"] != "completed":
        return "pending"
    return "failed" if entry["conclusion"] in FAILURES else "other"
