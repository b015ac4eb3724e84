"""What the command line, the Python API and triggers do to workflows."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from redis import RedisError

from relay.base import clock, limits
from relay.base.errors import LimitExceeded
from relay.contracts.events import Answer, HumanReplied, Request
from relay.contracts.spec import WorkflowSpec
from relay.contracts.values import clip
from relay.contracts.wording import Meaning
from relay.engine import outbox
from relay.engine.batch import Batch
from relay.engine.commits import Change
from relay.engine.steps import Engine, request_key
from relay.engine.views import Document, one_attention
from relay.reviews import store as review_store
from relay.store import artifacts
from relay.workflows import columns, events, signals
from relay.workflows import store as workflow_store
from relay.workflows.state import Stage, State
from relay.workflows.subject import WorkflowSubject

STOP_SECONDS, STOP_POLL_SECONDS = 10, 0.02
TITLE_LENGTH = 500


def create(
    engine: Engine,
    spec: WorkflowSpec,
    contract: bytes,
    *,
    keys: Sequence[str] = (),
    event: type[events.TaskCreated] = events.TaskCreated,
) -> str:
    """Start a workflow and return its id. If one of `keys` has started one, return that."""

    def plan(batch: Batch) -> str:
        earlier = workflow_store.launched(batch.connection, *keys) if keys else None
        return earlier or add(batch, spec, contract, next(iter(keys), None), event)

    run_id = engine.commit(plan)
    assert run_id
    return run_id


def add(
    batch: Batch,
    spec: WorkflowSpec,
    contract: bytes,
    key: str | None = None,
    event: type[events.TaskCreated] = events.TaskCreated,
) -> str:
    """Add a new workflow to a batch. Its id is `spec.run_id`, with a number if that is taken."""
    run_id = workflow_store.free_id(batch.connection, spec.run_id, spec.task_id)
    spec = spec.but(run_id=run_id, contract=artifacts.reference(run_id, contract))
    title = clip(batch.redactor.text(spec.title), TITLE_LENGTH)
    row = workflow_store.new_row(spec, title, key)
    update = batch.add(WorkflowSubject(run_id, spec, State()), row)
    update.change.write(columns.at_creation(spec, batch.redactor))
    update.change.attach("contract", contract)
    batch.apply(update, event(), "submission", "created")
    return run_id


@dataclass(frozen=True)
class WorkflowService:
    """Carries out one user's requests to workflows that exist."""

    engine: Engine
    user: str
    prepare_runner: Callable[[WorkflowSpec], None]
    """Called before a request that may start a job, to give the runner the task's secrets."""
    is_system_job: Callable[[str], bool]
    """System jobs take requests too, but have no spec to prepare for and no nodes."""

    def load(self, run_id: str) -> workflow_store.Workflow:
        with self.engine.database.autocommit() as connection:
            return workflow_store.load(connection, run_id)

    def cancel(self, run_id: str, reason: str, key: str | None) -> list[str]:
        """Cancel the workflow, and return the ids of its review runs for the caller to cancel."""
        self._stop(run_id, events.Cancelled(by=self.user, text=reason), key)
        with self.engine.database.autocommit() as connection:
            return [run.progress.id for run in review_store.runs_for(connection, run_id)]

    def pause(self, run_id: str, reason: str, key: str | None) -> None:
        self._stop(run_id, events.Paused(by=self.user, text=reason), key)

    def resume(self, run_id: str, reason: str = "", key: str | None = None) -> int | None:
        return self._request(run_id, events.Resumed(by=self.user, text=reason), key)

    def answer(self, kind: type[Answer], attention_id: str, text: str, key: str | None) -> Document:
        """Answer an Attention and return it. Giving the same answer twice changes nothing."""
        with self.engine.database.autocommit() as connection:
            run_id = one_attention(connection, attention_id)["workflow_run_id"]
        answer = kind(by=self.user, attention_id=attention_id, text=text)
        said = text if kind is HumanReplied else ""  # a grant with another reason is the same grant
        self._request(run_id, answer, f"{attention_id} {key or said}")
        with self.engine.database.autocommit() as connection:
            return one_attention(connection, attention_id)

    def signal(self, run_id: str, text: str, *, trusted: bool, key: str | None) -> Meaning:
        self.prepare_runner(self.load(run_id).spec)
        by = self.user if trusted else f"a message relayed by {self.user}"
        return signals.send(self.engine, run_id, text, by=by, trusted=trusted, key=key)

    def unblock_delivery(self, workflow: workflow_store.Workflow, *, as_verified: bool) -> bool:
        """Let delivery end after a person applied the change. False if none was pending.

        The workflow's own checks have not seen a merged change, so its receipt says `patch`.
        """
        state = workflow.state
        if state.stage is not Stage.DELIVER or state.status.final:
            return False
        if not state.status.working:
            applied = events.AppliedByHand(by=self.user, merged=not as_verified)
            self._request(workflow.spec.run_id, applied, None)
        return True

    def _request(self, run_id: str, request: Request, key: str | None) -> int | None:
        if len(request.text.encode()) > limits.REPLY:
            raise LimitExceeded(f"The text is over {limits.spell(limits.REPLY)}. Shorten it.")
        if not self.is_system_job(run_id):
            self.prepare_runner(self.load(run_id).spec)
        return self.engine.request(run_id, request, key)

    def _stop(self, run_id: str, request: Request, key: str | None) -> None:
        """Apply a pause or cancel, then wait for the jobs' leases to end, and their agents too."""
        claims, deadline = self._running_jobs(run_id), clock.awake() + STOP_SECONDS
        if isinstance(request, events.Paused) and self._is_new(run_id, request, key):
            self.engine.leases.suspend(claims)  # once paused, they may write nothing
        self.engine.request(run_id, request, key)
        with suppress(RedisError):
            while self.engine.leases.lapsed(claims) != claims and clock.awake() < deadline:
                time.sleep(STOP_POLL_SECONDS)

    def _running_jobs(self, run_id: str) -> list[outbox.JobClaim]:
        """The claims on its own job, and on those of its nodes and racers."""
        nodes = [] if self.is_system_job(run_id) else self.load(run_id).state.open_nodes
        with self.engine.database.autocommit() as connection:
            own = outbox.holder(connection, run_id)
        return [*filter(None, [own]), *(c for node in nodes for c in self._running_jobs(node))]

    def _is_new(self, run_id: str, request: Request, key: str | None) -> bool:
        """Whether its idempotency key is unused. The change that asks this writes nothing."""
        return key is None or self.engine.write(Change(run_id, key=request_key(request, key)))
