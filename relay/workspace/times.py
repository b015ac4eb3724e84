"""Stores files' modification times in parts, so that an edit changes only one small part."""

import hashlib
import os
import zlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from relay.workspace.git import Store, joined

FILES_IN_A_PART = 256


def encode(times: Mapping[str, int]) -> list[bytes]:
    count = 1 << (len(times) // FILES_IN_A_PART).bit_length()  # seldom changes
    parts = defaultdict[int, list[str]](list)
    for path in sorted(times):
        parts[_part_of(path, count)].append(f"{times[path]} {path}")
    return [joined(parts[number]) for number in range(count)]


def digest(times: Mapping[str, int]) -> str:
    """Tells whether anything has changed, in a fraction of the time that `encode` takes."""
    return hashlib.sha256(os.fsencode("\0".join([*times, str([*times.values()])]))).hexdigest()


@dataclass(frozen=True)
class Times:
    store: Store
    blobs: list[str] = field(default_factory=list)

    def all(self) -> dict[str, int]:
        return self._read(self.blobs)

    def of(self, paths: Collection[str], since: Collection[str]) -> dict[str, int]:
        """The times of at least `paths`, and of every file in a part that is not among `since`."""
        wanted = {self.blobs[_part_of(path, len(self.blobs))] for path in paths if self.blobs}
        return self._read(wanted | set(self.blobs).difference(since))

    def _read(self, blobs: Collection[str]) -> dict[str, int]:
        text = os.fsdecode(b"".join(self.store.read_all(blobs)))
        rows = (row.partition(" ") for row in text.split("\0")[:-1])
        return {path: int(time) for time, _, path in rows}


def _part_of(path: str, count: int) -> int:
    return zlib.crc32(os.fsencode(path)) % count
