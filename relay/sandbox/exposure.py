"""Finds out whether a sandbox would show a file of this machine."""

from collections.abc import Iterable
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
