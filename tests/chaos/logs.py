"""Reads the members' logs as they grow, for errors that no fault explains."""

import json
import re
import threading
from collections import Counter

from tests.chaos.release import SAID_IN_THE_UPGRADE

EXPECTED_ERRORS = (
    # A process that starts in an outage of Postgres, real or feigned, says so and exits.
    r"Postgres at \S+ does not answer .*",
    r"The answer to a commit was lost\.",
    # Celery, while Redis is down.
    r"consumer: Cannot connect to redis.*\nTrying again .*",
    # Kombu, with a traceback, if Redis dies between a message and its acknowledgement.
    r"Couldn't ack \S+, reason:network:ConnectionError\n(?s:.*)",
)


class Logs:
    def __init__(self, folder):
        self._folder, self._read, self._lock = folder, Counter(), threading.Lock()

    def findings(self):
        """Those in the lines that were added since the last call."""
        with self._lock:
            return [
                f"fault: {log.name}: {error}"
                for log in self._folder.glob("*.log")
                for error in unexpected_errors(self._new_lines(log))
                if (log.name, error) not in SAID_IN_THE_UPGRADE
            ]

    def _new_lines(self, log):
        with log.open("rb") as file:
            file.seek(self._read[log])
            lines = b"".join(file.read().rpartition(b"\n")[:2])
        self._read[log] += len(lines)
        return lines.decode(errors="replace")


def unexpected_errors(log):
    """Each error or traceback that no fault explains, and each line that bypassed the logger."""
    for line in filter(None, log.splitlines()):
        try:
            record = json.loads(line)
        except ValueError:
            yield line
            continue
        message = record["message"]
        is_error = record["level"] in ("ERROR", "CRITICAL") or "Traceback (most recent" in message
        if is_error and not any(re.fullmatch(known, message.strip()) for known in EXPECTED_ERRORS):
            yield message
