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
from relay.workspace import names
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
TAKEN = (
    "The change adds files that exist, but were ignored, left out as credentials or not yet there "
    "when the task began: {}. Move those away."
)
IN_THE_WAY = "The change puts a file in place of a folder that also holds: {}. Move that away."


@dataclass
class Stopped(Exception):
    """A write met an edit or an error. It was undone, except for the paths in `left`."""

    edited: Sequence[str] = ()
    error: OSError | None = None
    left: Sequence[str] = ()
    in_the_way: Sequence[str] = ()
    taken: Sequence[str] = ()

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


def journal_of(home: Home, root: Path, run_id: str, occasion: str) -> Path:
    """The file that lists the paths a delivery has written. `occasion` is one word.

    Delete it once the delivery has been recorded.
    """
    return home.machine / f"journal-{workspace_key(root)}-{run_id}-{occasion}"


def writes(home: Home, root: Path, except_of: str) -> Iterator[tuple[str, Change]]:
    """Each file that Relay remembers writing to the working tree, with its workflow's id."""
    for run_id, _, transaction in _deliveries(home, root):
        if run_id != except_of:
            yield from ((run_id, change) for change in transaction.changes)


def last_occasion(home: Home, root: Path, run_id: str) -> str | None:
    """That of the last write for this workflow that Relay remembers, as given to `journal_of`."""
    own = [
        (transaction.record.stat().st_mtime_ns, occasion)
        for workflow, occasion, transaction in _deliveries(home, root)
        if workflow == run_id and transaction.expires  # which a result file does not
    ]
    return max(own)[1] if own else None


def _deliveries(home: Home, root: Path) -> Iterator[tuple[str, str, Transaction]]:
    for transaction in _transactions(home.machine, root):
        run_id, _, occasion = transaction.delivery.split("-", 2)[-1].rpartition("-")
        if transaction.phase is Phase.WRITTEN:
            yield run_id, occasion, transaction


def has_begun(root: Path, journal: Path) -> bool:
    """Whether an earlier try at this delivery has written anything."""
    phases = (transaction.phase for transaction in _transactions_of(root, journal))
    return bool(_begun(journal)) or Phase.WRITTEN in phases


def pending(root: Path, changes: Sequence[Change], journal: Path) -> list[Change]:
    """The changes that are not in the working tree yet.

    A file that was written before a crash, and edited since, has been delivered.
    """
    begun, found = _begun(journal), {c.path: entry_in_tree(root, c.path) for c in changes}
    return [
        change
        for change in changes
        if found[change.path] != change.new
        and (change.path not in begun or found[change.path] == change.old)
    ]


def apply(store: Store, root: Path, changes: Sequence[Change], journal: Path) -> None:
    """Write the `pending` changes.

    Raises Conflict if a file matches neither its old nor its new version. The caller must hold
    `exclusive`.
    """
    to_write = pending(root, changes, journal)
    leaving = {change.path for change in changes if change.new == NO_ENTRY}
    inside = [path for c in to_write for path in _files_in(root, c) if path not in leaving]
    caches = [Change(p, entry_in_tree(root, p), NO_ENTRY) for p in inside if _is_cached(p)]
    try:
        if touched := [change for change in to_write if not _untouched(root, change, leaving)]:
            taken = [c.path for c in touched if c.old == NO_ENTRY and not blocker(root, c.path)]
            raise Stopped([c.path for c in touched if c.path not in taken], taken=taken)
        if len(caches) < len(inside):
            raise Stopped(in_the_way=[path for path in inside if not _is_cached(path)])
        write(root, [*caches, *to_write], lambda entry: store.read(entry.blob), journal)
    except Stopped as stop:
        tried = {c.path for earlier in _transactions_of(root, journal) for c in earlier.changes}
        missing = (change.path for change in (*caches, *to_write))
        left = sorted((_begun(journal) | tried).difference(missing).union(stop.left))
        written = f"Only this was written: {_named(left)}." if left else "Nothing was written."
        causes = {EDITED: stop.edited, TAKEN: stop.taken, IN_THE_WAY: stop.in_the_way}
        why = [sentence.format(_named(paths)) for sentence, paths in causes.items() if paths]
        raise Conflict(" ".join([written, *why, *stop.details(root, journal)])) from None
    _append_to_journal(journal, [change.path for change in to_write])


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
    raise stop from stop.error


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


def _begun(journal: Path) -> set[str]:
    return set(os.fsdecode(journal.read_bytes()).split("\0")[:-1]) if journal.exists() else set()


def _append_to_journal(journal: Path, paths: Sequence[str]) -> None:
    with journal.open("ab") as log:
        log.write(b"".join(os.fsencode(path) + b"\0" for path in paths))


def _named(paths: Sequence[str]) -> str:
    return listing([printable(path) for path in paths])


def _untouched(root: Path, change: Change, leaving: set[str]) -> bool:
    above = blocker(root, change.path)
    return entry_in_tree(root, change.path) == change.old and (above is None or above in leaving)


def _files_in(root: Path, change: Change) -> list[str]:
    """What a folder holds, if the change puts a file in its place."""
    place = root / change.path
    is_replaced = is_folder(place) and not blocker(root, change.path)
    inside = place.rglob("*") if is_replaced else ()
    return [str(path.relative_to(root)) for path in inside if not is_folder(path)]


def _is_cached(path: str) -> bool:
    """Whether a tool would make the file again, so that it can go with its folder."""
    return any(map(names.is_tool_cache, path.split("/")))
