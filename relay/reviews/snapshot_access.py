"""A turn's use of its snapshot, on any runner: the reviewer's folder, and the files it cites."""

from collections.abc import Callable, Collection
from pathlib import Path

from relay.engine.context import JobContext
from relay.reviews import evidence, runs, snapshots
from relay.reviews.diffs import DIFF_NAME
from relay.reviews.store import StoredRun
from relay.reviews.subject import ConversationSubject
from relay.workspace import packs
from relay.workspace.git import Store, store_of

TurnJob = JobContext[ConversationSubject]


def writer(
    job: TurnJob, stored: StoredRun, attached: Collection[str]
) -> Callable[[Path], None] | None:
    """A function that writes the snapshot to a folder. None if the reviewer may read none."""
    tree = job.query(lambda connection: runs.with_files(connection, stored)).readable_tree
    if tree is None:
        return None
    store, paths = _store_with(job, tree), {name.lstrip("/") for name in attached}
    return lambda folder: snapshots.check_out(store, tree, paths, folder)


def cited_files(
    job: TurnJob, stored: StoredRun, answer: str, others: Collection[str] = ()
) -> dict[str, bytes]:
    """Read what the answer cites, and `others`. A file that was also sent counts as sent."""
    request = job.query(lambda connection: runs.with_files(connection, stored))
    if (tree := request.readable_tree) is None:
        return {}
    sent = {file.relative_path for file in request.manifest.files} | {DIFF_NAME}
    names = [name for name in (*evidence.cited_names(answer), *others) if name not in sent]
    return snapshots.read(_store_with(job, tree), tree, names) if names else {}


def _store_with(job: TurnJob, tree: str) -> Store:
    store = store_of(job.settings.home)
    job.retry_on_outage(lambda: packs.download(job.engine.database, store, tree))
    return store
