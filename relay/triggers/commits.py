"""Starts a task when a folder's HEAD, or a mirror's ref, comes to a new commit."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from relay.base.errors import Refused
from relay.base.settings import Settings
from relay.contracts import events
from relay.contracts.remote import Workspace
from relay.contracts.sources import GitSource
from relay.contracts.values import Stored
from relay.triggers import launch
from relay.triggers.context import SystemJob
from relay.workflows import store as workflow_store
from relay.workflows.intake import submission
from relay.workspace import branch, mirror
from relay.workspace.git import Git
from relay.workspace.snapshot import repository_at

FOLDER_SECONDS, MIRROR_SECONDS = 2, 30


class Cursor(Stored):
    commit: str | None = None


class GitChanged(events.Event):
    type = "git.changed"
    lane = events.TRACE
    previous_commit: str | None
    commit: str
    run_id: str | None


def run(job: SystemJob) -> None:
    source, owner = job.input(GitSource), job.spec.id
    place = job.query(lambda connection: launch.place_of(connection, source.place))
    unfinished = job.query(lambda connection: workflow_store.unfinished(connection, owner))
    if not any(status.working for status in unfinished.values()):  # later, one run takes them all
        _poll(job, source, place)
    job.sleep(MIRROR_SECONDS if isinstance(place, Workspace) else FOLDER_SECONDS)


def cursor_of(place: submission.Place, settings: Settings) -> Cursor:
    with _tip(place, settings) as (_, commit):
        return Cursor(commit=commit)


def _poll(job: SystemJob, source: GitSource, place: submission.Place) -> None:
    before, owner = job.notes(Cursor).commit, job.spec.id
    with _tip(place, job.settings) as (git, commit):
        if commit is None or commit == before:
            return
        task = None if _all_by_relay(git, before, commit) else source.launch
    key, run_id = f"{owner}:{commit}", None
    if task:
        run_id = job.retry_on_outage(
            lambda: launch.start(job.engine, task, key, trigger=owner, commit=commit)
        )
    job.report(GitChanged(previous_commit=before, commit=commit, run_id=run_id))
    job.save_notes(Cursor(commit=commit))


@contextmanager
def _tip(place: submission.Place, settings: Settings) -> Iterator[tuple[Git, str | None]]:
    if isinstance(place, Workspace):
        with mirror.opened(place.remote, settings) as found:
            yield found.git, found.fetch()
    elif Path(place.root).is_dir() and (git := repository_at(Path(place.root))):
        yield git, branch.resolve(git, "HEAD")
    else:
        raise Refused(f"{place.root} is no Git repository.")


def _all_by_relay(git: Git, before: str | None, commit: str) -> bool:
    """Whether Relay made every new commit. Its trailer survives a merge, rebase or squash."""
    if before is None or branch.resolve(git, f"{before}^{{commit}}") is None:
        return False
    count = ("rev-list", "--count", "--no-merges", f"{before}..{commit}")
    return git.text(*count) == git.text(*count, f"--grep=^ *{branch.TRAILER}: ") != "0"
