"""Finds out whether a sandbox would show a file of this machine."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from relay.base.errors import Unavailable


def require_hidden(file: Path, mounts: Iterable[tuple[Path, Path]]) -> None:
    """Raise Unavailable if a sandbox with these mounts shows `file`.

    Each mount is a source on this machine and its place in the sandbox, in the order of mounting.
    """
    mounts = list(mounts)
    for number, (source, place) in enumerate(mounts):
        if not file.is_relative_to(real := source.resolve()):
            continue
        inside = place / file.relative_to(real)
        if not any(inside.is_relative_to(cover) for _, cover in mounts[number + 1 :]):
            raise Unavailable(
                f"A command could read the signing key {file}, since the sandbox shows {source}. "
                "Keep the key outside it, or stop mounting or sharing it."
            )


def private_paths(top: Path) -> Iterator[Path]:
    """Whatever under `top` is not world-readable.

    If Relay runs as root, the sandbox's user owns those files and could read them.
    """
    with suppress(OSError), os.scandir(top) as entries:
        for entry in entries:
            path, mode = Path(entry.path), entry.stat(follow_symlinks=False).st_mode
            if stat.S_ISDIR(mode):
                yield from private_paths(path) if mode & stat.S_IXOTH else [path]
            elif stat.S_ISREG(mode) and not mode & stat.S_IROTH:
                yield path
