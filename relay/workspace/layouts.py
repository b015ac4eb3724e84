"""Stores what a copy needs besides a snapshot's files: Git, ignore rules, times and empty folders.

All of it is one more tree, so it travels and is pruned like a snapshot.
"""

import json
import os
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from relay.contracts.spec import Layout
from relay.workspace import empty_folders, history, history_packs, ignore_rules, repositories, times
from relay.workspace.git import FILE, MANY_FILES, Git, Store, joined, record
from relay.workspace.history_packs import History
from relay.workspace.ignore_rules import Rules
from relay.workspace.repositories import Repository
from relay.workspace.snapshot import Survey, remember, state_folder, take
from relay.workspace.times import Times
from relay.workspace.working_tree import entry_of

MANIFEST = "manifest.json"
UNBORN = "unborn"


@dataclass(frozen=True)
class Manifest:
    snapshot: str | None = None
    repositories: list[Repository] = field(default_factory=list)
    rules: dict[str, Rules] = field(default_factory=lambda: {"": Rules()})
    """By the folder of each repository."""
    empty_folders: list[str] = field(default_factory=list)
    times: list[str] = field(default_factory=list)
    """The blobs that hold them."""
    times_digest: str = ""

    def history_of(self, folder: str) -> History | None:
        return next((each.history for each in self.repositories if each.folder == folder), None)


def read(store: Store, tree: str | None) -> Manifest:
    if tree is None:
        return Manifest()
    document = json.loads(store.ask("cat-file", "blob", f"{tree}:{MANIFEST}"))
    return Manifest(
        snapshot=document["snapshot"],
        repositories=[Repository.parse(each) for each in document["repositories"]],
        rules={folder: Rules(**rules) for folder, rules in document["rules"].items()},
        empty_folders=document["empty_folders"],
        times=document["times"],
        times_digest=document.get("times_digest", ""),
    )


def with_snapshot(store: Store, found: Survey, depth: int) -> tuple[Layout, str | None]:
    """Take a snapshot, and describe its working tree. Also returns the previous snapshot."""
    series = _Series(store, state_folder(store, found.root) / "folder-layout")
    with ThreadPoolExecutor(1) as pool:
        if depth and len(found.files) >= MANY_FILES and not series.earlier_tree:
            pool.submit(series.pack_ahead, found.repositories.get(""), depth)
        snapshot, previous = take(store, found)
    return _of_folder(series, found, snapshot, depth), previous


def _of_folder(series: "_Series", found: Survey, snapshot: str, depth: int) -> Layout:
    store = series.store
    described = {f: repositories.describe(git, f) for f, git in found.repositories.items()}
    gits = {folder: git.as_stored() for folder, git in found.repositories.items()}
    # Below a `.git` that is no repository, Git finds the one above.
    described = {folder: each for folder, each in described.items() if not (folder and each.prefix)}
    files, kept = cache(lambda: _by_repository(store.listing(snapshot), described)), []
    for folder, repository in described.items():
        git, head = gits[folder], history.commit_of(gits[folder], "HEAD")
        if not head or snapshot != git.text(
            "rev-parse", "-q", "--verify", f"{head}:./", allow=(0, 1)
        ):
            status = repositories.status_of_folder(git, repository, head, files()[folder])
            described[folder] = repository = replace(repository, status=status)
        if depth and not _holds_home(git):
            kept.append(series.with_history(git, repository, head, depth))
    empty, ignored = empty_folders.find(store, found)
    rules = _rules(found, described, [*empty, *ignored])
    return series.add(Manifest(snapshot, kept, rules, empty), found.times)


def of_commit(store: Store, git: Git, root: Path, commit: str, tree: str, depth: int) -> Layout:
    """Describe `tree`, the files of `commit`, as in a clone that pulls each new commit."""
    series = _Series(store, state_folder(store, root) / "commit-layout")
    git, files = git.as_stored(), store.listing(tree)
    status = repositories.status_of_commit(store, git, commit, files)
    repository = replace(repositories.describe(git, ""), status=status)
    if history.commit_of(git, "HEAD") != commit:
        repository = replace(repository, branch=None)
    kept = [series.with_history(git, repository, commit, depth)] if depth else []
    stamps, earlier = dict.fromkeys(files, time.time_ns()), series.earlier
    if earlier.snapshot and store.has(earlier.snapshot):
        unchanged = files.keys() - store.differing(earlier.snapshot, tree)
        stamps |= {p: t for p, t in Times(store, earlier.times).all().items() if p in unchanged}
    is_mirror = git.text("rev-parse", "--is-bare-repository") == "true"
    rules = Rules() if is_mirror else _rules_of(git, repository)
    return series.add(Manifest(tree, kept, {"": rules}), stamps)


@dataclass
class _Series:
    """The layouts of one workspace. Each takes over what it can from the one before."""

    store: Store
    last: Path
    """The file that names the newest."""
    ahead: History | None = None

    @cached_property
    def earlier_tree(self) -> str | None:
        tree = self.last.read_text() if self.last.exists() else None
        return tree if tree and self.store.has(tree) else None

    @cached_property
    def earlier(self) -> Manifest:
        return read(self.store, self.earlier_tree)

    def pack_ahead(self, git: Git | None, depth: int) -> None:
        """Pack the first history as for a whole checkout. `with_history` mends a wrong guess."""
        if git and not _holds_home(git) and (head := history.commit_of(git.as_stored(), "HEAD")):
            self.ahead = history_packs.pack(self.store, git.as_stored(), head, depth, [], None)

    def with_history(
        self, git: Git, repository: Repository, head: str | None, depth: int
    ) -> Repository:
        if head is None:
            return repository
        folder, absent = repository.folder, repository.status.absent
        before = self.earlier.history_of(folder) or (None if folder else self.ahead)
        packed = history_packs.pack(self.store, git, head, depth, absent, before)
        return replace(repository, history=packed)

    def add(self, manifest: Manifest, stamps: Mapping[str, int]) -> Layout:
        manifest = replace(manifest, times_digest=times.digest(stamps))
        is_same = replace(manifest, times=self.earlier.times) == self.earlier
        tree = (is_same and self.earlier_tree) or self._write(manifest, times.encode(stamps))
        assert manifest.snapshot
        self.store.mark_whole(manifest.snapshot)
        remember(self.last, tree)
        layout = Layout(tree=tree, snapshot=manifest.snapshot)
        if own := next((each for each in manifest.repositories if not each.folder), None):
            return layout.but(prefix=own.prefix, history=own.history.key if own.history else UNBORN)
        return layout

    def _write(self, manifest: Manifest, parts: list[bytes]) -> str:
        manifest = replace(manifest, times=[entry_of(FILE, part).blob for part in parts])
        written = {f"times-{number}": part for number, part in enumerate(parts)}
        written[MANIFEST] = json.dumps(asdict(manifest)).encode()
        blobs = (b for each in manifest.repositories if each.history for b in each.history.blobs)
        with self.store.scratch() as git:
            for name, data in written.items():
                (git.cwd / name).write_bytes(data)
            if held := joined(f"{FILE} {blob}\thistory/{blob}" for blob in blobs):
                git.run("update-index", "-z", "--index-info", stdin=held)
            self.store.mark_whole(tree := record(git, list(written), ()))
        return tree


def _by_repository(files: dict[str, str], folders: Collection[str]) -> Mapping[str, dict[str, str]]:
    if list(folders) == [""]:
        return {"": files}
    found = defaultdict[str, dict[str, str]](dict)
    for path, entry in files.items():
        found[ignore_rules.owner(folders, path)][path] = entry
    return found


def _holds_home(git: Git) -> bool:
    """A repository of dotfiles, whose history is not the project's to show."""
    top = Path(os.path.normpath(git.cwd / ("../" * git.place.prefix.count("/"))))
    return Path.home().resolve().is_relative_to(top)


def _rules(
    found: Survey, described: Mapping[str, Repository], other_folders: list[str]
) -> dict[str, Rules]:
    rules = {"": Rules()} | {f: _rules_of(found.repositories[f], r) for f, r in described.items()}
    for folder in sorted(found.folders.union(other_folders)):
        path = os.path.join(folder, ignore_rules.FILE_NAME)
        if path not in found.times and os.path.lexists(f"{found.root}/{path}"):  # ignored itself
            top = ignore_rules.owner(rules, path)
            inside = path.removeprefix(top).removesuffix(ignore_rules.FILE_NAME)
            rules[top].patterns.extend(
                ignore_rules.of_folders(found.root / top, [inside], rules[top].prefix)
            )
    return rules


def _rules_of(git: Git, repository: Repository) -> Rules:
    return Rules(
        prefix=repository.prefix,
        patterns=ignore_rules.outside_workspace(git, repository.prefix),
        ignore_case=repository.settings.get("core.ignorecase") in ("true", "yes", "on", "1"),
        tracked=repository.status.deleted,
    )
