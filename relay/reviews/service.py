"""Asks another model: routes a request to a transport, and follows its run."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from redis import RedisError

from relay.base import clock
from relay.base.errors import Refused, RelayError, Unavailable
from relay.contracts.config import Config
from relay.contracts.conversation import Context, ConversationSpec, Transport
from relay.contracts.events import Request
from relay.contracts.values import Record, timestamp
from relay.engine import outbox, ownership, routing
from relay.engine.steps import Engine
from relay.engine.wait_changes import WaitChanges
from relay.reviews import diagnosis, history, machine, runs, waits
from relay.reviews import store as review_store
from relay.reviews.intake import Ask, output_dir_of, pack
from relay.reviews.runs import PackedPrompt
from relay.reviews.transport_choice import TransportChoice
from relay.reviews.views import Run, show
from relay.store.database import DatabaseDown
from relay.transports import registry
from relay.transports.registry import AGENT_TRANSPORTS, TRANSPORTS
from relay.workspace import project
from relay.workspace.git import store_of
from relay.workspace.snapshot import workspace_key

POLL_SECONDS = 0.1
OUTAGE_SECONDS = 120


class Conversation(Record):
    version: int = 1
    id: str
    provider: Transport
    provider_conversation_id: str | None
    bridge_session_id: str | None
    bridge_tab_id: int | None
    workspace_root: str
    created_at: str
    updated_at: str
    closed_at: str
    retention: str
    """What is still kept after the conversation is closed."""


@dataclass
class ReviewService:
    engine: Engine
    user: str
    await_runner: Callable[[], None]
    on_foreign: ownership.Tell = lambda note: None
    hand_over_secrets: Callable[[str, Config], None] = lambda root, config: None

    def submit(self, ask: Ask, parcel: PackedPrompt | None = None, panel: str | None = None) -> Run:
        """Queue a run, which goes on whether or not the caller stays."""
        settings, key = self.engine.settings, _key(ask)
        parcel = self._with_history(ask, parcel or pack(ask, settings=settings, person=self.user))
        request = parcel.request(
            settings.home.machine_id,
            settings.base_urls(),
            model=ask.model,
            timeout=ask.timeout,
            output_dir=output_dir_of(ask),
            asked_of=(ask.transport, ask.conversation_id),
            panel=panel,
        )
        if plan := request.reproduce:
            self.hand_over_secrets(plan.origin.root, plan.config)
        with self.engine.database.begin() as connection:
            run_id = runs.find_repeat(connection, key, request)  # it needs no transport to be ready
        return self.get(
            run_id
            or runs.submit(
                self.engine,
                self.route(ask).but(person=self.user, project=project.at(ask.workspace_root)),
                parcel,
                request,
                api_confirmed=ask.api_confirmed,
                key=key,
            )
        )

    def submit_panel(
        self, ask: Ask, transports: Sequence[Transport], parcel: PackedPrompt | None = None
    ) -> list[Run]:
        """Queue one run per transport, on the same bytes. If one cannot be asked, none is."""
        if ask.model or ask.conversation_id:
            raise Refused(
                "A panel cannot name a model or a conversation: each belongs to one transport."
            )
        key, parcel = (
            ask.idempotency_key,
            parcel or pack(ask, settings=self.engine.settings, person=self.user),
        )
        members = [
            ask.but(transport=t, idempotency_key=key and f"{key}:{t}")
            for t in dict.fromkeys(transports)
        ]
        for member in members:
            self.route(member)
        parcel = self._with_history(ask, parcel)
        panel = _key(ask) or runs.new_id("panel")  # a repeat adds the members that are missing
        return [self.submit(member, parcel, panel) for member in members]

    def get(self, run_id: str) -> Run:
        with self.engine.database.begin() as connection:
            wait = waits.of_one(connection, run_id, self.engine.settings.lease_seconds)
            return show(connection, run_id, self.engine.redactor, wait)

    def wait(
        self, run_id: str, seconds: float = float("inf"), changes: WaitChanges | None = None
    ) -> Run:
        """Wait until the run ends or `seconds` pass, and return it."""
        deadline, answered_at = clock.awake() + seconds, clock.awake()
        while True:
            try:
                with self.engine.database.autocommit() as connection:
                    status = review_store.load_run(connection, run_id).progress.status
                if status.final or (answered_at := clock.awake()) >= deadline:
                    return self.get(run_id)
                if changes:
                    changes.poll(lambda: self.get(run_id).waiting_for)
            except DatabaseDown:
                if clock.awake() > min(deadline, answered_at + OUTAGE_SECONDS):
                    raise
            time.sleep(POLL_SECONDS)

    def cancel(self, run_id: str) -> Run:
        """Cancel a run; no later answer is accepted. A run that has ended is returned as it is."""
        before = self.get(run_id)
        with self.engine.database.begin() as connection:
            holder = outbox.holder(connection, before.conversation_id)
        cancelled = machine.RunCancelled(by=self.user, run_id=run_id)
        self._request(before.conversation_id, cancelled, key=run_id)
        with suppress(RelayError, RedisError):  # a live holder tells the provider itself
            if not before.status.final and (holder is None or self.engine.leases.lapsed([holder])):
                self._abandon(run_id)
        return self.get(run_id)

    def workspace_of(self, name: str) -> Path:
        """Where a run's or a conversation's files came from."""
        if name.startswith("run_"):
            return Path(self.get(name).attachment_manifest.workspace_root)
        return Path(self._load(name).spec.workspace_root)

    def close(self, conversation_id: str) -> Conversation:
        """Cancel a conversation's unfinished runs and close its browser tab. Nothing is deleted."""
        self._load(conversation_id)
        self._request(conversation_id, machine.Closed(by=self.user), key="close")
        found = self._load(conversation_id)
        spec, thread = found.spec, found.state.thread
        transport = TRANSPORTS[spec.transport]
        retention = f"{transport.retention} Relay keeps its own record."
        tab = thread if transport.close_tab else None
        try:
            if tab and transport.close_tab:
                transport.close_tab(self.engine.settings, tab, conversation_id)
        except RelayError as error:
            retention += f" Its tab is still open: {error}"
        return Conversation(
            id=spec.id,
            provider=spec.transport,
            provider_conversation_id=thread.id if thread else None,
            bridge_session_id=tab.id if tab else None,
            bridge_tab_id=tab.tab_id if tab else None,
            workspace_root=spec.workspace_root,
            created_at=timestamp(found.created_at),
            updated_at=timestamp(found.updated_at),
            closed_at=timestamp(found.closed_at or found.updated_at),
            retention=retention,
        )

    def cited_files(self, run_id: str) -> dict[str, bytes]:
        with self.engine.database.begin() as connection:
            return runs.citable_files(connection, review_store.load_run(connection, run_id))

    def route(self, ask: Ask) -> ConversationSpec:
        """Return the conversation for a request, or raise if it cannot be sent.

        A named transport is never swapped, and its flag is checked before its availability.
        """
        if ask.conversation_id:
            found = self._load(ask.conversation_id)
            spec, state = found.spec, found.state
            if ask.transport not in (None, spec.transport):
                raise Refused(
                    f"{spec.id} is on `{spec.transport}`. "
                    f"Open a new conversation for `{ask.transport}`."
                )
        else:
            spec = ConversationSpec(
                id=runs.new_id("conv"),
                transport=ask.transport or self._choice.automatic(ask),
                workspace_root=str(ask.workspace_root.resolve()),
                machine=self.engine.settings.home.machine_id,
            )
            state = machine.ConversationState()
        machine.admit(spec, state, api_confirmed=ask.api_confirmed)
        self._choice.require(spec.transport, ask)
        return spec

    def reviewers(
        self, named: Transport | None, *, api_confirmed: bool, context: Context = "files"
    ) -> list[Transport]:
        """Return the transports for a review gate: the named one, or each agent that is ready."""
        ready, problems = [], []
        for transport in [named] if named else sorted(t.name for t in AGENT_TRANSPORTS):
            try:
                self.route(
                    Ask(text="-", transport=transport, api_confirmed=api_confirmed, context=context)
                )
                ready.append(transport)
            except Unavailable as error:
                problems.append(str(error))
        if not ready:
            raise Unavailable(f"No one can review the task. {' '.join(problems)}")
        return ready

    def _with_history(self, ask: Ask, parcel: PackedPrompt) -> PackedPrompt:
        store = store_of(self.engine.settings.home)
        with self.engine.database.begin() as connection:
            return history.for_ask(connection, store, parcel, ask, self.user)

    def _request(self, conversation_id: str, request: Request, key: str) -> None:
        with ownership.acting(self.engine.database, conversation_id, self.user, self.on_foreign):
            self.engine.request(conversation_id, request, key)

    def diagnose(self) -> dict[str, Any]:
        return diagnosis.report(self.engine.settings, self._runners())

    def _abandon(self, run_id: str) -> None:
        with self.engine.database.begin() as connection:
            run = review_store.load_run(connection, run_id)
        conversation, settings = self._load(run.conversation_id), self.engine.settings.current()
        if run.progress.mark:
            settings = settings.with_base_urls(run.request.base_urls)
            client = registry.client(conversation.spec.transport, settings)
            client.abandon(conversation.state.thread, run.progress.mark)

    @property
    def _choice(self) -> TransportChoice:
        return TransportChoice(self.engine.settings, self._runners)

    def _runners(self) -> list[routing.Runner]:
        self.await_runner()
        with self.engine.database.begin() as connection:
            return self.engine.live_runners(connection)

    def _load(self, conversation_id: str) -> review_store.Conversation:
        with self.engine.database.begin() as connection:
            return review_store.load(connection, conversation_id)


def _key(ask: Ask) -> str | None:
    """Prefix the idempotency key with its workspace, which also keeps it from the review gate's."""
    return (
        ask.idempotency_key
        and f"{workspace_key(ask.workspace_root.resolve())}:{ask.idempotency_key}"
    )
