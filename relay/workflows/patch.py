"""The files and the counts of a stored patch."""

from dataclasses import dataclass

from sqlalchemy import Connection

from relay.base.cache import SizedCache
from relay.store import artifacts
from relay.workspace import patches

CACHED_FILES = 50_000


@dataclass(frozen=True)
class Stat:
    files: tuple[patches.PatchFile, ...]

    @property
    def added(self) -> int:
        return sum(file.added for file in self.files)

    @property
    def removed(self) -> int:
        return sum(file.removed for file in self.files)


_stats = SizedCache[Stat](CACHED_FILES, lambda found: 1 + len(found.files))


def stat(connection: Connection, reference: str) -> Stat:
    """Names are not redacted. Raises NotFound if the patch was pruned before it was first read."""

    def read() -> Stat:
        with artifacts.mapped(connection, reference) as patch:
            return Stat(tuple(patches.files(patch)))

    return _stats.get(reference, read)
