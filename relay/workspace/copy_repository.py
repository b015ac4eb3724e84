"""Gives a copy its repositories, with the tree committed or left as uncommitted work."""

import hashlib
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from relay.base.cache import SizedCache
from relay.base.files import remove
from relay.workspace import git_folder, ignore_rules, index_file
from relay.workspace.git import (
    MANY_FILES,
    SUBMODULE,
    Entry,
    Git,
    GitFailed,
    Store,
    folders_of,
    joined,
)
from relay.workspace.layouts import Manifest
from relay.workspace.linked_blobs import LinkedBlobs
from relay.workspace.repositories import Repository, Status
from relay.workspace.stamps import Stamp
from relay.workspace.working_tree import blocker, is_folder

BASE = "refs/relay/base"
NO_DATE = "946684800"
OPTIONS = (
    *("core.fsync=none", "core.checkStat=default", "core.safecrlf=false"),
    *("core.protectNTFS=false", "core.looseCompression=1", "protocol.allow=never"),
)
# The files that Git stores as they are, at least if its index has them so already.
UNCONVERTED = tuple(
    f":(attr:{text} !ident !working-tree-encoding)"
    for text in ("!text !crlf !eol", "-text", "text=auto")
)
_COMMITS = SizedCache[list[str]](256, lambda _: 1)


@dataclass(frozen=True)
class View:
    """What the repositories of a copy are to show."""

    manifest: Manifest
    base: str
    tree: str
    committed: bool
    """Whether HEAD has `tree`, as for a check. Otherwise HEAD is the user's."""
    with_history: bool
    """Otherwise `base` is the first commit."""
    own_rules: Sequence[str]
    written: Mapping[str, Stamp]
    """The files of `tree` that were written or given a time just now."""


@dataclass(frozen=True)
class Commits:
    """Where one repository stands, for the gitlink in the one above."""

    base: str
    head: str | None


def remove_all(top: Path, prefix: str, manifest: Manifest) -> None:
    nested = (f"{prefix}{each.folder}.git" for each in manifest.repositories if each.folder)
    for name in (".git", *nested):
        if not blocker(top, name):
            remove(top / name)


def create_all(
    store: Store, top: Path, prefix: str, indexes: Path, view: View, blobs: LinkedBlobs
) -> list[Path]:
    """Return each `.git` that was made. Nothing may be left of an earlier one."""
    if not (repositories := view.manifest.repositories):
        return []
    assert view.manifest.snapshot
    if view.with_history:
        to_base = store.differing(view.manifest.snapshot, view.base)
    else:
        to_base = list(store.listing(view.base))
    to_tree, folders = store.differing(view.base, view.tree), [each.folder for each in repositories]
    made = dict[str, Commits]()
    for repository in sorted(repositories, key=lambda each: each.folder, reverse=True):
        folder = repository.folder
        place = top / prefix / folder if folder else top
        if folder and (blocker(top, prefix + folder) or not is_folder(place)):
            continue
        above = {f: ignore_rules.owner(set(folders) - {f}, f) for f in made}
        nested = {f[:-1]: commits for f, commits in made.items() if above[f] == folder}
        own = [
            [p for p in ps if ignore_rules.owner(folders, p) == folder] for ps in (to_base, to_tree)
        ]
        builder = _Builder(store, place, indexes, repository, view, nested)
        made[folder] = builder.build(blobs, *own)
    return [(top / prefix / folder if folder else top) / ".git" for folder in made]


@dataclass(frozen=True)
class _Builder:
    store: Store
    top: Path
    indexes: Path
    original: Repository
    view: View
    nested: dict[str, Commits]

    @cached_property
    def repository(self) -> Repository:
        if self.view.with_history:
            return self.original
        return replace(self.original, status=Status(), history=None)

    @cached_property
    def absent(self) -> set[str]:
        return set(map(self.repository.inner, self.repository.status.absent))

    @cached_property
    def index(self) -> Path:
        """Relay's own, which remembers the unchanged files. The copy gets a duplicate."""
        each = self.repository
        form = [each.prefix, each.object_format, each.settings, each.attributes, each.status.absent]
        place, key = (
            hashlib.sha256(ascii(x).encode()).hexdigest()[:16] for x in (each.folder, form)
        )
        self.indexes.mkdir(exist_ok=True)
        for other in self.indexes.glob(f"{place}-*"):
            if other.name != f"{place}-{key}":
                other.unlink()
        return self.indexes / f"{place}-{key}"

    @cached_property
    def git(self) -> Git:
        folder = self.top / ".git"
        git = self.store.at(self.top, self.index).with_variables(GIT_DIR=str(folder))
        return git.with_options(*OPTIONS, f"core.attributesFile={folder}/info/personal-attributes")

    def build(self, blobs: LinkedBlobs, to_base: list[str], to_tree: list[str]) -> Commits:
        repository, view = self.repository, self.view
        git_folder.write(self.top / ".git", repository, self._excludes(), blobs)
        head = repository.history.head if repository.history else None
        self._read(head)
        links = {path: commits.base for path, commits in self.nested.items()}
        changed = {*repository.status.uncommitted, *to_base}
        base = self._commit(head, view.base, changed, links, "The snapshot")
        links = {path: commits.head for path, commits in self.nested.items() if commits.head}
        if view.committed:
            head = self._commit(base, view.tree, to_tree, links, "The change under test")
        elif not view.with_history:
            head = base
        else:
            if base != head:
                self._read(head)
            staged = set(repository.status.staged)
            links = {path: commit for path, commit in links.items() if path in staged}
            self._stage(view.base, staged - self.nested.keys(), links)
        self._set_refs(head, base)
        self._spare_reading()
        self.git.run("update-index", "-q", "--ignore-submodules", "--refresh", allow=(0, 1))
        shutil.copy2(self.index, self.top / ".git" / "index")
        return Commits(base, head)

    def _spare_reading(self) -> None:
        """Git would read each file that was just written, to see that it matches the index."""
        repository, written = self.repository, self.view.written
        if len(written) < MANY_FILES or repository.object_format != "sha1":
            return
        listing, plain = (
            self.store.listing(self.view.tree),
            self.git.names("ls-files", "-z", *UNCONVERTED),
        )
        paths = {
            name: repository.folder + name.removeprefix(repository.prefix)
            for name in plain
            if name.startswith(repository.prefix)
        }
        known = {name: (listing[p], written[p]) for name, p in paths.items() if p in written}
        index_file.mark_unchanged(self.index, self.top, known)

    def _excludes(self) -> list[str]:
        folder, prefix = self.repository.folder, self.repository.prefix
        own = [
            rule.replace(folder, "/", 1) if folder and rule.startswith(folder) else rule
            for rule in self.view.own_rules
        ]
        return [*self.view.manifest.rules[folder].patterns, *ignore_rules.below(prefix, own)]

    def _read(self, commit: str | None) -> None:
        """Put a commit in the index, and mark what the copy lacks as a sparse checkout does."""
        self.git.run("read-tree", *(("--reset", "-i", commit) if commit else ("--empty",)))
        if commit and (self.absent or self.repository.prefix):
            lacking = joined(filter(self._is_left_out, self.git.names("ls-files", "-z")))
            self.git.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=lacking)

    def _is_left_out(self, path: str) -> bool:
        """Whether a path of the repository is outside the workspace or its sparse checkout."""
        if not path.startswith(self.repository.prefix):
            return True
        return bool(self.absent) and not self.absent.isdisjoint({path, *folders_of([path])})

    def _commit(
        self,
        parent: str | None,
        tree: str,
        paths: Collection[str],
        links: dict[str, str],
        message: str,
    ) -> str:
        """Commit the `paths` of `tree`, if they change anything, with a hash that is repeatable."""
        if parent and not (paths or links):
            return parent
        self._stage(tree, paths, links)
        made, date = self.git.text("write-tree", "--missing-ok"), NO_DATE
        if parent:
            before, date = self._tree_and_date(parent)
            if made == before:
                return parent
        parents = ("-p", parent) if parent else ()
        commit = self._at(date).text("commit-tree", *parents, "-m", message, made)
        _COMMITS.get(commit, lambda: [made, date])
        return commit

    def _tree_and_date(self, commit: str) -> list[str]:
        asked = ("log", "-1", "--format=%T %ct", commit, "--")
        return _COMMITS.get(commit, lambda: self.git.text(*asked).split())

    def _at(self, seconds: str) -> Git:
        date = f"@{seconds} +0000"
        return self.git.with_variables(GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)

    def _stage(self, tree: str, paths: Collection[str], links: dict[str, str]) -> None:
        """Put `paths` in the index as `tree` has them, converted as `git add` would."""
        inner = self.repository.inner
        unopened = tuple(f"{p}/" for p in self.repository.status.submodules if p not in paths)
        paths = sorted(path for path in paths if not path.startswith(unopened))
        listing = self.store.listing(tree) if paths else {}
        entries = {path: Entry.parse(listing[path]) for path in paths if path in listing}
        # Git does not update an entry that is marked as left out, so that is added anew.
        if gone := joined(
            inner(p) for p in paths if p not in entries or self._is_left_out(inner(p))
        ):
            self.git.run("update-index", "--force-remove", "-z", "--stdin", stdin=gone)
        links = {p: entry.blob for p, entry in entries.items() if entry.mode == SUBMODULE} | links
        if files := {inner(path): entry for path, entry in entries.items() if path not in links}:
            with self.store.scratch() as source:
                listed = joined(f"{e.mode} {e.blob}\t{path}" for path, e in files.items())
                source.run("update-index", "-z", "--index-info", stdin=listed)
                source.run("checkout-index", "--all")
                git = replace(self.git, cwd=source.cwd)
                _add(git.with_variables(GIT_WORK_TREE=str(source.cwd)), list(files))
        if listed := joined(f"{SUBMODULE} {commit}\t{inner(p)}" for p, commit in links.items()):
            self.git.run("update-index", "--replace", "-z", "--index-info", stdin=listed)

    def _set_refs(self, head: str | None, base: str) -> None:
        git_folder.set_refs(self.top / ".git", self.repository, head, {BASE: base})
        history = self.original.history
        if not self.view.with_history and history and history.nearest_tag:
            # So that `git describe` answers, and a build that reads its version there still works.
            name = history.nearest_tag.removeprefix("refs/tags/")
            self._at(NO_DATE).run("tag", "-m", name, "--", name, base)


def _add(git: Git, paths: list[str]) -> None:
    """Add all but the files that Git refuses, as they lack their `working-tree-encoding`."""
    try:
        git.run("update-index", "--add", "--replace", "-z", "--stdin", stdin=joined(paths))
    except GitFailed as error:
        if "encod" not in str(error):
            raise
        if half := len(paths) // 2:
            _add(git, paths[:half])
            _add(git, paths[half:])
