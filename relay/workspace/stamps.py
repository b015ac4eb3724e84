"""Tells from a file's status that nothing has touched it. No program can set a ctime back."""

import os
import time
from pathlib import Path

Stamp = tuple[int, int, int, int]
"""The inode, size, mtime and ctime."""
MTIME, CTIME = 2, 3
UNKNOWN: Stamp = (0, 0, 0, 0)
LONGEST_TICK_SECONDS = 0.02


def of(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def at(path: str | Path) -> Stamp | None:
    try:
        return of(os.lstat(path))
    except OSError:
        return None


def below(top: Path) -> dict[str, Stamp]:
    """Those of a folder and of all that it holds. Adding a file changes its folder's."""
    walked = os.walk(top)
    paths = (f"{folder}/{name}" for folder, inner, files in walked for name in (*inner, *files))
    return {path: of(os.lstat(path)) for path in (str(top), *paths)}


def settle(clock: Path, *groups: dict[str, Stamp]) -> None:
    """Wait until an edit would get a later ctime than any of these, as the file `clock` shows.

    Where times are too coarse for that, the newest stamps become UNKNOWN, which no file has.
    """
    newest = max((stamp[CTIME] for group in groups for stamp in group.values()), default=0)
    deadline = time.monotonic() + LONGEST_TICK_SECONDS
    while (now := _touched(clock)) <= newest and time.monotonic() < deadline:
        time.sleep(0.001)
    for group in groups if now <= newest else ():
        group |= {path: UNKNOWN for path, stamp in group.items() if stamp[CTIME] >= now}


def _touched(file: Path) -> int:
    file.touch()
    return file.stat().st_ctime_ns
