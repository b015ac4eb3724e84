"""Stores files that a running agent may be changing.

Git would follow a link that takes the place of a file or folder as it reads, out of the sandbox.
So each file is first copied here, through descriptors that follow none.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from relay.base import limits
from relay.base.files import folder_beneath, open_beneath
from relay.workspace import ignore_rules
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.git import EXECUTABLE, FILE, LINK, Entry, Store, lines

NO_FILE = (None, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENXIO)

CheckSize = Callable[[str, int], None]
"""Given a file's path and size before it is read. It may raise."""


class _TooLarge(Exception):
    pass


def changes_of(
    store: Store, top: Path, prefix: str, paths: Iterable[str], check_size: CheckSize
) -> list[Change]:
    """Store each path as it is now. One that has vanished is deleted.

    One that is unreadable or too large is left out, since the agent may yet remove it.
    """
    gone, modes = list[Change](), dict[str, str]()
    with store.scratch() as git:
        for path in paths:
            with suppress(PermissionError, _TooLarge):
                if found := _read(top, prefix, path, check_size):
                    (git.cwd / str(len(modes))).write_bytes(found[1])
                    modes[path] = found[0]
                else:
                    gone.append(Change(path, NO_ENTRY, NO_ENTRY))
        copies = lines(map(str, range(len(modes))))
        blobs = git.text("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=copies).split()
    entries = zip(modes.items(), blobs, strict=True)
    return [*gone, *(Change(path, NO_ENTRY, Entry(mode, blob)) for (path, mode), blob in entries)]


def copy_rules(top: Path, prefix: str, paths: Iterable[str], target: Path) -> None:
    """Copy the .gitignore files among `paths` to the same places in `target`."""
    for path in filter(ignore_rules.is_rule_file, paths):
        with suppress(OSError), open_beneath(top, Path(prefix, path)) as file:
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            (target / path).write_bytes(file.read(limits.DOCUMENT))


def _read(top: Path, prefix: str, path: str, check_size: CheckSize) -> tuple[str, bytes] | None:
    """The mode and content of a file or link, or None if there is neither."""
    relative = Path(prefix, path)
    try:
        with folder_beneath(top, relative.parent) as folder:
            if stat.S_ISLNK(os.lstat(relative.name, dir_fd=folder).st_mode):
                return LINK, os.fsencode(os.readlink(relative.name, dir_fd=folder))
        with open_beneath(top, relative) as file:
            status = os.fstat(file.fileno())
            if status.st_size > limits.FILE:
                raise _TooLarge
            check_size(path, status.st_size)
            return EXECUTABLE if status.st_mode & stat.S_IXUSR else FILE, file.read(status.st_size)
    except OSError as error:
        if error.errno not in NO_FILE:
            raise
    return None
