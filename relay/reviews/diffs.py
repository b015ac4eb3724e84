"""A change as attachments: one diff, the changed files for context, and a list of omissions."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from relay import limits
from relay.errors import Refused
from relay.files import printable
from relay.providers.base import Attachment
from relay.reviews.attachments import Bundle, Guards, sensitivity, unreadability
from relay.workspace import changes, names
from relay.workspace.git import EXECUTABLE, FILE, Git, GitFailed, Store
from relay.workspace.snapshot import repository_at

DIFF_NAME = ".relay-review.diff"
PLAIN = (
    *("--no-color", "--no-ext-diff", "--no-textconv", "--no-renames", "--text"),
    *("--src-prefix=a/", "--dst-prefix=b/"),
)
UNQUOTED = ("-c", "core.quotePath=false", "--literal-pathspecs")


@dataclass(frozen=True)
class Changed:
    """Read only if there is room for it. `content` gives None where no regular file is left."""

    path: str
    hunks: Callable[[], bytes]
    content: Callable[[], bytes | None]


def bundle(changed: Iterable[Changed], guards: Guards, earlier: Bundle) -> Bundle:
    """Add a change to the files that were named one by one."""
    named = {attachment.name for attachment in earlier.attachments}
    room = limits.ATTACHMENTS - limits.DIFF - sum(len(a.data) for a in earlier.attachments)
    diff, context, omissions = b"", list[Attachment](), list[str]()
    for number, file in enumerate(changed):
        if number >= limits.DIFF_FILE_COUNT:
            omissions.append(f"{printable(file.path)} (past {limits.DIFF_FILE_COUNT} files)")
            continue
        hunks, content = file.hunks(), file.content()
        if problem := _obstacle(
            file.path, hunks, content or b"", guards, limits.DIFF - len(diff), room
        ):
            omissions.append(f"{printable(file.path)} ({problem})")
            continue
        diff += hunks
        if content is not None and file.path not in named:
            context.append(Attachment(file.path, content, essential=False))
            room -= len(content)
    attachments = (*earlier.attachments, Attachment(DIFF_NAME, diff), *context)
    return Bundle(guards.root, attachments, tuple(omissions))


def between_trees(store: Store, base: str, tree: str) -> Iterator[Changed]:
    git = _unquoted(store.git)
    for change in changes.between(store, base, tree):
        is_file = change.new.mode in (FILE, EXECUTABLE)
        yield Changed(
            change.path,
            partial(git.run, "diff-tree", "-p", *PLAIN, base, tree, "--", change.path),
            partial(store.read, change.new.blob) if is_file else lambda: None,
        )


def in_repository(root: Path, base: str | None, *, staged: bool) -> list[Changed]:
    """The index against HEAD, or the working tree; with `base`, since the branch left that."""
    if (found := repository_at(root)) is None:
        raise Refused(f"{root} is in no Git repository, so there is no diff. Name files instead.")
    git = _unquoted(found)
    against = [*(["--cached"] if staged else []), *([_fork_point(git, base)] if base else [])]
    diff = ("diff", *PLAIN, "--relative", *against)
    changed = [
        Changed(
            path,
            partial(git.run, *diff, "--", path),
            partial(_in_index, git, path) if staged else partial(_on_disk, root / path),
        )
        for path in dict.fromkeys(git.names(*diff, "--name-only", "-z"))
    ]
    litter = [f"--exclude={rule}" for rule in (*names.LITTER, ".venv", "node_modules")]
    for path in (
        [] if staged else git.names("ls-files", "-z", "--others", "--exclude-standard", *litter)
    ):
        if not path.endswith("/") and not names.is_credential(path):
            changed.append(
                Changed(path, partial(_as_new, git, path), partial(_on_disk, root / path))
            )
    if not changed:
        raise Refused("Nothing is staged." if staged else f"Nothing has changed since {base}.")
    return changed


def _obstacle(
    path: str, hunks: bytes, content: bytes, guards: Guards, diff_room: int, room: int
) -> str | None:
    if not guards.allow_sensitive and (
        reason := sensitivity(guards.root / path, path, hunks + content)
    ):
        return reason
    if len(content) > room:
        return f"is past {limits.spell(limits.ATTACHMENTS)} of files"
    if problem := unreadability(path, hunks + content):
        return problem
    if path == DIFF_NAME:
        return "has the name of Relay's own diff"
    return f"is past {limits.spell(limits.DIFF)} of diff" if len(hunks) > diff_room else None


def _fork_point(git: Git, base: str) -> str:
    try:
        commit = git.text("rev-parse", "--verify", "--end-of-options", f"{base}^{{commit}}")
        return git.text("merge-base", commit, "HEAD")
    except GitFailed:
        raise Refused(
            f"{base!r} is no commit that shares history with HEAD. Name one, such as main; "
            "a shallow clone may need `git fetch --unshallow`."
        ) from None


def _unquoted(git: Git) -> Git:
    return Git(git.cwd, git.variables, (*git.options, *UNQUOTED))


def _as_new(git: Git, path: str) -> bytes:
    if (git.cwd / path).lstat().st_size > limits.ATTACHMENTS:
        return b""  # it will be left out, so do not have Git read it
    return git.run("diff", "--no-index", *PLAIN, "--", os.devnull, f"./{path}", allow=(0, 1))


def _on_disk(file: Path) -> bytes | None:
    if os.path.realpath(file) != str(file) or not file.is_file():
        return None
    with file.open("rb") as opened:
        return opened.read(limits.ATTACHMENTS + 1)


def _in_index(git: Git, path: str) -> bytes | None:
    entry = git.text("ls-files", "--stage", "-z", "--", path).split()
    return (
        git.run("cat-file", "blob", entry[1]) if entry and entry[0] in (FILE, EXECUTABLE) else None
    )
