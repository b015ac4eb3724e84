"""Stores what a copy needs besides a snapshot's files: Git, ignore rules, times and empty folders.

All of it is one more tree, so it travels and is pruned like a snapshot.
"""

import json
import os
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from relay.contracts.spec import Layout
from relay.workspace import empty_folders, history, history_packs, ignore_rules, repositories, times
from relay.workspace.git import FILE, Entry, Git, Store, folders_of, joined, record
from relay.workspace.history_packs import History
from relay.workspace.ignore_rules import Rules
from relay.workspace.repositories import Repository
from relay.workspace.snapshot import Survey, remember, state_folder
from relay.workspace.times import Times
from relay.workspace.working_tree import entry_of

MANIFEST = "manifest.json"
# Replacements are refs of the user's, and a partial clone must not reach for its remote.
AS_STORED = {"GIT_NO_REPLACE_OBJECTS": "1", "GIT_NO_LAZY_FETCH": "1"}


@dataclass(frozen=True)
class Manifest:
    snapshot: str | None = None
    repositories: list[Repository] = field(default_factory=list)
    rules: dict[str, Rules] = field(default_factory=lambda: {"": Rules()})
    """By the folder of each repository."""
    empty_folders: list[str] = field(default_factory=list)
    times: list[str] = field(default_factory=list)

    def history_of(self, folder: str) -> History | None:
        return next((each.history for each in self.repositories if each.folder == folder), None)


def read(store: Store, tree: str | None) -> Manifest:
    if tree is None:
        return Manifest()
    document = json.loads(store.read(f"{tree}:{MANIFEST}"))
    return Manifest(
        snapshot=document["snapshot"],
        repositories=[Repository.parse(each) for each in document["repositories"]],
        rules={folder: Rules(**rules) for folder, rules in document["rules"].items()},
        empty_folders=document["empty_folders"],
        times=document["times"],
    )


def of_folder(store: Store, found: Survey, snapshot: str, depth: int) -> Layout:
    """Describe the working tree from which `snapshot` was just taken."""
    last = state_folder(store, found.root) / "folder-layout"
    earlier, (empty, ignored) = _earlier(store, last), empty_folders.find(store, found)
    gits = {folder: git.with_variables(**AS_STORED) for folder, git in found.repositories.items()}
    described = {folder: repositories.describe(git, folder) for folder, git in gits.items()}
    # Below a `.git` that is no repository, Git finds the one above.
    described = {folder: each for folder, each in described.items() if not (folder and each.prefix)}
    kept, files = [], dict[str, Entry]()
    for folder, repository in described.items():
        git, head = gits[folder], history.commit_of(gits[folder], "HEAD")
        committed = head and git.text("rev-parse", "-q", "--verify", f"{head}:./", allow=(0, 1))
        if committed != snapshot:
            files = files or store.entries(snapshot)
            own = _files_of(folder, described, files)
            repository = replace(
                repository, status=repositories.status_of_folder(git, repository, head, own)
            )
        described[folder] = repository
        if depth and not _holds_home(git, repository):
            kept.append(_with_history(store, git, repository, head, depth, earlier))
    manifest = Manifest(snapshot, kept, _rules(found, described, [*empty, *ignored]), empty)
    return _stored(store, manifest, found.times, last)


def of_commit(store: Store, git: Git, root: Path, commit: str, tree: str, depth: int) -> Layout:
    """Describe `tree`, the files of `commit`, as in a clone that pulls each new commit."""
    last, git = state_folder(store, root) / "commit-layout", git.with_variables(**AS_STORED)
    earlier, repository = _earlier(store, last), repositories.describe(git, "")
    files, now = store.entries(tree), time.time_ns()
    status = repositories.status_of_commit(store, git, commit, files)
    is_checked_out = history.commit_of(git, "HEAD") == commit
    repository = replace(
        repository, status=status, branch=repository.branch if is_checked_out else None
    )
    kept = [_with_history(store, git, repository, commit, depth, earlier)] if depth else []
    stamps = dict.fromkeys(files, now)
    if earlier.snapshot and store.has(earlier.snapshot):
        unchanged = files.keys() - store.differing(earlier.snapshot, tree)
        stamps |= {p: t for p, t in Times(store, earlier.times).all().items() if p in unchanged}
    is_mirror = git.text("rev-parse", "--is-bare-repository") == "true"
    rules = Rules() if is_mirror else _rules_of(git, repository)
    return _stored(store, Manifest(tree, kept, {"": rules}), stamps, last)


def _files_of(
    folder: str, folders: Mapping[str, object], files: dict[str, Entry]
) -> dict[str, Entry]:
    if list(folders) == [""]:
        return files
    return {p: entry for p, entry in files.items() if ignore_rules.owner(folders, p) == folder}


def _holds_home(git: Git, repository: Repository) -> bool:
    """A repository of dotfiles, whose history is not the project's to show."""
    top = Path(os.path.normpath(git.cwd / ("../" * repository.prefix.count("/"))))
    return Path.home().resolve().is_relative_to(top)


def _with_history(
    store: Store, git: Git, repository: Repository, head: str | None, depth: int, earlier: Manifest
) -> Repository:
    if head is None:
        return repository
    before, absent = earlier.history_of(repository.folder), repository.status.absent
    return replace(repository, history=history_packs.pack(store, git, head, depth, absent, before))


def _rules(
    found: Survey, described: Mapping[str, Repository], other_folders: list[str]
) -> dict[str, Rules]:
    rules = {"": Rules()} | {f: _rules_of(found.repositories[f], r) for f, r in described.items()}
    for folder in sorted(folders_of(found.files).union(other_folders)):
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


def _earlier(store: Store, last: Path) -> Manifest:
    tree = last.read_text() if last.exists() else None
    return read(store, tree if tree and store.has(tree) else None)


def _stored(store: Store, manifest: Manifest, stamps: Mapping[str, int], last: Path) -> Layout:
    snapshot = manifest.snapshot
    assert snapshot
    histories = [each.history for each in manifest.repositories if each.history]
    parts = times.encode(stamps)
    manifest = replace(manifest, times=[entry_of(FILE, part).blob for part in parts])
    written = {f"times-{number}": part for number, part in enumerate(parts)}
    written[MANIFEST] = json.dumps(asdict(manifest)).encode()
    with store.scratch() as git:
        for name, data in written.items():
            (git.cwd / name).write_bytes(data)
        held = joined(f"{FILE} {blob}\thistory/{blob}" for each in histories for blob in each.blobs)
        git.run("update-index", "-z", "--index-info", stdin=held)
        tree = record(git, list(written), ())
    store.mark_whole(tree)
    store.mark_whole(snapshot)
    remember(last, tree)
    own = next((each for each in manifest.repositories if not each.folder), None)
    return Layout(
        tree=tree,
        snapshot=snapshot,
        prefix=own.prefix if own else "",
        history=(own.history.key if own.history else "unborn") if own else None,
    )
