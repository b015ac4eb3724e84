"""Lists the files of a change, with their hunks and both of their versions."""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

from relay.base.errors import Refused
from relay.contracts.scopes import Boundary
from relay.reviews.changed import ChangedFile, Content, Reader, no_file
from relay.workspace import names, ranges, versions
from relay.workspace.branch import resolve
from relay.workspace.changes import NO_ENTRY
from relay.workspace.git import (
    EXECUTABLE,
    FILE,
    LINK,
    SUBMODULE,
    Entry,
    Git,
    Store,
    joined,
    repository,
)
from relay.workspace.git_settings import for_diffs
from relay.workspace.snapshot import repository_at

DIFF_NAME = ".relay-review.diff"
NOTE = "# "
"""Starts a line of Relay's own in the header of a file's diff."""
PLAIN = (
    *("--no-color", "--no-ext-diff", "--no-textconv", "--text", "--find-renames"),
    *("--src-prefix=a/", "--dst-prefix=b/", "--full-index", "--ignore-submodules=untracked"),
)
# Which line Git quotes there depends on diff drivers, which no option turns off.
HUNK_HEADING = re.compile(rb"^(@@ [-+\d, ]+ @@) .*", re.MULTILINE)
FILE_DIFF = re.compile(rb"^(?=diff --git )", re.MULTILINE)
EXCLUDES = [f"--exclude={rule}" for rule in (*names.TOOL_CACHES, ".venv", "node_modules")]


@dataclass(frozen=True)
class Sides:
    """What `git diff` compares in a repository of the user's."""

    old: str
    """A commit, or the empty tree."""
    new: str | None
    """A commit. None stands for the index if `staged`, and else for the working tree."""
    staged: bool
    base: str | None
    """The commit whose relay.toml and attributes count, so that a change cannot set its own."""


def between_trees(store: Store, base: str, tree: str) -> list[ChangedFile]:
    git, diff = for_diffs(store.git), ("diff-tree", "-r", *PLAIN, base, tree)
    return list(_tracked(git, diff, read_moved=True))


def without(changed: Sequence[ChangedFile], exclude: tuple[str, ...]) -> list[ChangedFile]:
    """Of a move with one excluded name, the other half stays: a deletion, or a new file."""
    is_excluded, kept = Boundary(forbidden=exclude).objection, list[ChangedFile]()
    for file in changed:
        if any(map(is_excluded, file.paths)):
            kept += [half for half in file.halves if not is_excluded(half.path)]
        else:
            kept.append(file)
    return kept


def repository_root(folder: Path) -> Path:
    """The top of the folder's repository, or the folder itself."""
    git = repository_at(folder)
    return Path(git.text("rev-parse", "--show-toplevel")) if git else folder


def sides(root: Path, diff: str | None, *, staged: bool) -> Sides:
    """Resolve `--diff`: a range, or a base from which the branch has forked."""
    if (git := repository_at(root)) is None:
        raise Refused(f"{root} is in no Git repository, so there is no diff. Name files instead.")
    if diff is None:
        head = resolve(git, "HEAD")
        return Sides(head or ranges.empty_tree(git), None, staged, head)
    if (found := ranges.parse(git, diff, staged=staged)) is None:
        return Sides(versions.fork_point(git, diff), None, staged, ranges.commit(git, diff))
    return Sides(found.old or ranges.empty_tree(git), found.new, False, found.base)


def in_repository(root: Path, compared: Sides) -> list[ChangedFile]:
    found = repository(root)
    git = for_diffs(found).with_variables(GIT_INDEX_FILE=str(versions.staging_index(found)))
    against = versions.diff_arguments(compared.old, compared.new, staged=compared.staged)
    on_disk = not (compared.staged or compared.new)
    changed = list(_tracked(git, ("diff", *PLAIN, "--relative", *against), on_disk=on_disk))
    changed += _untracked(git) if on_disk else []
    if (top := repository_root(root)) != root:
        elsewhere = {file.path for file in in_repository(top, compared)}
        elsewhere -= {str((root / file.path).relative_to(top)) for file in changed}
        if elsewhere:  # counted and not named, since they may be beyond a server's roots
            changed.append(
                ChangedFile("..", obstacle=f"{len(elsewhere)} more outside the workspace root")
            )
    return changed


def _tracked(
    git: Git, diff: Sequence[str], *, on_disk: bool = False, read_moved: bool = False
) -> Iterator[ChangedFile]:
    """A file that only moves has no content, unless `read_moved`."""
    patch, listed = (*diff, "-p"), list(_listed(git, diff))
    filtered = _filtered(git, [paths[-1] for paths, *_ in listed]) if on_disk else set()

    def changed(paths: Sequence[str], old: Entry, new: Entry) -> ChangedFile:
        if SUBMODULE in (old.mode, new.mode):
            return _submodule(git, patch, paths)
        path, hunks = paths[-1], partial(_hunks, git, patch, paths)
        if new.mode == LINK:  # with its old version, it could be listed as deleted and no more
            return ChangedFile(path, hunks)
        found = ChangedFile(path, hunks, _stored(git, new), _stored(git, old))
        # A sparse checkout lacks files that are not deleted.
        if on_disk and new.mode in (FILE, EXECUTABLE) and os.path.lexists(file := git.cwd / path):
            return replace(found, content=partial(_on_disk, file), is_filtered=path in filtered)
        return found

    for paths, old, new, status in listed:
        found = changed(paths, old, new)
        if status == "R100" and not read_moved:
            found = ChangedFile(found.path, found.hunks, obstacle=found.obstacle)
        if paths[1:]:
            halves = changed(paths[:1], old, NO_ENTRY), changed(paths[1:], NO_ENTRY, new)
            found = replace(found, moved_from=paths[0], halves=halves)
        yield found


def _listed(git: Git, diff: Sequence[str]) -> Iterator[tuple[list[str], Entry, Entry, str]]:
    fields = iter(git.names(*diff, "--raw", "--no-abbrev", "-z", "--"))
    for head in fields:
        old_mode, mode, old_blob, blob, status = head.removeprefix(":").split()
        paths = [next(fields) for _ in range(2 if status.startswith("R") else 1)]
        yield paths, Entry(old_mode, old_blob), Entry(mode, blob), status


def _filtered(git: Git, paths: Sequence[str]) -> set[str]:
    """Those that Git rewrites on their way from the disk, as LFS does."""
    fields = git.names("check-attr", "-z", "--stdin", "filter", "ident", stdin=joined(paths))
    values = zip(fields[::3], fields[2::3], strict=True)
    return {path for path, value in values if value not in ("unspecified", "unset")}


def _submodule(git: Git, diff: Sequence[str], paths: Sequence[str]) -> ChangedFile:
    """A submodule's change is that of its commit. Edits that are in no commit cannot be shown."""
    hunks = b""
    for path in paths:  # no pathspec tells a submodule from a folder that takes its place
        sections = FILE_DIFF.split(git.run(*diff, "--", f":(literal){path}"))[1:]
        headers = [section.partition(b"\n")[0] for section in sections]
        hunks += b"".join(sections[: headers.count(headers[0])]) if sections else b""
    if hunks.endswith(b"-dirty\n"):
        return ChangedFile(paths[-1], obstacle="is a submodule with uncommitted edits")
    return ChangedFile(paths[-1], lambda: hunks)


def _untracked(git: Git) -> Iterator[ChangedFile]:
    latest = lru_cache(maxsize=1)(_on_disk)  # so that a file's hunks and its content agree
    for path in git.names("ls-files", "-z", "--others", "--exclude-standard", *EXCLUDES):
        if path.endswith("/"):
            yield ChangedFile(path.rstrip("/"), obstacle="is a repository of its own")
        else:
            content = partial(latest, git.cwd / path)
            yield ChangedFile(path, partial(_as_new, git.cwd, path, content), content)


def _hunks(git: Git, diff: Sequence[str], paths: Sequence[str]) -> bytes:
    """Return the diff of exactly these paths. By default Git adds a same-named folder's files."""
    if len(paths) > 1 and os.path.commonpath(paths) in paths:
        return b"".join(_hunks(git, diff, [path]) for path in paths)
    exact = [spec for path in paths for spec in (f":(literal){path}", f":(literal,exclude){path}/")]
    git = git.with_options("index.sparse=false")  # or no path outside the checkout matches
    return HUNK_HEADING.sub(rb"\1", git.run(*diff, "--", *exact))


def _as_new(root: Path, path: str, content: Reader) -> bytes:
    """Format an untracked file or link as a diff. `git diff --no-index` would follow a link."""
    data = found.data if (found := content()) else b""
    if (root / path).is_symlink():
        data = os.fsencode(os.readlink(root / path))
    lines = data.removesuffix(b"\n").split(b"\n") if data else []
    name = f"b/{path}" if path.isprintable() else json.dumps(f"b/{path}", ensure_ascii=False)
    head = f"diff --git /dev/null {name}\n--- /dev/null\n+++ {name}\n@@ -0,0 +1,{len(lines)} @@\n"
    return os.fsencode(head) + b"".join(b"+%b\n" % line for line in lines)


def _stored(git: Git, entry: Entry) -> Reader:
    if entry.mode not in (FILE, EXECUTABLE):
        return no_file

    def read() -> Content:
        with tempfile.TemporaryFile() as blob:  # it may be too large for memory
            git.run("cat-file", "blob", entry.blob, stdout=blob)
            blob.seek(0)
            return Content.read(blob)

    return read


def _on_disk(file: Path) -> Content | None:
    if os.path.realpath(file) != str(file) or not file.is_file():
        return None
    with file.open("rb") as opened:
        return Content.read(opened)
