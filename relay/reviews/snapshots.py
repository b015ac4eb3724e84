"""A review's snapshot: the tree under review, and the part of it that the reviewer may read."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from relay.base import limits
from relay.base.errors import LimitExceeded
from relay.base.files import printable
from relay.base.settings import Settings
from relay.contracts.config import load_config
from relay.contracts.conversation import Context, Snapshot
from relay.contracts.scopes import Boundary
from relay.environment import origins
from relay.reviews.attachments import Guards, sensitive_reason
from relay.store.database import Database
from relay.store.redaction import KEY_HINT
from relay.workspace import apply, changes, packs, snapshot, versions
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.git import EXECUTABLE, FILE, Store, folders_of, joined, repository, store_of

MOST_NAMED = 100


@dataclass(frozen=True)
class Blob:
    id: str
    size: int


def of_folder(settings: Settings, root: Path, *, staged: bool, commit: str | None) -> str:
    """Store the working tree, or else the index or a commit, and return that tree."""
    origins.check_root(root, settings)
    store, home = store_of(settings.home), settings.home
    with apply.exclusive(home, root):
        found = snapshot.survey(store, root, load_config(root).share, [home.path])
        tree, _ = snapshot.take(store, found)
    if commit:
        return versions.of_commit(store, repository(root), commit, tree)
    return versions.of_index(store, repository(root), tree) if staged else tree


def describe(
    store: Store,
    tree: str,
    context: Context,
    guards: Guards,
    *,
    commit: str | None = None,
    exclude: tuple[str, ...] = (),
    hidden: Collection[str] = (),
) -> Snapshot:
    """With the context `repo`, also store the part of `tree` that the reviewer may read.

    That has only regular files. What a link leads to inside the tree is there under its own name.
    """
    if context != "repo":
        return Snapshot(tree=tree, commit=commit)
    files, excluded = _files(store, tree), Boundary(forbidden=exclude)
    kept = {
        path: blob
        for path, blob in files.items()
        if path not in hidden and printable(path) == path and not excluded.objection(path)
    }
    size = sum(blob.size for blob in kept.values())
    if size > limits.SNAPSHOT or len(kept) > limits.SNAPSHOT_FILE_COUNT:
        raise LimitExceeded(
            f"The repository is over {limits.spell(limits.SNAPSHOT)} or "
            f"{limits.SNAPSHOT_FILE_COUNT:,} files. Review it without the context `repo`."
        )
    withheld = set() if guards.allow_sensitive else set(_sensitive(store, tree, kept, guards.root))
    shown = kept.keys() - withheld
    removals = [Change(path, NO_ENTRY, NO_ENTRY) for path in store.git.listing(tree).keys() - shown]
    return Snapshot(
        tree=tree,
        commit=commit,
        readable=changes.applied(store, tree, removals) if removals else tree,
        file_count=len(shown),
        withheld=tuple(sorted(withheld)[:MOST_NAMED]),
    )


def upload(database: Database, store: Store, root: Path, taken: Snapshot, *, whole: bool) -> None:
    """Store what is readable, or the `whole` tree, as what the workspace's last one lacks."""
    tree = taken.tree if whole else taken.readable or taken.tree
    last = snapshot.state_folder(store, root) / "reviewed"
    packs.upload(database, store, tree, last.read_text() if last.exists() else None)
    snapshot.remember(last, tree)
    if taken.readable:
        packs.upload(database, store, taken.readable, tree)


def check_out(store: Store, tree: str, attached: Collection[str], folder: Path) -> None:
    """Write the tree's files, except where an attachment or one of its folders goes."""
    taken = folders_of(attached).union(attached)
    paths = [
        path
        for path in store.git.listing(tree)
        if path not in taken and folders_of([path]).isdisjoint(attached)
    ]
    with store.scratch() as git:
        git.run("read-tree", tree)
        git.run("checkout-index", f"--prefix={folder}/", "-z", "--stdin", stdin=joined(paths))


def read(store: Store, tree: str, names: Iterable[str]) -> dict[str, bytes]:
    """The bytes of those names that are files of the tree, within the limits for source files."""
    files, wanted, bytes_left = _files(store, tree), dict[str, str](), limits.SOURCE_FILES
    for name in dict.fromkeys(names):
        if (blob := files.get(name)) and blob.size <= min(limits.ATTACHMENTS, bytes_left):
            wanted[name], bytes_left = blob.id, bytes_left - blob.size
    return dict(zip(wanted, store.read_all(list(wanted.values())), strict=True))


def _files(store: Store, tree: str) -> dict[str, Blob]:
    lines = (line.partition("\t") for line in store.git.names("ls-tree", "-rzl", tree))
    listed = ((path, head.split()) for head, _, path in lines)
    return {
        path: Blob(blob, int(size))
        for path, (mode, _, blob, size) in listed
        if mode in (FILE, EXECUTABLE)
    }


def _sensitive(store: Store, tree: str, files: dict[str, Blob], root: Path) -> Iterator[str]:
    """Git finds the few files that may hold a key, so that only those are read."""
    search = ("grep", "-l", "-z", "--text", "-E", "-e", KEY_HINT, tree)
    suspects = {name.removeprefix(f"{tree}:") for name in store.git.names(*search, allow=(0, 1))}
    for path, blob in files.items():
        data = store.read(blob.id) if path in suspects else b""
        if sensitive_reason(root / path, path, data):
            yield path
