"""Starts a task when a folder's HEAD, or a mirror's ref, comes to a new commit."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from relay.base.errors import Refused
from relay.base.settings import Settings
from relay.contracts import events
from relay.contracts.remote import Workspace
from relay.contracts.sources import GitSource
from relay.triggers import holds, launch
from relay.triggers.context import SystemJob
from relay.workflows import store as workflow_store
from relay.workflows.intake import submission
from relay.workspace import branch, mirror, own_commits
from relay.workspace.git import Git
from relay.workspace.repository_state import current_branch
from relay.workspace.snapshot import repository_at

FOLDER_SECONDS, MIRROR_SECONDS = 2, 30


class Cursor(holds.Watch):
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
    root = None if isinstance(place, Workspace) else Path(place.root)
    if root and root.is_dir() and holds.is_held(job, root, job.notes(Cursor), FOLDER_SECONDS):
        return
    unfinished = job.query(lambda connection: workflow_store.unfinished(connection, owner))
    if not any(status.working for status in unfinished.values()):  # later, one run takes them all
        _poll(job, source, place)
    job.sleep(FOLDER_SECONDS if root else MIRROR_SECONDS)


def cursor_of(place: submission.Place, settings: Settings) -> Cursor:
    with _tip(place, settings) as (git, commit):
        watched = None if isinstance(place, Workspace) else holds.watched_at(git.cwd)
    return Cursor(commit=commit, checkout=watched)


def _poll(job: SystemJob, source: GitSource, place: submission.Place) -> None:
    cursor, owner = job.notes(Cursor), job.spec.id
    before = cursor.commit
    with _tip(place, job.settings) as (git, commit):
        if cursor.checkout and cursor.checkout.branch != current_branch(git):  # just switched
            return
        if commit is None or commit == before:
            return
        task = None if _all_by_relay(git, before, commit) else source.launch
    key, run_id = f"{owner}:{commit}", None
    if task:
        run_id = job.retry_on_outage(
            lambda: launch.start(job.engine, task, key, trigger=owner, commit=commit)
        )
    job.report(GitChanged(previous_commit=before, commit=commit, run_id=run_id))
    job.save_notes(cursor.but(commit=commit))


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
    return (
        git.text(*count)
        == git.text(*count, "--basic-regexp", f"--grep=^ *{own_commits.WORKFLOW_TRAILER}: ")
        != "0"
    )
