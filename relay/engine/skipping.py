"""Says why a job is left alone: in the log, and in its subject's timeline."""

import logging

from relay.contracts.events import TRACE
from relay.engine.commits import Change
from relay.engine.steps import Engine
from relay.store.events import Entry

log = logging.getLogger(__name__)

SKIPPED = "job.skipped"


def announce(engine: Engine, owner: str, job_id: int, source: str, reason: str) -> None:
    """Once for each job and `source`. This does not read the subject, which may be the problem."""
    key, text = f"skipped:{job_id}:{source}", engine.redactor.text(reason)
    entry = Entry(SKIPPED, TRACE, "relay", key, {"by": source, "text": text})
    if engine.write(Change(owner, key=key, events=[entry])):
        log.warning("Job %s of %s is left alone. %s", job_id, owner, text)
