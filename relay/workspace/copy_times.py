"""Gives a copy's files the times of the working tree's, so that `make` decides the same in both."""

import json
import os
import stat
import time
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from relay.workspace.git import Store
from relay.workspace.layouts import Manifest
from relay.workspace.times import Times
from relay.workspace.working_tree import blocker

SECOND = 10**9


@dataclass(frozen=True)
class Applied:
    parts: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    """The files that have the time `at`, or a later one, in place of the snapshot's."""
    at: int = 0
    recent: dict[str, int] = field(default_factory=dict)
    """The exact ctime of the files that were given a time in the last moments."""


@dataclass(frozen=True)
class CopyTimes:
    store: Store
    copy: Path
    file: Path

    def withdraw(self) -> Applied:
        """Take the record away while files are written, so that after a crash all are retimed."""
        earlier = self._read()
        self.file.unlink(missing_ok=True)
        return earlier

    def apply(
        self, manifest: Manifest, tree: str, stale: Collection[str], earlier: Applied, now: int
    ) -> bool:
        """Set the times that may be wrong, and return whether any was.

        What differs from the snapshot gets `now`, as it will be the newest once it is delivered.
        """
        if manifest.snapshot is None:
            return False
        changed = self.store.differing(manifest.snapshot, tree)
        wanted = Times(self.store, manifest.times).of({*stale, *earlier.changed}, earlier.parts)
        retimed = [
            p for p, stamp in (wanted | dict.fromkeys(changed, now)).items() if self._set(p, stamp)
        ]
        self._write(
            Applied(manifest.times, changed, now, self._recent([*earlier.recent, *retimed]))
        )
        return bool(retimed)

    def record(self, captured: Iterable[str]) -> None:
        """Note the files that the index has taken in as they are, with times of their own."""
        earlier, captured = self._read(), list(captured)
        changed = sorted({*earlier.changed, *captured})
        self._write(
            replace(earlier, changed=changed, recent=self._recent([*earlier.recent, *captured]))
        )

    def edited_unseen(self) -> list[str]:
        """Edits that Git could miss, since it compares whole seconds and trusts an old mtime."""
        return [path for path, ctime in self._read().recent.items() if self._ctime(path) != ctime]

    def _set(self, path: str, stamp: int) -> bool:
        try:
            status = os.lstat(file := f"{self.copy}/{path}")
        except OSError:  # the tree lacks it
            return False
        if status.st_mtime_ns == stamp or stat.S_ISDIR(status.st_mode) or blocker(self.copy, path):
            return False
        os.utime(file, ns=(stamp, stamp), follow_symlinks=False)
        return True

    def _recent(self, paths: Iterable[str]) -> dict[str, int]:
        since = time.time_ns() - 2 * SECOND
        return {path: ctime for path in paths if (ctime := self._ctime(path)) > since}

    def _ctime(self, path: str) -> int:
        try:
            return os.lstat(f"{self.copy}/{path}").st_ctime_ns
        except OSError:
            return 0

    def _read(self) -> Applied:
        return Applied(**json.loads(self.file.read_bytes())) if self.file.exists() else Applied()

    def _write(self, applied: Applied) -> None:
        self.file.write_text(json.dumps(asdict(applied)))
