"""Delivers changes to a working tree, resumes after a crash, and explains any conflict."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import groupby
from pathlib import Path

from relay.base.errors import Conflict
from relay.base.files import locked, printable
from relay.base.home import Home
from relay.contracts.values import listing
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.git import Entry, Store
from relay.workspace.snapshot import workspace_key
from relay.workspace.transaction import Phase, Transaction
from relay.workspace.working_tree import blocker, entry_in_tree, is_folder

KEEP_DISPLACED = timedelta(days=30)
EDITED = (
    "These have changed in the workspace since the task began: {}. `relay apply --merge` keeps "
    "your edits to a text file. Put anything else back as it was."
)


@dataclass
class Stopped(Exception):
    """A write met an edit or an error. It was undone, except for the paths in `left`."""

    edited: Sequence[str] = ()
    error: OSError | None = None
    left: Sequence[str] = ()

    def details(self, root: Path, journal: Path) -> Iterator[str]:
        """Yield sentences that give the error, and where this delivery's moved files are."""
        if self.error:
            yield f"Writing failed: {self.error}."
        for tried in _transactions_of(root, journal):
            displaced = [] if tried.phase is Phase.WRITTEN else tried.displaced()
            for kept_in, group in groupby(displaced, tried.folder_for):
                paths, folder = _named(list(group)), printable(str(kept_in / "old"))
                yield f"What stood at {paths} could not be put back, and is in {folder}."
            if files := [printable(str(file)) for file in tried.displaced_edits()]:
                yield (
                    f"Edits that were saved during the delivery are in {listing(files, 20)}. "
                    "Take what you need from there, and delete that before you try again."
                )


@contextmanager
def exclusive(home: Home, root: Path) -> Iterator[None]:
    """Lock a workspace against other deliveries and snapshots, and recover from any crash."""
    with locked(home.machine / f"workspace-{workspace_key(root)}.lock"):
        for transaction in _transactions(home.machine, root):
            _recover(transaction, home.machine / transaction.delivery)
        yield


def journal_of(home: Home, root: Path, name: str) -> Path:
    """The file that lists the paths a delivery has written.

    Delete it once the delivery has been recorded.
    """
    return home.machine / f"journal-{workspace_key(root)}-{name}"


def apply(store: Store, root: Path, changes: Sequence[Change], journal: Path) -> None:
    """Write the changes that are not in the working tree yet.

    Raises Conflict if a file matches neither its old nor its new version. The caller must hold
    `exclusive`.
    """
    begun = set(os.fsdecode(journal.read_bytes()).split("\0")[:-1]) if journal.exists() else set()
    found = {change.path: entry_in_tree(root, change.path) for change in changes}
    # A file that was written before a crash, and edited since, has been delivered.
    pending = [
        change
        for change in changes
        if found[change.path] != change.new
        and (change.path not in begun or found[change.path] == change.old)
    ]
    leaving = {change.path for change in changes if change.new == NO_ENTRY}
    try:
        if edited := [change.path for change in pending if not _untouched(root, change, leaving)]:
            raise Stopped(edited)
        write(root, pending, lambda entry: store.read(entry.blob), journal)
    except Stopped as stop:
        tried = {
            change.path for earlier in _transactions_of(root, journal) for change in earlier.changes
        }
        left = sorted((begun | tried).difference(c.path for c in pending).union(stop.left))
        written = f"Only this was written: {_named(left)}." if left else "Nothing was written."
        edits = [EDITED.format(_named(stop.edited))] if stop.edited else []
        raise Conflict(" ".join([written, *edits, *stop.details(root, journal)])) from None
    _append_to_journal(journal, [change.path for change in pending])


def write(
    root: Path,
    changes: Sequence[Change],
    read: Callable[[Entry], bytes],
    journal: Path,
    *,
    expires: bool = True,
) -> None:
    """Make all the changes, or undo them and raise Stopped. The caller must hold `exclusive`.

    Unless `expires`, the files that they replace are kept for good.
    """
    if any(earlier.displaced_edits() for earlier in _transactions_of(root, journal)):
        raise Stopped()
    if not changes:
        return
    try:
        records = _records(journal.parent, root)
        transaction = Transaction.begin(root, records, journal.name, changes, expires=expires)
    except OSError as error:
        raise Stopped(error=error) from None
    try:
        if not (edited := transaction.write(read)):
            return
        stop = Stopped(edited)
    except OSError as error:
        stop = Stopped(error=error)
    stop.left = transaction.undo()
    raise stop


def _recover(transaction: Transaction, journal: Path) -> None:
    """Finish or undo an interrupted transaction, or delete an expired one."""
    with suppress(OSError):  # it is tried again, and must not block the workspace until then
        if not transaction.folder.exists():
            transaction.record.unlink()
        elif transaction.phase not in (Phase.WRITTEN, Phase.UNDONE):
            _append_to_journal(journal, transaction.recover())
        elif _has_expired(transaction):
            transaction.discard()


def _has_expired(transaction: Transaction) -> bool:
    age = timedelta(seconds=time.time() - transaction.record.stat().st_mtime)
    if age < KEEP_DISPLACED or not transaction.expires:
        return False
    not_put_back = transaction.phase is Phase.UNDONE and transaction.displaced()
    return not (not_put_back or transaction.displaced_edits())


def _records(machine: Path, root: Path) -> Path:
    return machine / f"displaced-{workspace_key(root)}"


def _transactions(machine: Path, root: Path) -> list[Transaction]:
    return [Transaction.load(root, file) for file in sorted(_records(machine, root).glob("*.json"))]


def _transactions_of(root: Path, journal: Path) -> list[Transaction]:
    return [
        found for found in _transactions(journal.parent, root) if found.delivery == journal.name
    ]


def _append_to_journal(journal: Path, paths: Sequence[str]) -> None:
    with journal.open("ab") as log:
        log.write(b"".join(os.fsencode(path) + b"\0" for path in paths))


def _named(paths: Sequence[str]) -> str:
    return listing([printable(path) for path in paths])


def _untouched(root: Path, change: Change, leaving: set[str]) -> bool:
    if entry_in_tree(root, change.path) != change.old:
        return False
    if above := blocker(root, change.path):
        return above in leaving
    place = root / change.path
    inside = place.rglob("*") if is_folder(place) else ()
    return all(is_folder(path) or str(path.relative_to(root)) in leaving for path in inside)
