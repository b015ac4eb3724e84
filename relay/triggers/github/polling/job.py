"""The standing job of a source that polls. What it finds goes the way of a webhook's delivery."""

from datetime import timedelta

from relay.base.errors import NotFound, TryLater, Unavailable
from relay.contracts.sources import GitHubSource
from relay.store import database, formats
from relay.triggers.context import SystemJob
from relay.triggers.github import api, delivery
from relay.triggers.github.polling import feeds
from relay.triggers.github.polling.state import Progress, Trouble
from relay.triggers.machine import NotesSaved, Recovered

PATIENCE = timedelta(minutes=15)
"""How long GitHub may be out of reach before an Attention opens. A laptop is often offline."""


class Polled(NotesSaved):
    """The log leaves the notes out, as they can hold a thousand ids."""

    type = "github.polled"
    unlogged = frozenset({"notes"})


def run(job: SystemJob) -> None:
    source = job.input(GitHubSource)
    assert source.poll
    seconds = source.poll.seconds
    try:
        with api.connect(job, source.poll) as github:
            refusals = [_poll(job, github, source, feed) for feed in feeds.needed_by(source)]
    except api.RateLimited as error:
        return _sleep(job, max(seconds, error.seconds or 0), str(error), patience=None)
    except TryLater as error:
        return _sleep(job, max(seconds, error.seconds or 0), str(error), PATIENCE)
    return _sleep(job, seconds, next(filter(None, refusals), None), timedelta())


def start(github: api.GitHub, source: GitHubSource, earlier: Progress) -> Progress:
    """Read each list that `earlier` has no cursor for, so that all that follows is news."""
    github.repository()
    cursors = {
        feed.name: earlier.cursors.get(feed.name) or feed.read(github, source, None)[1]
        for feed in feeds.needed_by(source)
    }
    return Progress(cursors=cursors)


def _poll(job: SystemJob, github: api.GitHub, source: GitHubSource, feed: feeds.Feed) -> str | None:
    """Return why the list cannot be read, if so. That holds up no other list."""
    progress = job.notes(Progress)
    try:
        payloads, cursor = feed.read(github, source, progress.cursors.get(feed.name))
    except api.BadToken:
        raise
    except (NotFound, Unavailable) as error:
        return str(error)
    for payload in payloads:  # before the cursor, so a kill between them loses none
        delivery.accept_found(job, job.spec.name, payload)
    _save(job, progress.but(cursors=progress.cursors | {feed.name: cursor}))
    return None


def _sleep(job: SystemJob, seconds: float, reason: str | None, patience: timedelta | None) -> None:
    """A `reason` shows at once, and opens an Attention after `patience`, if there is a limit."""
    progress, now = job.notes(Progress), job.query(database.now)
    earlier, trouble = progress.trouble, None
    if reason:
        trouble = Trouble(since=now, reason=job.engine.redactor.text(reason))
        if earlier and _cause(earlier.reason) == _cause(trouble.reason):
            trouble = earlier
    if trouble and patience is not None and now - trouble.since >= patience:
        _save(job, progress.but(trouble=trouble))
        return job.sleep(seconds, problem=trouble.reason)
    attention = job.state.attention
    if job.state.has_failed or (
        attention and earlier and attention.message.endswith(earlier.reason)
    ):
        job.report(Recovered())  # one about an unusable payload waits for a person
    _save(job, progress.but(trouble=trouble))
    return job.requeue(seconds)


def _save(job: SystemJob, progress: Progress) -> None:
    if (notes := formats.dump(progress)) != job.state.notes:
        job.report(Polled(notes=notes))


def _cause(reason: str) -> str:
    """A reason without GitHub's own words, which hold the request's id and time."""
    return reason.partition(": ")[0]
