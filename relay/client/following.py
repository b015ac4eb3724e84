"""The client's calls that follow a workflow until it ends or needs a person."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from relay.base import clock
from relay.base.errors import Unavailable
from relay.client.queries import Queries
from relay.contracts.attention import Attention
from relay.contracts.proof import Proof
from relay.contracts.wait import Wait
from relay.engine import routing
from relay.engine.views import Document, event
from relay.engine.wait_changes import WaitChanges
from relay.ops.stack import readiness
from relay.store import events as log
from relay.store.database import DatabaseDown
from relay.triggers.github.proposing import state as proposal_state
from relay.triggers.machine import SYSTEM_JOB
from relay.workflows import outcome
from relay.workflows import store as workflow_store
from relay.workflows.outcome import Result
from relay.workflows.state import Stage, Status

PAGE = 500
QUICKEST_POLL, SLOWEST_POLL = 0.02, 0.25
OUTAGE_SECONDS = 120


@dataclass(frozen=True)
class Workflow:
    """A delegated task's status and result, with its open Attention or its receipt."""

    run_id: str
    status: Status
    result: Result
    attention: Attention | None
    receipt: dict[str, Any] | None
    envelope: dict[str, Any] | None = None
    """The signed receipt, which `relay verify FILE --key` checks."""
    waiting_for: Wait | None = None
    pull_request: str | None = None
    """Its URL, once it is open."""

    @property
    def proof(self) -> Proof:
        return self.result.proof


class Following(Queries):
    def wait(self, run_id: str, seconds: float = float("inf")) -> Workflow:
        """Wait until the workflow ends, needs a person or `seconds` pass, and return it."""
        for _ in self.timeline(run_id, follow=True, seconds=seconds):
            pass
        with self.database.autocommit() as connection:
            found = workflow_store.load(connection, run_id)
            attention = workflow_store.waiting_on(connection, run_id, found.state)[1].attention
        result = self.engine.redactor.json(outcome.result(found.spec, found.state).model_dump())
        status, redacted = found.state.status, Result.model_validate(result)
        rest = found.receipt, found.envelope, self.waiting_for(run_id), found.pull_request
        return Workflow(run_id, status, redacted, attention, *rest)

    def pull_request_problem(self, run_id: str) -> str | None:
        """Why a workflow that has pushed its branch has no pull request."""
        with self.database.autocommit() as connection:
            found = proposal_state.settled(connection, run_id)
        return found.problem if found else None

    def timeline(
        self,
        run_id: str,
        *,
        follow: bool,
        seconds: float = float("inf"),
        cursor: int = 0,
        changes: WaitChanges | None = None,
    ) -> Iterator[Document]:
        """Yield each event with its whole payload.

        With `follow`, keep polling until the workflow ends or needs a person, and tell `changes`
        what else it waits for. Its pull request, if it gets one, is awaited too.
        """
        spec = self._workflows.load(run_id).spec
        task_id, opener = spec.task_id, proposal_state.job_of(spec) if follow else None
        pause, answered_at = QUICKEST_POLL, clock.awake()
        deadline = answered_at + seconds
        while True:
            try:
                with self.database.autocommit() as connection:
                    # First, so that no event is missed.
                    status, stage = workflow_store.position(connection, run_id)
                    opening = opener and not proposal_state.settled(connection, run_id)
                    rows = log.after(connection, run_id, cursor, PAGE)
                    page = [
                        {
                            **event(row, task_id),
                            "payload": log.whole_payload(connection, row.payload),
                        }
                        for row in rows
                    ]
            except DatabaseDown:
                if clock.awake() > deadline:
                    raise
                self._wait_out_outage(run_id, answered_at)
                continue
            yield from page
            cursor, answered_at = rows[-1].cursor if rows else cursor, clock.awake()
            if len(rows) == PAGE:
                continue
            if not (opening or (follow and status.working)) or answered_at > deadline:
                return
            if changes:
                with suppress(DatabaseDown):
                    changes.poll(lambda: self.waiting_for(run_id))
            delivering = stage is Stage.DELIVER
            if self.stack:
                readiness.check_workers(self.engine, self.stack, needs_runner=not delivering)
            elif opener and opening:
                self._work_here([SYSTEM_JOB], opener)
            elif delivering:
                self._deliver_here(run_id)
            pause = QUICKEST_POLL if rows else min(SLOWEST_POLL, pause * 1.1)
            time.sleep(pause)

    def _wait_out_outage(self, run_id: str, since: float) -> None:
        """Sleep before a retry, or raise if the stack is down or the outage is too long."""
        if (self.stack and not self.stack.is_running()) or clock.awake() - since > OUTAGE_SECONDS:
            raise Unavailable(
                f"Postgres has gone away. {run_id} is kept, and goes on after `relay up`."
            )
        time.sleep(SLOWEST_POLL)

    def _deliver_here(self, run_id: str) -> None:
        """Run the delivery job in this process, for a machine that has no worker.

        If it waits its turn, that includes the deliveries before it.
        """
        with self.database.autocommit() as connection:
            ahead = workflow_store.awaited_by(connection, run_id)
        self._work_here([Stage.DELIVER], *ahead, run_id)

    def _work_here(self, kinds: Collection[str], *owners: str) -> None:
        from relay.worker.worker import Worker  # loads every handler

        offers = [routing.machine_queue(self.settings.home.machine_id)]
        with closing(Worker(self.engine, f"command-{os.getpid()}", offers)) as worker:
            for owner in owners:
                worker.work(kinds, owner)
