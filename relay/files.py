"""File operations that hold up under a crash, a second process or an agent's leftovers."""

import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[int]:
    """Hold a lock that dies with the process. Without `wait`, a held one is a BlockingIOError."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(descriptor, mode if wait else mode | fcntl.LOCK_NB)
        yield descriptor
    finally:
        os.close(descriptor)


def is_locked(path: Path) -> bool:
    try:
        with locked(path, shared=True, wait=False):
            return False
    except BlockingIOError:
        return True


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to, which then takes the place of `path` in one durable step.

    The name is fixed, so a rerun clears what a crash left. Writers to one folder take turns.
    """
    draft = path.with_name(".relay-draft")
    draft.unlink(missing_ok=True)
    try:
        yield draft
        if not draft.is_symlink():
            sync(draft)
        draft.replace(path)
        sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes, mode: int = 0o666) -> None:
    with (
        replacing(path) as draft,
        open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file,
    ):
        file.write(data)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    """Delete whatever is at `path`, read-only folders included, following no link."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except (PermissionError, RecursionError):
        _remove_stubborn(path)


def _remove_stubborn(top: Path) -> None:
    """Hoist each subfolder to the top before entering it, so that depth costs nothing."""
    top.chmod(stat.S_IRWXU)
    pending = [top]
    for folder in pending:
        for entry in list(folder.iterdir()):
            if entry.is_symlink() or not entry.is_dir():
                entry.unlink()
            else:
                entry.chmod(stat.S_IRWXU)
                pending.append(entry.rename(top / os.urandom(8).hex()))
    for folder in reversed(pending):
        folder.rmdir()


def printable(name: str) -> str:
    """A file name as text: bytes that are not UTF-8 are spelled `\\xNN`."""
    return os.fsencode(name).decode(errors="backslashreplace")
