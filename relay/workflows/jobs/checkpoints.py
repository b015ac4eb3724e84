"""Saves an attempt's files and session as it goes, so that any runner can continue from there."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from relay.base import clock
from relay.base.errors import Fenced, LimitExceeded
from relay.contracts.result import Work
from relay.executors.base import SessionReader
from relay.workflows import events
from relay.workflows.jobs.capture import AttemptFiles, store_session
from relay.workflows.jobs.context import Job
from relay.workflows.jobs.steers import Steers
from relay.workflows.state import Checkpoint

log = logging.getLogger(__name__)

REST_PER_SECOND = 10
"""After a slow checkpoint the next comes later, so that they take a tenth of the time at most."""


class Checkpoints:
    """Makes none until the executor has exposed its session.

    One that never does, such as a command, may not be able to go on from its own unfinished work.
    """

    def __init__(
        self, job: Job, files: AttemptFiles, steers: Steers, was_answered: Callable[[], bool]
    ) -> None:
        self._job, self._files, self._steers = job, files, steers
        self._was_answered = was_answered
        self._read_session: SessionReader | None = None
        self._thread = ThreadPoolExecutor(1)
        self._under_way: Future[None] | None = None
        self._due = clock.awake() + job.settings.checkpoint_seconds
        self._warned = False

    @property
    def enabled(self) -> bool:
        return self._read_session is not None

    def enable(self, read_session: SessionReader) -> None:
        self._read_session = read_session

    def tick(self) -> None:
        """Start a checkpoint if one is due, on a thread, so that the agent is still read."""
        if self._under_way and self._under_way.done():
            self._wait()
        if self.enabled and not self._under_way and clock.awake() >= self._due:
            self._under_way = self._thread.submit(self._save, live=True)

    def save_last(self) -> None:
        """Make a checkpoint now. The agent must have stopped."""
        self._wait()
        if self.enabled:
            self._under_way = self._thread.submit(self._save, live=False)
            self._wait()

    def close(self) -> None:
        self._thread.shutdown()

    def _wait(self) -> None:
        """Let the checkpoint under way end. If it failed, the one before stands."""
        saving, self._under_way = self._under_way, None
        error = saving.exception() if saving else None
        if error and not (isinstance(error, Fenced) or self._warned):
            self._warned = True
            log.warning("A checkpoint failed: %r", error)
            self._job.trace.add("warning", f"A checkpoint failed, and was skipped. {error}")

    def _save(self, *, live: bool) -> None:
        began = clock.awake()
        try:
            if checkpoint := self._take(live=live):
                self._job.report(events.Checkpointed(checkpoint=checkpoint))
        finally:
            rest = REST_PER_SECOND * (clock.awake() - began)
            self._due = clock.awake() + max(self._job.settings.checkpoint_seconds, rest)

    def _take(self, *, live: bool) -> Checkpoint | None:
        """None if there is nothing new."""
        assert self._read_session
        # The session first: an agent can see that a step is done already, but would trust its
        # memory of an edit that the files lack.
        transcript = self._read_session()
        work, attempt = self._collect(live=live), self._job.state.attempts[-1]
        if not (attempt.checkpoint or self._was_answered() or work.tree != attempt.start_tree):
            return None
        checkpoint = Checkpoint(
            work=work, session=store_session(self._job, transcript, self._steers)
        )
        return None if checkpoint == attempt.checkpoint else checkpoint

    def _collect(self, *, live: bool) -> Work:
        if not live:
            with suppress(LimitExceeded):
                return self._files.collect()
        return self._files.collect(live=True)  # which leaves out a file that is too large
