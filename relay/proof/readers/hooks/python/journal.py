"""Writes what one run of a test runner reports, in the format that readers/journal.py reads."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from fnmatch import fnmatch

FOLDER = ""
"""Holds all the hooks and journals. Set when this file is loaded."""
WORKSPACE = "RELAY_TESTS_WORKSPACE"
MESSAGE_CHARACTERS = 8000


def begin() -> Journal | None:
    """Start a journal, unless this runner was started by another."""
    with suppress(Exception):
        return Journal() if WORKSPACE in os.environ else None
    return None


class Journal:
    def __init__(self) -> None:
        from json import JSONEncoder

        encoder = JSONEncoder(ensure_ascii=False)
        # Tests replace these in their modules, and change the current folder.
        self._system = os.open, os.write, os.close, os.getpid, encoder.encode
        self._folder, self._process = os.getcwd(), os.getpid()
        self._file = f"{FOLDER}/journals/{time.monotonic_ns():020}-{self._process}"
        self._workspace = os.path.realpath(os.environ[WORKSPACE])
        self._relative: dict[str, str | None] = {}
        self._write(event="start")
        self._hidden = _hide_hooks()

    def relative(self, path: str) -> str | None:
        """A file's name in the workspace, or None if it is elsewhere."""
        if path not in self._relative:
            real = os.path.realpath(os.path.join(self._folder, path))
            name = os.path.relpath(real, self._workspace)
            self._relative[path] = None if name.split("/")[0] == ".." else name
        return self._relative[path]

    def test(self, message: str = "", **fields: object) -> None:
        self._write(event="test", message=_shortened(message), **fields)

    def load_error(self, path: str, message: str) -> None:
        """Record that a file did not load. A folder's own files stand for the tests beneath it."""
        if os.path.basename(path) in ("conftest.py", "__init__.py"):
            units = _test_files(os.path.dirname(path))
        else:
            units = _test_files(path)
        for unit in units or [path]:
            self._write(
                event="load_error", unit=self.relative(unit) or unit, message=_shortened(message)
            )

    def close(self, *, finished: bool) -> None:
        if finished:
            self._write(event="end")
        if os.getpid() == self._process:
            os.environ.update(self._hidden)

    def _write(self, **record: object) -> None:
        open_file, write, close, process, encode = self._system
        if process() != self._process:  # a test forked
            return
        with suppress(OSError):  # opened each time, since a test may close every descriptor
            descriptor = open_file(self._file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                write(descriptor, (encode(record) + "\n").encode(errors="replace"))
            finally:
                close(descriptor)


def _hide_hooks() -> dict[str, str]:
    """Keep the hooks from the programs that tests start. Returns the variables as they were."""
    before = {WORKSPACE: os.environ.pop(WORKSPACE)}
    for name in os.environ.keys() & {"PATH", "PYTHONPATH"}:
        before[name] = os.environ.pop(name)
        kept = [entry for entry in before[name].split(":") if not entry.startswith(FOLDER)]
        if kept:
            os.environ[name] = ":".join(kept)
    return before


def _test_files(top: str) -> list[str]:
    found = []
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name[0] != "." and name != "node_modules"]
        found += [
            os.path.join(folder, name)
            for name in files
            if fnmatch(name, "test*.py") or fnmatch(name, "*_test.py")
        ]
    return found


def _shortened(message: str) -> str:
    """Well over what Relay keeps, so that it redacts a secret before it cuts."""
    return message[:MESSAGE_CHARACTERS]
