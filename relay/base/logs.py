"""Logs as text or JSON. Whatever is written during a job carries the job's ids."""

import json
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

CONTROL_CODES = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")

_ids: ContextVar[Mapping[str, str | int]] = ContextVar("ids")


@contextmanager
def about(**ids: str | int) -> Iterator[None]:
    """Add ids to each line logged in this block.

    A new thread needs `copy_context` to inherit them.
    """
    token = _ids.set({**_ids.get({}), **ids})
    try:
        yield
    finally:
        _ids.reset(token)


class Formatter(logging.Formatter):
    def __init__(self, role: str, style: str, redact: Callable[[str], str]) -> None:
        super().__init__()
        self._role, self._json, self._redact = role, style == "json", redact

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        head = {"time": time, "level": record.levelname, "role": self._role}
        message = self._redact(super().format(record))  # before escapes can disguise a secret
        if self._json:
            return json.dumps({**head, "logger": record.name, **_ids.get({}), "message": message})
        ids = (f"{name}={value}" for name, value in _ids.get({}).items())
        prefix = " ".join((*head.values(), *ids))
        message = CONTROL_CODES.sub(lambda found: ascii(found[0])[1:-1], message)
        return "\n".join(f"{prefix} {line}" for line in message.split("\n"))


def configure(role: str, style: str, redact: Callable[[str], str]) -> None:
    """Log to stderr: Relay's messages from INFO up, and its libraries' from WARNING up."""
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(role, style, redact))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    # No line shows these, and the logging HOWTO advises this for speed.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None
    logging.getLogger("relay").setLevel(logging.INFO)
