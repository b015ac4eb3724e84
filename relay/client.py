"""The Python API, which the command line and the MCP server use too."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relay.base import clock, documents
from relay.base.errors import Conflict, Refused, Unavailable
from relay.base.person import current as current_person
from relay.base.settings import Settings
from relay.contracts.amendment import AmendRequest
from relay.contracts.attention import Attention
from relay.contracts.config import Config
from relay.contracts.events import Answer, Request
from relay.contracts.proof import Proof
from relay.contracts.spec import Options, WorkflowSpec
from relay.contracts.values import listing
from relay.contracts.wait import Wait
from relay.contracts.wording import Meaning
from relay.engine import ownership, routing, runners
from relay.engine.steps import Engine
from relay.engine.views import Document, event, one_attention, open_attention
from relay.engine.wait_changes import WaitChanges
from relay.environment import network
from relay.ops import references
from relay.ops.manual import apply as manual_apply
from relay.ops.manual import checkout as manual_checkout
from relay.ops.manual import undo as manual_undo
from relay.ops.stack import control, readiness
from relay.ops.stack.layout import Layout
from relay.reviews.audit import audit_run
from relay.store import artifacts
from relay.store import events as log
from relay.store.audit import Audit
from relay.store.database import DatabaseDown
from relay.store.paging import Page
from relay.triggers import inbox
from relay.triggers import waits as system_job_waits
from relay.triggers.machine import is_system_job
from relay.worker.features import create_engine
from relay.workflows import audit, clearing, outcome, steering, views, waits
from relay.workflows import listing as workflow_listing
from relay.workflows import logs as workflow_logs
from relay.workflows import store as workflow_store
from relay.workflows.intake import amendment, submission
from relay.workflows.intake import reload as reloading
from relay.workflows.intake import rerun as rerunning
from relay.workflows.listing import Filter, Summary
from relay.workflows.outcome import Result
from relay.workflows.service import WorkflowService
from relay.workflows.state import Stage, Status
from relay.workflows.subject import WorkflowSubject

if TYPE_CHECKING:
    from relay.reviews.service import ReviewService
    from relay.workflows.intake import batch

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

    @property
    def proof(self) -> Proof:
        return self.result.proof


class Client:
    def __init__(self, engine: Engine, stack: Layout | None, person: str | None = None) -> None:
        """`person` is who starts and decides through it. Default: RELAY_USER, or the login."""
        self.engine, self.stack = engine, stack
        self.settings, self.database = engine.settings, engine.database
        self.person = person or current_person(engine.settings)
        self.on_foreign: ownership.Tell = lambda note: None
        """Called with a sentence each time that this person has acted on another's work."""

    @classmethod
    @contextmanager
    def connect(
        cls,
        settings: Settings | None = None,
        *,
        up: bool = False,
        runner: bool | None = None,
        migrate: bool = False,
        on_start: Callable[[], None] = lambda: None,
        notify: control.Notify | None = None,
        on_foreign: ownership.Tell = lambda note: None,
    ) -> Iterator["Client"]:
        """Use the given servers, or start the local stack. `up` starts workers in either case."""
        settings = settings or Settings.load()
        with settings.disk.blamed(), ExitStack() as stack:
            local = up or control.is_wanted(settings)
            if local:
                running = control.running(
                    settings, keep_up=up, runner=runner, on_start=on_start, notify=notify
                )
                settings = stack.enter_context(running)
            engine = stack.enter_context(closing(create_engine(settings)))
            if not local:
                engine.database.migrate() if migrate else engine.database.check_schema()
            client = cls(engine, Layout(settings.home) if local else None)
            client.on_foreign = on_foreign
            yield client

    @cached_property
    def reviews(self) -> "ReviewService":
        from relay.reviews.service import ReviewService  # loads every transport

        return ReviewService(self.engine, self.person, self.await_runner, self._tell)

    @cached_property
    def _workflows(self) -> WorkflowService:
        def prepare_runner(spec: WorkflowSpec) -> None:
            self.hand_over_secrets(spec.origin.root, spec.config)

        return WorkflowService(self.engine, self.person, prepare_runner, is_system_job)

    def delegate(
        self, task: Path | str, folder: Path | str = ".", options: Options | None = None
    ) -> str:
        """Submit a contract's file or an objective, and return the workflow's id."""
        return self.submit(
            submission.prepare(task, Path(folder), options or Options(), self.settings)
        )

    def submit(self, draft: submission.Draft, key: str | None = None) -> str:
        """A `key` that was used before returns that workflow's id."""
        self._prepare_to_start(draft.origin.root, draft.config)
        return submission.submit(self.engine, draft, self.person, key=key)

    def delegate_batch(
        self,
        tasks: Path | Sequence[str],
        folder: Path | str = ".",
        options: Options | None = None,
        *,
        again: "batch.Again | None" = None,
    ) -> "batch.BatchResult":
        """Submit the tasks of a list's file, or these objectives, as `relay run --batch` does."""
        from relay.workflows.intake import batch  # loads the Markdown parser

        checked = batch.check(*batch.read(tasks), Path(folder), options or Options(), self.settings)
        submitted = tuple(batch.submit(self.engine, checked, self.submit, again))
        return batch.BatchResult(tasks=submitted, skipped=checked.skipped)

    def amend(
        self,
        run_id: str,
        text: str,
        key: str | None = None,
        *,
        trusted: bool = True,
        api_confirmed: bool = False,
        notify: Callable[[str], None] = lambda text: None,
    ) -> str:
        """Continue a finished workflow in a new one, and return its id.

        Pass `trusted=False` unless a person wrote the text: the task's grants are then asked again.
        For a graph's node this is `rerun`.
        """
        spec = self._workflows.load(run_id).spec
        if spec.graph_id and not spec.is_racer:
            return self.rerun(
                run_id, text, key, trusted=trusted, api_confirmed=api_confirmed, notify=notify
            )
        given = {"text": text, "key": key, "trusted": trusted, "api_confirmed": api_confirmed}
        request = documents.validate(AmendRequest, given, "the amendment")
        with self.acting_on(run_id):
            started = amendment.start(
                self.engine,
                run_id,
                request,
                self.person,
                lambda spec: self._prepare_to_start(spec.origin.root, spec.config),
            )
        for notice in started.notices:
            notify(notice)
        return started.run_id

    def rerun(
        self,
        run_id: str,
        text: str | None = None,
        key: str | None = None,
        *,
        file: Path | str | None = None,
        trusted: bool = True,
        api_confirmed: bool = False,
        notify: Callable[[str], None] = lambda text: None,
    ) -> str:
        """Run a graph's node again, or its unpassed ones, and return the id of the graph that does.

        `text` is for the agent, and `file` is the graph's file after an edit.
        """
        read = submission.read(Path(file)) if file else None
        request = rerunning.RerunRequest(text, read, key, trusted, api_confirmed)
        with self.acting_on(rerunning.graph_of(self.engine, run_id)):
            started = rerunning.start(
                self.engine,
                run_id,
                request,
                self.person,
                lambda spec: self._prepare_to_start(spec.origin.root, spec.config),
            )
        for notice in started.notices:
            notify(notice)
        return started.run_id

    def _prepare_to_start(self, root: str, config: Config) -> None:
        if self.settings.signing_key_file:
            from relay.workflows import signing  # loads cryptography

            signing.signer(self.settings)  # a bad key is refused before any work is spent
        self.hand_over_secrets(root, config)
        self.await_runner()

    def wait(self, run_id: str, seconds: float = float("inf")) -> Workflow:
        """Wait until the workflow ends, needs a person or `seconds` pass, and return it."""
        for _ in self.timeline(run_id, follow=True, seconds=seconds):
            pass
        with self.database.autocommit() as connection:
            found = workflow_store.load(connection, run_id)
            attention = workflow_store.waiting_on(connection, run_id, found.state)[1].attention
        result = self.engine.redactor.json(outcome.result(found.spec, found.state).model_dump())
        status, redacted = found.state.status, Result.model_validate(result)
        wait = self.waiting_for(run_id)
        return Workflow(run_id, status, redacted, attention, found.receipt, found.envelope, wait)

    def await_runner(self) -> None:
        """Wait until the local runner has announced itself with this command's variables.

        Only for what starts work. Raises, with the cause, once a worker is known to keep crashing.
        """
        if self.stack:
            readiness.await_runner(self.engine, self.stack)
            self.engine.expects_runner = False

    def runner_is_starting(self) -> bool:
        """Whether the local runner is yet to announce itself with this command's variables."""
        return self.stack is not None and readiness.runner_is_starting(self.engine, self.stack)

    # Queries.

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
                "system_jobs": system_job_waits.listed(connection, limit),
                "attention": open_attention(connection),
                "runners": [m.document() for m in fleet if m.state is not runners.Health.GONE],
                "crashing": [asdict(loop) for loop in loops],
                "disk_problem": self.settings.current().disk.problem(),
            }

    def inbox(self, wanted: Filter | None = None, limit: int = 50) -> inbox.Inbox:
        """What needs a person, is ready to merge, has finished or is running: `limit` of each."""
        return inbox.read(self.engine, wanted or Filter(), limit)

    def workflows(
        self, wanted: Filter | None = None, limit: int = 50, after: str | None = None
    ) -> Page[Summary]:
        """The workflows that match, newest first. `after` is the last page's `next_cursor`."""
        with self.database.autocommit() as connection:
            redactor = self.engine.redactor
            return workflow_listing.page(connection, redactor, wanted or Filter(), after, limit)

    def resolve(self, text: str, *kinds: str, folder: Path | str = ".") -> references.Match:
        """Find the workflow, or the thing of one of `kinds`, that a prefix or `last` names."""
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
        what else it waits for.
        """
        task_id = self._workflows.load(run_id).spec.task_id
        pause, answered_at = QUICKEST_POLL, clock.awake()
        deadline = answered_at + seconds
        while True:
            try:
                with self.database.autocommit() as connection:
                    # First, so that no event is missed.
                    status, stage = workflow_store.position(connection, run_id)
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
            if not (follow and status.working) or answered_at > deadline:
                return
            if changes:
                with suppress(DatabaseDown):
                    changes.poll(lambda: self.waiting_for(run_id))
            delivering = stage is Stage.DELIVER
            if self.stack:
                readiness.check_workers(self.engine, self.stack, needs_runner=not delivering)
            elif delivering:
                self._deliver_here(run_id)
            pause = QUICKEST_POLL if rows else min(SLOWEST_POLL, pause * 1.1)
            time.sleep(pause)

    # Commands.

    def acting_on(self, subject_id: str) -> AbstractContextManager[None]:
        """A block that records an act. If the work is another person's, `on_foreign` hears."""
        return ownership.acting(self.database, subject_id, self.person, self._tell)

    def _tell(self, note: str) -> None:
        self.on_foreign(note)

    def cancel(self, run_id: str, reason: str = "", key: str | None = None) -> None:
        with self.acting_on(run_id):
            review_ids = self._workflows.cancel(run_id, reason, key)
        for review_id in review_ids:
            self._cancel_review(review_id)

    def pause(self, run_id: str, reason: str = "", key: str | None = None) -> None:
        with self.acting_on(run_id):
            self._workflows.pause(run_id, reason, key)

    def resume(
        self, run_id: str, reason: str = "", key: str | None = None, *, reload: bool = False
    ) -> int | None:
        """With `reload`, the workflow first takes up relay.toml as it is now."""
        service = self._workflows
        with self.acting_on(run_id):
            if not reload:
                return service.resume(run_id, reason, key)
            request = Request(by=service.user, text=reason)
            found = service.load(run_id)
            return reloading.resume(self.engine, found, request, key, service.prepare_runner)

    def answer(self, kind: type[Answer], attention_id: str, text: str, key: str | None) -> Document:
        """Answer an Attention and return it. Giving the same answer twice changes nothing."""
        with self.database.autocommit() as connection:
            owner = one_attention(connection, attention_id)["workflow_run_id"]
        with self.acting_on(owner):
            return self._workflows.answer(kind, attention_id, text, key)

    def steer(
        self, run_id: str, text: str, key: str | None = None, *, trusted: bool = True
    ) -> steering.Sent:
        """Send a message to the workflow's agent. Pass `trusted=False` if an agent wrote it."""
        event = steering.message(run_id, text, steering.author(self.person, trusted=trusted), key)
        self._workflows.prepare_runner(self._workflows.load(run_id).spec)
        with self.acting_on(run_id):
            return steering.send(
                self.engine, run_id, event, trusted=trusted, cancel_review=self._cancel_review
            )

    def signal(
        self, run_id: str, text: str, *, trusted: bool = True, key: str | None = None
    ) -> Meaning:
        """Act on free text. Pass `trusted=False` unless an operator wrote the text."""
        with self.acting_on(run_id):
            return self._workflows.signal(run_id, text, trusted=trusted, key=key)

    def apply(
        self,
        run_id: str,
        folder: Path | str,
        *,
        unaccepted: bool = False,
        merge: bool = False,
        check: bool = True,
        as_submitted: bool = False,
        notify: Callable[[str], None] = lambda text: None,
    ) -> list[str]:
        """Write the workflow's change to the workspace at `folder`, and return its paths.

        `merge` keeps edits that were made since. If that leaves conflict markers, Conflict says so.
        With `check`, a tree that the checks have not seen is written only once they pass on it.
        `as_submitted` gives them the task's PATH and other variables, in place of this process's.
        """
        found = self._workflows.load(run_id)
        request = manual_apply.Request(unaccepted, merge, check, notify, as_submitted)
        written = manual_apply.write(self.engine, found, Path(folder), request)
        with self.acting_on(run_id):
            clearing.record_write(self.engine, found, clearing.Cleared.APPLIED, self.person)
        if str(written.root) == found.spec.origin.root:
            pending = self._workflows.unblock_delivery(found, as_verified=written.as_verified)
            if pending and found.spec.origin.is_on(self.settings.home.machine_id):
                self.wait(run_id)
        if written.with_markers:
            marked = listing(written.with_markers, 20)
            raise Conflict(f"Written, with conflict markers to resolve in: {marked}.")
        return written.paths

    def undo(
        self, run_id: str, folder: Path | str, *, notify: Callable[[str], None] = lambda text: None
    ) -> list[str]:
        """Take the workflow's change out of the workspace at `folder`, and return the paths.

        Later edits stay. If any is in the way, Conflict names it and nothing is written.
        """
        found = self._workflows.load(run_id)
        if paths := manual_undo.take_back(self.engine, found, Path(folder), notify):
            with self.acting_on(run_id):
                clearing.record_write(self.engine, found, clearing.Cleared.UNDONE, self.person)
        return paths

    def checkout(
        self, run_id: str, folder: Path | str | None = None, *, attempt: int | None = None
    ) -> manual_checkout.Worktree:
        """Put an attempt's work, by default the newest, in a Git worktree at `folder`."""
        return manual_checkout.make(self.engine, run_id, Path(folder) if folder else None, attempt)

    def dismiss(self, run_id: str) -> bool:
        """Take an ended workflow or review run out of the inbox. False if it was not there."""
        owner = self.reviews.get(run_id).conversation_id if run_id.startswith("run_") else run_id
        with self.acting_on(owner):
            return clearing.dismiss(self.engine, run_id, self.person)

    def hand_over(self, *names: str) -> None:
        """Give the local stack these variables of this command, until it goes down."""
        if self.stack:
            self.settings.home.hand_over({n: os.environ[n] for n in names if os.environ.get(n)})

    def hand_over_secrets(self, root: str, config: Config) -> None:
        names = [*config.secrets.names, *network.secret_names(network.variables(os.environ))]
        self.engine.redactor.learn(os.environ.get(name, "") for name in names)
        if self.stack and names:
            control.hand_over_secrets(self.settings, root, names)
        self.engine.expects_runner = self.runner_is_starting()

    def _cancel_review(self, run_id: str) -> None:
        """Cancel a workflow's review run. Whose work that is has been said already."""
        replace(self.reviews, on_foreign=lambda note: None).cancel(run_id)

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
        from relay.worker.worker import Worker  # loads every handler

        with self.database.autocommit() as connection:
            ahead = workflow_store.awaited_by(connection, run_id)
        offers = [routing.machine_queue(self.settings.home.machine_id)]
        with closing(Worker(self.engine, f"command-{os.getpid()}", offers)) as worker:
            for owner in (*ahead, run_id):
                worker.work([Stage.DELIVER], owner)
