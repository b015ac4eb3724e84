"""Lists the files of a change, with their hunks and both of their versions."""

import io
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from relay.base.errors import Refused
from relay.reviews.changed import ChangedFile, Content, Reader, no_file
from relay.workspace import changes, names, ranges, versions
from relay.workspace.branch import resolve
from relay.workspace.git import EXECUTABLE, FILE, SUBMODULE, Entry, Git, Store, repository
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


def between_trees(store: Store, base: str, tree: str) -> Iterator[ChangedFile]:
    git, found = for_diffs(store.git), changes.between(store, base, tree)
    sources = {change.moved_from for change in found}
    diff = ("diff-tree", "-p", *PLAIN, base, tree)
    for change in (change for change in found if change.path not in sources):
        paths = [path for path in (change.moved_from, change.path) if path]
        if SUBMODULE in (change.old.mode, change.new.mode):
            yield _submodule(git, diff, paths)
        else:
            content, before = _stored(git, change.new), _stored(git, change.old)
            hunks = partial(_hunks, git, diff, paths)
            yield ChangedFile(change.path, hunks, content, before, change.moved_from)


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
    changed = list(_tracked(git, against, on_disk=on_disk))
    changed += _untracked(git) if on_disk else []
    if (top := repository_root(root)) != root:
        elsewhere = {file.path for file in in_repository(top, compared)}
        elsewhere -= {str((root / file.path).relative_to(top)) for file in changed}
        if elsewhere:  # counted and not named, since they may be beyond a server's roots
            changed.append(
                ChangedFile("..", obstacle=f"{len(elsewhere)} more outside the workspace root")
            )
    return changed


def _tracked(git: Git, against: Sequence[str], *, on_disk: bool) -> Iterator[ChangedFile]:
    diff = ("diff", *PLAIN, "--relative", *against)
    fields = iter(git.names(*diff, "--raw", "--no-abbrev", "-z", "--"))
    for head in fields:
        old_mode, mode, old_blob, blob, status = head.removeprefix(":").split()
        paths = [next(fields) for _ in range(2 if status.startswith("R") else 1)]
        path, hunks = paths[-1], partial(_hunks, git, diff, paths)
        if SUBMODULE in (old_mode, mode):
            yield _submodule(git, diff, paths)
        elif status == "R100":
            yield ChangedFile(path, hunks, moved_from=paths[0])
        else:
            content = _stored(git, Entry(mode, blob))
            if on_disk and mode in (FILE, EXECUTABLE):
                content = partial(_on_disk, git.cwd / path)
            before = _stored(git, Entry(old_mode, old_blob))
            yield ChangedFile(path, hunks, content, before, paths[0] if paths[1:] else None)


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
    return lambda: Content.read(io.BytesIO(git.run("cat-file", "blob", entry.blob)))


def _on_disk(file: Path) -> Content | None:
    if os.path.realpath(file) != str(file) or not file.is_file():
        return None
    with file.open("rb") as opened:
        return Content.read(opened)
