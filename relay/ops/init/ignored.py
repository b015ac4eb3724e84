"""Finds what a working tree has and its copies lack, and which of that is safe to `share`."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path, PurePosixPath

from relay.base import limits
from relay.base.files import printable
from relay.contracts.config import CONFIG_FILE
from relay.contracts.scopes import check_path
from relay.store.redaction import Redactor
from relay.workspace import names
from relay.workspace.sharing import is_shared

MOST_FILES = 5000
"""In a folder that is examined for secrets. A larger one is withheld."""
MOST_MATCHES = limits.SHARED_COUNT // 2
"""Of all entries together. It leaves room for what is shared already, and for new files."""
EXAMINED_BYTES = 64 * limits.KIB
SECRET_NAME = re.compile(
    r"(.*[._-])?(secrets?|credentials?|passwords?|passwd|api_?keys?)([._-].*)?"
    r"|(.*[._-])?(token|key)s?(\.txt|\.json)?|\.dev\.vars",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Ignored:
    entries: list[str]
    """Paths and patterns for `share`."""
    withheld: list[str]
    """Paths that may hold a secret, or that cannot be examined."""


def find(root: Path, copied: Collection[str], skip: Collection[str]) -> Ignored:
    """`copied` are the files of the snapshot, and `skip` the paths that are taken care of."""
    parents = {str(parent) for path in (*copied, *skip) for parent in PurePosixPath(path).parents}
    present = {*copied, *skip, *parents, CONFIG_FILE}
    lacking = [p for folder in {".", *parents} for p in _children(root, folder) if p not in present]
    files, folders, withheld = _sorted_out(root, lacking)
    # A withheld folder may hold a file of any kind.
    suffixes = {PurePosixPath(path).suffix for path in files}
    hidden = (f"{path}/*{end}" for path in withheld if (root / path).is_dir() for end in suffixes)
    others = [*copied, *withheld, *hidden]
    # In `share`, a name without a slash counts at any depth.
    elsewhere = {name for path in others for name in path.split("/")}
    withheld += elsewhere.intersection(files)
    counts = dict(_with_patterns(sorted(set(files) - elsewhere), others))
    for path in sorted(folders):
        counts |= {f"{path}/*": len(_children(root, path))} if path in elsewhere else {path: 1}
    while sum(counts.values()) > MOST_MATCHES:
        withheld.append(largest := max(counts, key=counts.__getitem__))
        del counts[largest]
    return Ignored(list(counts), sorted(map(printable, withheld)))


def _sorted_out(root: Path, paths: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """The files and the folders that are safe, and the rest. A folder with a secret is split."""
    is_secret = cache(partial(_is_secret, root))
    files, folders, withheld = [], [], []
    for path in (pending := list(paths)):
        place = root / path
        if place.is_symlink() or not _can_be_named(path) or is_secret(path):
            withheld.append(path)
        elif place.is_file():
            files.append(path)
        elif place.name == "node_modules" or os.path.isfile(place / "pyvenv.cfg"):
            folders.append(path)  # packages ship certificates and sample keys, but not the user's
        elif os.path.isfile(place / "CACHEDIR.TAG"):  # such as Cargo's `target`
            continue
        elif len(inside := list(islice(_walk(root, path), MOST_FILES + 1))) > MOST_FILES:
            withheld.append(path)
        elif any(map(is_secret, inside)):
            pending += _children(root, path)
        elif inside:
            folders.append(path)
    return files, folders, withheld


def _with_patterns(files: Sequence[str], others: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Entries, each with its count of files.

    The files of a kind get one pattern, such as `locale/**/*.mo`, if it matches none of `others`.
    """
    kinds = defaultdict(list)
    for path in files:
        kinds[path.partition("/")[0], PurePosixPath(path).suffix].append(path)
    for (_, suffix), paths in kinds.items():
        folders = {path.rpartition("/")[0] for path in paths}
        top = os.path.commonpath(list(folders))
        pattern = f"{top}/*{suffix}" if len(folders) == 1 else f"{top}/**/*{suffix}"
        clashes = (is_shared(other, [pattern]) for other in others)
        if suffix and len(paths) > 1 and not any(clashes):
            yield pattern, len(paths)
        else:
            yield from ((path, 1) for path in paths)


def _children(root: Path, folder: str) -> list[str]:
    """A folder's files, folders and links, without Git's and other tools' own."""
    try:
        with os.scandir(root / folder) as entries:
            found = [e.name for e in entries if e.is_file() or e.is_dir() or e.is_symlink()]
    except OSError:  # the checks cannot read it either
        return []
    kept = (name for name in found if name != ".git" and not names.is_tool_cache(name))
    return [str(PurePosixPath(folder, name)) for name in kept]


def _walk(root: Path, folder: str) -> Iterator[str]:
    pending = [folder]
    while pending:
        for path in _children(root, pending.pop()):
            if (root / path).is_dir() and not (root / path).is_symlink():
                pending.append(path)
            else:
                yield path


def _can_be_named(path: str) -> bool:
    try:
        return check_path(path) == printable(path)
    except ValueError:
        return False


def _is_secret(root: Path, path: str) -> bool:
    """By its name or a folder's, or by the start of its text."""
    if names.is_credential(f"{path}/") or names.is_credential(path):
        return True
    if any(map(SECRET_NAME.fullmatch, path.split("/"))):
        return True
    if (root / path).is_symlink() or not (root / path).is_file():
        return False
    try:
        with (root / path).open("rb") as file:
            start = file.read(EXAMINED_BYTES)
    except OSError:
        return True
    text = start.replace(b"\0", b"").decode(errors="replace")  # UTF-16 has NULs between letters
    return "PRIVATE KEY-----" in text or Redactor().text(text) != text
