"""Keeps a copy's large Git files between uses, and writes again only those that were touched."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from relay.base.files import remove
from relay.workspace import stamps
from relay.workspace.git import Store

RECORD = "record.json"


@dataclass
class LinkedBlobs:
    """Each blob is a file out of the sandbox's reach, with a hard link in the copy.

    Whatever is done through that link changes the file's ctime, which no program can set back.
    """

    store: Store
    folder: Path
    intact: set[str]
    linked: set[str] = field(default_factory=set)

    def link(self, blob: str, place: Path) -> None:
        file = self.folder / blob
        if blob not in self.intact and blob not in self.linked:
            file.unlink(missing_ok=True)
            with file.open("wb") as stream:
                self.store.git.run("cat-file", "blob", blob, stdout=stream)
        place.parent.mkdir(parents=True, exist_ok=True)
        place.hardlink_to(file)
        self.linked.add(blob)


@contextmanager
def relinking(store: Store, folder: Path) -> Iterator[LinkedBlobs]:
    """Remove the old links inside this block, since that changes the ctime too."""
    folder.mkdir(exist_ok=True)
    record = folder / RECORD
    known = json.loads(record.read_bytes()) if record.exists() else {}
    record.unlink(missing_ok=True)
    found = {name: _stamp(folder / name) for name in os.listdir(folder)}
    blobs = LinkedBlobs(store, folder, {name for name in found if known.get(name) == found[name]})
    yield blobs
    for name in found.keys() - blobs.linked:
        remove(folder / name)
    record.write_text(json.dumps({blob: _stamp(folder / blob) for blob in blobs.linked}))


def _stamp(file: Path) -> list[int]:
    return list(stamps.of(file.stat()))
