"""The supervisor's part: it restores the saved keys at its start, and saves each change."""

import logging
import subprocess
import time
from contextlib import suppress

from relay.base.system import PYTHON_MODULE
from relay.ops.autostart import keys
from relay.ops.stack.layout import Layout

log = logging.getLogger(__name__)

LOOK_SECONDS, RETRY_SECONDS = 1, 10
PATIENCE_SECONDS = 10
"""How long the stack's start and its stop wait for the keys."""


class KeySaver:
    """Uses a process of its own, since a locked keyring can block until a person answers."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._process: subprocess.Popen[str] | None = None
        self._saved_digest = ""
        self._due = float("-inf")

    def poll(self) -> None:
        """Never blocks. After a failure it tries again, so an unlocked keyring is soon noticed."""
        if self._process and self._process.poll() is not None:
            self._finish(self._process)
        if self._process is None and time.monotonic() >= self._due:
            self._start_if_changed()

    def catch_up(self) -> None:
        """Wait, within bounds, until the stack has the saved keys and all of its own are saved."""
        with suppress(subprocess.TimeoutExpired):
            if self._process:
                self._finish(self._process)
            self._start_if_changed()
            if self._process:
                self._finish(self._process)
            return
        self._report("The system's keyring is waiting to be unlocked.")

    def close(self) -> None:
        self.catch_up()
        if self._process:
            self._process.kill()
            self._process.communicate()

    def _start_if_changed(self) -> None:
        self._due, home = time.monotonic() + LOOK_SECONDS, self._layout.home
        if home.variables_digest() != self._saved_digest:
            self._process = subprocess.Popen(
                [*PYTHON_MODULE, keys.__name__, home.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                text=True,
                errors="replace",
            )

    def _finish(self, process: "subprocess.Popen[str]") -> None:
        said = process.communicate(timeout=PATIENCE_SECONDS)[0].strip()
        self._process = None
        if process.returncode == 0:
            self._saved_digest = said
            self._layout.keys_problem_file.unlink(missing_ok=True)
        else:
            self._due = time.monotonic() + RETRY_SECONDS
            self._report(said or f"Reading them ended with {process.returncode}.")

    def _report(self, cause: str) -> None:
        problem = f"The stack is without its saved keys, or cannot save new ones. {cause}"
        if problem != self._layout.keys_problem():
            log.warning("%s", problem)
            with suppress(OSError):  # a full disk may be the cause
                self._layout.write(self._layout.keys_problem_file, problem)
