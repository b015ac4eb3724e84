"""Compares a clone with a tree that is known only by its id. Nothing is written to the clone."""

import itertools
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from relay.base.errors import InvalidInput, LimitExceeded, NotFound, Refused
from relay.base.files import printable
from relay.contracts.config import Config, load_config
from relay.workspace import changes, snapshot, versions
from relay.workspace.branch import resolve
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.git import FILE, Entry, Git, GitFailed, Store

SEARCHED_COMMIT_COUNT = 1000


@dataclass(frozen=True)
class Expected:
    """A tree, and the change that led to it."""

    tree: str
    base_tree: str
    changed_files: Sequence[str]
    committed_tree: str | None = None
    """`tree` as Git stores it, if Relay has committed it."""


@dataclass(frozen=True)
class Comparison:
    matches: bool
    commit: str | None
    """The commit that was compared. None for the working tree."""
    excused: tuple[str, ...] = ()
    """The `incidental` files that had to be added or left out for the trees to match."""
    differing: tuple[str, ...] = ()
    """Files that are known to differ."""
    suspects: tuple[str, ...] = ()
    """At least one of these differs too."""
    found_in_commit: str | None = None
    found_in_folder: str | None = None
    converted: bool = False
    """The commit matches in the form that Git stores, and not byte for byte."""


def compare(
    folder: Path, revision: str | None, expected: Expected, incidental: Mapping[Path, bytes]
) -> Comparison:
    """Compare `folder` as it is in `revision`; without one, as in HEAD or else as it is on disk.

    Each `incidental` file may be missing from the expected tree, or be in it with the given bytes.
    """
    git = snapshot.repository_at(folder)
    git = git and git.with_variables(GIT_NO_REPLACE_OBJECTS="1")
    commit = resolve(git, f"{revision or 'HEAD'}^{{commit}}") if git else None
    if revision and not commit:
        raise NotFound(f"There is no commit {revision} here. Fetch it, or run this in the clone.")
    with tempfile.TemporaryDirectory(prefix="relay-verify-") as name:
        store = Store(Path(name))
        committed = _borrow_tree(store, git, commit) if git and commit else None
        options = _options(store, folder, incidental)
        stored = replace(expected, tree=expected.committed_tree or expected.tree)
        if committed and (excused := _excuse(store, committed, stored, options)) is not None:
            return Comparison(True, commit, excused, converted=stored != expected)
        on_disk = _working_tree(store, folder)
        checked_out = _as_on_disk(store, git, commit, on_disk) if git and commit else None
        on_disk = None if revision else on_disk
        for tree, vouched in ((checked_out, commit), (on_disk, None)):
            if tree and (excused := _excuse(store, tree, expected, options)) is not None:
                return Comparison(True, vouched, excused, converted=bool(vouched))
        actual, wanted = (committed, stored) if committed else (on_disk, expected)
        differing, suspects = _differences(store, actual, wanted) if actual else ((), ())
    if not (git and commit):
        return Comparison(False, None, (), differing, suspects)
    elsewhere = _commit_with(git, stored.tree), _folder_with(git, commit, stored.tree)
    return Comparison(False, commit, (), differing, suspects, *elsewhere)


def _borrow_tree(store: Store, git: Git, commit: str) -> str | None:
    """Let `store` read the clone's objects, and return the commit's tree for the current folder."""
    if len(commit) != 40:  # a SHA-256 repository, which matches only by way of its files on disk
        return None
    objects = git.cwd / git.text("rev-parse", "--git-path", "objects")
    (store.path / "objects" / "info").mkdir(exist_ok=True)
    (store.path / "objects" / "info" / "alternates").write_bytes(bytes(objects) + b"\n")
    return resolve(git, f"{commit}:./")


def _working_tree(store: Store, folder: Path) -> str | None:
    """Snapshot the folder as Relay would. None if it is one that Relay would refuse."""
    if Path.home().resolve().is_relative_to(folder):
        return None
    try:
        config = load_config(folder)
    except InvalidInput:  # Relay cannot have run with this file, so it will show as a difference
        config = Config()
    try:
        return snapshot.take(store, snapshot.survey(store, folder, config.share, skip=[]))[0]
    except LimitExceeded:
        return None


def _as_on_disk(store: Store, git: Git, commit: str, on_disk: str | None) -> str | None:
    try:
        return on_disk and versions.as_on_disk(store, git, commit, on_disk)
    except (GitFailed, Refused):  # a filter fails, or a submodule lacks its commit
        return None


def _options(
    store: Store, folder: Path, incidental: Mapping[Path, bytes]
) -> list[tuple[str, Entry, bool]]:
    """Each incidental file's path in the tree, its entry, and whether it really lies there."""
    found = []
    for file, data in incidental.items():
        blob = store.git.text("hash-object", "-w", "--stdin", stdin=data)
        place = file.parent.resolve() / file.name
        inside = place.is_relative_to(folder)
        found.append(
            (str(place.relative_to(folder)) if inside else file.name, Entry(FILE, blob), inside)
        )
    return found


def _excuse(
    store: Store, tree: str, expected: Expected, options: Sequence[tuple[str, Entry, bool]]
) -> tuple[str, ...] | None:
    """Return the incidental files by which `tree` differs; None if it differs in more."""
    if tree == expected.tree:
        return ()
    for edits in itertools.product(*(_edits(store, tree, *option) for option in options)):
        made = [edit for edit in edits if edit]
        with suppress(GitFailed):  # a path that no tree can hold
            if made and changes.applied(store, tree, made) == expected.tree:
                return tuple(printable(edit.path) for edit in made)
    return None


def _edits(
    store: Store, tree: str, path: str, entry: Entry, inside: bool
) -> Iterator[Change | None]:
    yield None
    old = store.entries(tree, "--", path).get(path, NO_ENTRY)
    if old == NO_ENTRY or inside:  # a file from elsewhere never excuses one of the clone's own
        yield from (Change(path, old, new) for new in (entry, NO_ENTRY) if new != old)


def _differences(
    store: Store, tree: str, expected: Expected
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the files that differ, and those of which at least one does, as far as can be told."""
    with suppress(GitFailed):  # the clone lacks the expected tree
        return tuple(printable(c.path) for c in changes.between(store, expected.tree, tree)), ()
    try:
        since = {printable(c.path): c for c in changes.between(store, expected.base_tree, tree)}
        ours = [path for path in expected.changed_files if path in since]
        rebuilt = changes.applied(store, expected.base_tree, [since[path] for path in ours])
    except GitFailed:  # and the tree that the work began from
        return (), ()
    differing = tuple(sorted(since.keys() ^ set(expected.changed_files)))
    if rebuilt == expected.tree or len(ours) < len(expected.changed_files):
        return differing, ()
    return (tuple(sorted((*differing, *ours))), ()) if len(ours) == 1 else (differing, tuple(ours))


def _commit_with(git: Git, tree: str) -> str | None:
    """Return the newest commit on any branch in which the current folder is `tree`."""
    commits = git.text("rev-list", "--all", f"--max-count={SEARCHED_COMMIT_COUNT}").split()
    asked = "".join(f"{commit}:./\n" for commit in commits).encode()
    trees = git.text("cat-file", "--batch-check=%(objectname)", stdin=asked).split("\n")
    return commits[trees.index(tree)] if tree in trees else None


def _folder_with(git: Git, commit: str, tree: str) -> str | None:
    """Return the folder of `commit` that is `tree`, from the top of the repository."""
    if resolve(git, f"{commit}^{{tree}}") == tree:
        return "."
    listed = git.names("ls-tree", "-r", "-d", "-z", "--full-tree", commit)
    entries = (line.partition("\t") for line in listed)
    return next((printable(path) for head, _, path in entries if head.endswith(tree)), None)
