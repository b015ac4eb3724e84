"""Says whether the disk that holds Relay's home is full."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from relay.base import limits
from relay.base.errors import Conflict, DiskFull, Unavailable

RESERVED_INODES = 1000


@dataclass(frozen=True)
class Disk:
    folder: Path
    """It need not exist yet."""
    reserve: int
    """With less space free, the disk counts as full. Postgres and Redis live on what is left."""

    def free(self) -> int:
        """The free bytes. There are none if the file system can take no more files."""
        folder = self.folder
        while not os.path.exists(folder):
            folder = folder.parent
        status = os.statvfs(folder)
        if status.f_files and status.f_favail < RESERVED_INODES:
            return 0
        return status.f_bavail * status.f_frsize

    def problem(self) -> str | None:
        if (free := self.free()) >= self.reserve:
            return None
        return (
            f"The disk of {self.folder} is full: {limits.spell(free)} is free, and Relay needs "
            f"{limits.spell(self.reserve)} (RELAY_MIN_FREE_DISK). Free some space."
        )

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn a fault of a file, Git or a server into DiskFull, if the disk is full."""
        try:
            yield
        except (OSError, Unavailable, Conflict) as error:
            if _comes_from_a_fault(error) and (problem := self.problem()):
                raise DiskFull(f"{problem}\nProbably because of that: {error}") from error
            raise


def _comes_from_a_fault(error: BaseException | None) -> bool:
    """A delivery reports a write that failed as a Conflict, like an edit that is in its way."""
    while error and not isinstance(error, OSError | Unavailable):
        error = error.__cause__ or error.__context__
    return error is not None
