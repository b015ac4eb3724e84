"""File operations that are safe against crashes, other processes and files that agents leave."""

import errno
import fcntl
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[int]:
    """Hold a file lock, which is released if the process dies.

    Without `wait`, raise BlockingIOError if another holds it.
    """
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

    The name is fixed, so a rerun clears what a crash left. Allow one writer per folder.
    Both names are overwritten unchecked: for a user's files, use `create` or `replace_unchanged`.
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


def move_to_free_name(source: Path, target: Path, *, keep_as: Path | None = None) -> None:
    """Rename, but raise FileExistsError where rename(2) would overwrite a file.

    This uses link(2), because NFS and 9p refuse RENAME_NOREPLACE. Where links are refused too,
    the file is copied, and the original is deleted or, if given, renamed to `keep_as`.
    """
    mode = source.lstat().st_mode
    if stat.S_ISDIR(mode):
        source.rename(target)  # a folder can only replace an empty folder
        return
    try:
        os.link(source, target, follow_symlinks=False)
    except FileExistsError:  # a crash, or a lost NFS reply, can leave the link made
        if not os.path.samestat(source.lstat(), target.lstat()):
            raise
    except OSError:  # file systems differ in the error that means "no hard links"
        if stat.S_ISREG(mode):
            _move_by_copy(source, target, keep_as)
            return
        if not stat.S_ISLNK(mode):
            raise
        target.symlink_to(os.readlink(source))
    source.unlink()


def _move_by_copy(source: Path, target: Path, keep_as: Path | None) -> None:
    """Copy to a new file and remove `source`. An error removes the copy; a crash cuts it short."""
    data, mode = source.read_bytes(), stat.S_IMODE(source.stat().st_mode)
    # With O_APPEND, the copy cannot overwrite what someone saves to the new file meanwhile.
    descriptor = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, mode)
    try:
        with os.fdopen(descriptor, "wb", closefd=False) as file:
            file.write(data)
        if stat.S_IMODE(os.fstat(descriptor).st_mode) != mode:
            os.fchmod(descriptor, mode)
        flush(descriptor)
        if keep_as:
            source.rename(keep_as)
        else:
            source.unlink()
    except OSError:
        if data.startswith(target.read_bytes()):
            aside = move_aside(target)
            if data.startswith(aside.read_bytes()):
                aside.unlink()
        raise
    finally:
        os.close(descriptor)


def create(path: Path, data: bytes) -> None:
    """Write a new file, or raise FileExistsError if the name is taken.

    Where there are hard links, even a crash leaves the file whole or absent.
    """
    with _temporary_file(path, data, 0o666) as draft:
        move_to_free_name(draft, path)
    sync(path.parent)


def replace_unchanged(path: Path, old: bytes, new: bytes | None) -> None:
    """Replace the file that was read as `old`, or delete it if `new` is None.

    If it has been saved since, the edit is kept and FileExistsError says where.
    """
    mode = stat.S_IMODE(path.stat().st_mode)
    with nullcontext() if new is None else _temporary_file(path, new, mode) as draft:
        aside = move_aside(path)
        try:
            unchanged = _has_content(aside, old)
            if draft and unchanged:
                move_to_free_name(draft, path)
            if not (unchanged and _has_content(aside, old)):
                raise FileExistsError(f"{path} was edited meanwhile, and is left as it is.")
        except OSError:
            try:
                move_to_free_name(aside, path)
            except OSError as error:
                raise FileExistsError(
                    f"{path} was edited meanwhile. What stood there before is in {aside}."
                ) from error
            raise
    aside.unlink()
    sync(path.parent)


def move_aside(path: Path) -> Path:
    """Rename a file to a new name beside it, which nothing in Relay clears."""
    return path.rename(path.with_name(f"{path.name[:50]}.{secrets.token_hex(4)}.kept"))


def _has_content(path: Path, data: bytes) -> bool:
    return stat.S_ISREG(path.lstat().st_mode) and path.read_bytes() == data


@contextmanager
def _temporary_file(beside: Path, data: bytes, mode: int) -> Iterator[Path]:
    """Yield a temporary file with `data`, under a random name in the folder of `beside`."""
    draft = beside.with_name(f".relay-draft-{secrets.token_hex(8)}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
        sync(draft)
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def folder_beneath(top: Path, relative: Path) -> Iterator[int]:
    """Open a folder below `top`. A link on the way raises OSError, even one made meanwhile."""
    folder = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in relative.parts:
            inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder
    finally:
        os.close(folder)


@contextmanager
def open_beneath(top: Path, relative: Path) -> Iterator[BinaryIO]:
    """Read a regular file in a folder that a running agent can change, following no link."""

    def opener(name: str, flags: int) -> int:
        with folder_beneath(top, relative.parent) as folder:
            return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)

    with open(relative.name, "rb", opener=opener) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise FileNotFoundError(f"{relative} is no regular file.")
        yield file


def same_mount(first: Path, second: Path) -> bool:
    """Whether a file can be renamed from one of these folders to the other."""
    if first.stat().st_dev != second.stat().st_dev:
        return False
    # A bind mount has the same st_dev. Linux reports EXDEV before it looks for the file.
    missing = secrets.token_hex(16)
    try:
        os.rename(first / missing, second / missing)
    except OSError as error:
        return error.errno != errno.EXDEV
    return True


def sync(path: Path) -> None:
    """Flush a file or a folder to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)


def flush(descriptor: int) -> None:
    """Like fsync(2), which on macOS leaves the data in the drive's cache."""
    os.fsync(descriptor)
    if sys.platform == "darwin":
        with suppress(OSError):  # network file systems lack it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def remove(path: Path) -> None:
    """Delete whatever is at `path`, read-only folders included, following no link."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except (PermissionError, RecursionError):
        _force_remove(path)


def _force_remove(top: Path) -> None:
    """Delete a read-only or very deep tree.

    Each subfolder is moved to the top before it is entered, so that no path grows too long.
    """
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
