"""Reads what is new in GitHub's lists, and gives it the shape of the webhooks that it stands for.

Each list is asked for at one fixed URL, newest first, so an unchanged one costs no quota.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from itertools import takewhile
from typing import Any

from relay.base.errors import NotFound
from relay.contracts.github import FAILURES
from relay.contracts.sources import GitHubSource
from relay.triggers.github import api, rules
from relay.triggers.github.occurrences import ISSUE_ACTIONS
from relay.triggers.github.polling.state import Cursor, PullState

Json = dict[str, Any]
DAY = 24 * 3600
OVERLAP = 15 * 60
"""Entries share a second, and one may appear after a later one, so this much is read again."""
RUN_LIFE = 35 * DAY
"""Runs are listed by creation. One may last 35 days, and be run again for 30."""
DRAFT_LIFE = DAY
"""A review's comments appear when it is submitted, with the time at which they were drafted."""
NEWEST = {"sort": "created", "direction": "desc"}


class Reading:
    """One pass over a list. The first has no cursor, and finds nothing new."""

    def __init__(
        self, github: api.GitHub, source: GitHubSource, cursor: Cursor | None, overlap: int
    ) -> None:
        self.github, self.source, self.is_first = github, source, cursor is None
        self._earlier = cursor or Cursor(started=int(time.time()))
        self._seen, self._overlap = dict(self._earlier.seen), overlap
        self.pulls = dict(self._earlier.pulls)
        self._from = self._horizon()
        self.get = cache(partial(_found, github))

    def recent(self, entries: Iterable[Json], order: str = "created_at") -> list[Json]:
        """The entries back to where the last pass overlaps, on however many pages, oldest first."""
        return list(takewhile(lambda entry: _seconds(entry[order]) >= self._from, entries))[::-1]

    def note(self, key: object, listed: str, changed: str | None = None) -> bool:
        """Remember an entry, and return whether it is new."""
        known = str(key) in self._seen or _seconds(listed) < self._from
        self._seen[str(key)] = _seconds(listed)
        old = _seconds(changed or listed) < self._earlier.started - OVERLAP
        return not (self.is_first or known or old)

    def new(self, entries: Iterable[Json]) -> list[Json]:
        recent = self.recent(entries)
        return [e for e in recent if self.note(e["id"], e["created_at"], e.get("updated_at"))]

    def cursor(self) -> Cursor:
        horizon = self._horizon()
        seen = {key: at for key, at in self._seen.items() if at >= horizon}
        return self._earlier.but(seen=seen, pulls=self.pulls)

    def _horizon(self) -> int:
        return max([self._earlier.started, *self._seen.values()]) - self._overlap


def _runs(status: str, reading: Reading) -> Iterator[Json]:
    query = {"status": status, "exclude_pull_requests": "true"}
    for run in reading.recent(reading.github.each("actions/runs", "workflow_runs", **query)):
        attempt = f"{run['id']}-{run.get('run_attempt', 1)}"
        # The filter can lag behind a run that has been started again.
        if run["conclusion"] == status and reading.note(
            attempt, run["created_at"], run["updated_at"]
        ):
            path = f"actions/workflows/{run['workflow_id']}"
            workflow = reading.get(path) if reading.source.ci_workflow else None
            yield {"action": "completed", "workflow_run": run, "workflow": workflow}


def _pulls(reading: Reading) -> Iterator[Json]:
    if reading.is_first:  # or a comment on an old one would pass for a push
        reading.pulls |= {pull["number"]: _state(pull) for pull in reading.github.each("pulls")}
    for pull in _updated_pulls(reading):
        number = pull["number"]
        before, now = reading.pulls.pop(number, None), _state(pull)
        if is_open := pull["state"] == "open":
            reading.pulls[number] = now
        if reading.is_first or before == (now if is_open else None):
            continue
        if not is_open:
            action = "closed"
        elif before is None:
            action = "opened"
        elif before.head != now.head:
            action = "synchronize"
        elif before.draft != now.draft:
            action = "converted_to_draft" if now.draft else "ready_for_review"
        else:
            action = "edited"
        changes = {"base": before.base} if before and before.base != now.base else None
        yield {"action": action, "pull_request": pull, "changes": changes}


def _reviews(reading: Reading) -> Iterator[Json]:
    """No list has a repository's reviews, but each one updates its pull request."""
    for pull in _updated_pulls(reading):
        for review in reading.github.each(f"pulls/{pull['number']}/reviews"):
            if review.get("submitted_at") and reading.note(review["id"], review["submitted_at"]):
                about = {"review": review, "pull_request": pull, "sender": review["user"]}
                yield {"action": "submitted", **about}


def _updated_pulls(reading: Reading) -> list[Json]:
    listed = reading.github.each("pulls", state="all", sort="updated", direction="desc")
    for pull in (recent := reading.recent(listed, "updated_at")):
        reading.note(f"#{pull['number']}", pull["updated_at"])
    return recent


def _issues(reading: Reading) -> Iterator[Json]:
    for issue in reading.new(reading.github.each("issues", state="all", **NEWEST)):
        yield from _of_issue("opened", issue, issue["created_at"], sender=issue["user"])


def _issue_events(reading: Reading) -> Iterator[Json]:
    for event in reading.new(reading.github.each("issues/events")):
        if event["event"] in ISSUE_ACTIONS and (issue := event.get("issue")):
            more = {"sender": event["actor"], "label": event.get("label")}
            yield from _of_issue(event["event"], issue, event["created_at"], **more)


def _of_issue(action: str, issue: Json, at: str, **more: object) -> Iterator[Json]:
    if "pull_request" not in issue:
        yield {"action": action, "issue": issue | {"updated_at": at}, **more}


def _comments(route: str, about: str, reading: Reading) -> Iterator[Json]:
    for comment in reading.new(reading.github.each(f"{route}/comments", **NEWEST)):
        number = int(comment[f"{about}_url"].rpartition("/")[2])
        if found := reading.get(f"{route}/{number}"):
            yield {"action": "created", "comment": comment, about: found, "sender": comment["user"]}


@dataclass(frozen=True)
class Feed:
    name: str
    event: str
    find: Callable[[Reading], Iterator[Json]]
    overlap: int = OVERLAP

    def read(
        self, github: api.GitHub, source: GitHubSource, cursor: Cursor | None
    ) -> tuple[list[Json], Cursor]:
        """Return the payloads of what has happened since `cursor`, and the next cursor."""
        reading = Reading(github, source, cursor, self.overlap)
        found = list(self.find(reading))
        shared = {"event": self.event, "repository": github.repository()} if found else {}
        return [payload | shared for payload in found], reading.cursor()


FEEDS = (
    *(Feed(status, "workflow_run", partial(_runs, status), RUN_LIFE) for status in FAILURES),
    Feed("pulls", "pull_request", _pulls),
    Feed("issues", "issues", _issues),
    Feed("issue_events", "issues", _issue_events),
    Feed("comments", "issue_comment", partial(_comments, "issues", "issue")),
    Feed("reviews", "pull_request_review", _reviews),
    Feed(
        "review_comments",
        "pull_request_review_comment",
        partial(_comments, "pulls", "pull_request"),
        DRAFT_LIFE,
    ),
)


def needed_by(source: GitHubSource) -> list[Feed]:
    events = rules.events_read(source) | set(rules.WAKING if source.workflow else ())
    return [feed for feed in FEEDS if feed.event in events]


def _found(github: api.GitHub, path: str) -> Any:
    """None for what has been deleted since it was listed."""
    try:
        return github.call("GET", path)
    except NotFound:
        return None


def _state(pull: Json) -> PullState:
    head, base = pull["head"]["sha"][:12], pull["base"]["ref"]
    return PullState(head=head, base=base, draft=pull.get("draft", False))


def _seconds(timestamp: str) -> int:
    return int(datetime.fromisoformat(timestamp).timestamp())
