"""The client's calls that only read."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relay.base.errors import Refused
from relay.client.base import ClientBase
from relay.contracts.wait import Wait
from relay.engine import routing, runners
from relay.engine.views import Document, event, open_attention
from relay.reviews.audit import audit_run
from relay.store import artifacts
from relay.store import events as log
from relay.store.audit import Audit
from relay.store.paging import Page
from relay.triggers import waits as system_job_waits
from relay.workflows import audit, views, waits
from relay.workflows import listing as workflow_listing
from relay.workflows import logs as workflow_logs
from relay.workflows import store as workflow_store
from relay.workflows.listing import Filter, Summary
from relay.workflows.subject import WorkflowSubject

if TYPE_CHECKING:
    from relay.ops.references import Match
    from relay.triggers.inbox import Inbox


class Queries(ClientBase):
    def status(self, limit: int) -> Document:
        loops = self.stack.crash_loops() if self.stack else []
        with self.database.autocommit() as connection:
            fleet = runners.fleet(connection, self.settings.lease_seconds)
            if any(loop.process == routing.RUNNER for loop in loops):  # its announcement is stale
                fleet = [m for m in fleet if m.runner.name != self.settings.home.machine_name]
            return {
                "database": self.database.name,
                "home": str(self.settings.home.path),
                **views.overview(connection, limit, self.settings.lease_seconds),
                "system_jobs": system_job_waits.listed(
                    connection, limit, self.settings.lease_seconds
                ),
                "attention": open_attention(connection),
                "runners": [m.document() for m in fleet if m.state is not runners.Health.GONE],
                "crashing": [asdict(loop) for loop in loops],
                "disk_problem": self.settings.current().disk.problem(),
            }

    def inbox(self, wanted: Filter | None = None, limit: int = 50) -> "Inbox":
        """What needs a person, is ready to merge, has finished or is running: `limit` of each."""
        from relay.triggers import inbox  # loads schedules and sources

        return inbox.read(self.engine, wanted or Filter(), limit)

    def workflows(
        self, wanted: Filter | None = None, limit: int = 50, after: str | None = None
    ) -> Page[Summary]:
        """The workflows that match, newest first. `after` is the last page's `next_cursor`."""
        with self.database.autocommit() as connection:
            return workflow_listing.page(connection, self.engine, wanted or Filter(), after, limit)

    def resolve(self, text: str, *kinds: str, folder: Path | str = ".") -> "Match":
        """Find the workflow, or the thing of one of `kinds`, that a prefix or `last` names."""
        from relay.ops import references  # builds its queries as it loads

        wanted = [references.KINDS[kind] for kind in kinds or ["workflow"]]
        with self.database.autocommit() as connection:
            found = references.resolve(connection, wanted, text, self.person, Path(folder))
        return references.Match(found.id, self.engine.redactor.text(found.about))

    def workflow(self, run_id: str, limit: int = 100) -> Document:
        wait = self.waiting_for(run_id)
        with self.database.autocommit() as connection:
            view = views.workflow(connection, run_id, self.engine.redactor, limit, wait)
            envelope = view["receipt"] and workflow_store.load(connection, run_id).envelope
        return {**view, "envelope": envelope}

    def waiting_for(self, run_id: str) -> Wait | None:
        """What holds the workflow up, other than a person."""
        with self.database.autocommit() as connection:
            return waits.of_one(connection, run_id, self.settings.lease_seconds)

    def envelope(self, run_id: str) -> dict[str, Any]:
        """Return the workflow's signed receipt, or raise Refused with the reason it has none."""
        found = self._workflows.load(run_id)
        if found.receipt is None:
            raise Refused(f"{run_id} is {found.state.status}. It gets its receipt when it ends.")
        if found.envelope is None:
            why = found.unsigned or "It ended under a Relay that did not sign receipts."
            raise Refused(f"The receipt of {run_id} is not signed. {why}")
        return found.envelope

    def recent_events(
        self, run_id: str, limit: int, *, control_only: bool = False
    ) -> list[Document]:
        subject = self.engine.load(run_id)
        task_id = subject.spec.task_id if isinstance(subject, WorkflowSubject) else None
        with self.database.autocommit() as connection:
            rows = log.newest(connection, run_id, limit, control_only=control_only)
        return [event(row, task_id) for row in rows]

    def artifact(self, reference: str) -> bytes:
        with self.database.autocommit() as connection:
            return artifacts.get(connection, reference)

    def patch(self, run_id: str) -> bytes:
        work = self._workflows.load(run_id).state.work
        return self.artifact(work.patch) if work else b""

    def logs(
        self,
        run_id: str,
        name: str | None = None,
        *,
        attempt: int | None = None,
        every_run: bool = False,
    ) -> list[workflow_logs.Log]:
        """The whole output of the agents and the checks, or only the newest log with this name.

        `every_run` adds the checks' earlier tries, and their runs on other trees.
        """
        with self.database.autocommit() as connection:
            found = workflow_logs.find(connection, run_id, name, attempt)
            return [each.read(connection) for each in found if name or every_run or each.is_main]

    def verify(self, run_id: str, receipt: Mapping[str, Any] | None = None) -> Audit:
        check = audit_run if run_id.startswith("run_") else audit.audit
        return check(self.database, self.settings.home.machine_id, run_id, receipt)
