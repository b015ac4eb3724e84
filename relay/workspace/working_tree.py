"""Reads the entry at a path of a working tree, as a Git mode and hash, following no link."""

import errno
import hashlib
import os
import stat
from pathlib import Path

from relay.workspace.changes import NO_ENTRY
from relay.workspace.git import EXECUTABLE, FILE, LINK, Entry

OBSTACLE = Entry("other", "")


def entry_of(mode: str, data: bytes) -> Entry:
    return Entry(mode, hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest())


def entry_at(file: Path) -> Entry:
    """The entry of a file or link. NO_ENTRY if there is nothing, OBSTACLE for anything else."""
    try:
        mode = file.lstat().st_mode
        if stat.S_ISLNK(mode):
            return entry_of(LINK, os.fsencode(os.readlink(file)))
        if stat.S_ISREG(mode):
            return entry_of(EXECUTABLE if mode & stat.S_IXUSR else FILE, file.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return NO_ENTRY
    except OSError as error:
        if error.errno not in (errno.EISDIR, errno.EINVAL):  # its kind changed since the lstat
            raise
    return OBSTACLE


def entry_in_tree(root: Path, path: str) -> Entry:
    """The entry at `path`. NO_ENTRY if it is a folder, or lies below a file or a link."""
    return NO_ENTRY if blocker(root, path) or is_folder(root / path) else entry_at(root / path)


def blocker(root: Path, path: str) -> str | None:
    """The first parent of `path` that is a file or a link instead of a folder, if any."""
    for above in reversed(Path(path).parents[:-1]):
        if os.path.lexists(root / above) and not is_folder(root / above):
            return str(above)
    return None


def is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
