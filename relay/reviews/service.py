"""Asks another model: routes a request to a transport, and follows its run."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from redis import RedisError

from relay.base.errors import Refused, RelayError, Unavailable
from relay.contracts.conversation import ConversationSpec, Record, Transport
from relay.contracts.values import timestamp
from relay.engine import outbox, routing
from relay.engine.steps import Engine
from relay.reviews import machine, runs
from relay.reviews import store as review_store
from relay.reviews.asking import Ask, output_dir_of, pack
from relay.reviews.runs import Parcel
from relay.reviews.views import Run, show
from relay.store.database import DatabaseDown
from relay.transports import registry
from relay.transports.chrome_bridge.transport import ChromeBridge
from relay.workspace.snapshot import workspace_key

POLL_SECONDS = 0.1
OUTAGE_SECONDS = 120
RETENTION = {
    Transport.CHROME_BRIDGE: "The chat and its uploads stay in your ChatGPT account.",
    Transport.ORACLE_BROWSER: "The chat stays in your ChatGPT account, and in Oracle.",
    Transport.ORACLE_API: "Oracle keeps its session, and the provider what its policy says.",
    Transport.RESPONSES: "The responses stay at the provider; at OpenAI, for 30 days or more.",
    Transport.CODEX: "OpenAI keeps the requests as long as its API data policy says.",
    Transport.CLAUDE: "Anthropic keeps the requests as long as its API data policy says.",
}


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
    """What stays behind once it is closed."""


@dataclass
class ReviewService:
    engine: Engine
    user: str
    await_runner: Callable[[], None]

    def submit(self, ask: Ask, parcel: Parcel | None = None) -> Run:
        """Queue a run, which goes on whether or not the caller stays."""
        settings, parcel, key = self.engine.settings, parcel or pack(ask), _key(ask)
        request = parcel.request(
            settings.home.machine_id,
            settings.base_urls(),
            model=ask.model,
            timeout=ask.timeout,
            output_dir=output_dir_of(ask),
            asked_of=(ask.transport, ask.conversation_id),
        )
        with self.engine.database.begin() as connection:
            run_id = runs.earlier(connection, key, request)  # it needs no transport to be ready
        return self.get(
            run_id
            or runs.submit(
                self.engine,
                self.route(ask),
                parcel,
                request,
                api_confirmed=ask.api_confirmed,
                key=key,
            )
        )

    def submit_panel(
        self, ask: Ask, transports: Sequence[Transport], parcel: Parcel | None = None
    ) -> list[Run]:
        """The same bytes go to each member. If one cannot be asked, none is."""
        if ask.model or ask.conversation_id:
            raise Refused(
                "A panel cannot name a model or a conversation: each belongs to one transport."
            )
        key, parcel = ask.idempotency_key, parcel or pack(ask)
        members = [
            ask.but(transport=t, idempotency_key=key and f"{key}:{t}")
            for t in dict.fromkeys(transports)
        ]
        for member in members:
            self.route(member)
        return [self.submit(member, parcel) for member in members]

    def get(self, run_id: str) -> Run:
        with self.engine.database.begin() as connection:
            return show(connection, run_id, self.engine.redactor)

    def wait(self, run_id: str, seconds: float = float("inf")) -> Run:
        """The run once it has ended, or as it stands when the time is up."""
        deadline, answered_at = time.monotonic() + seconds, time.monotonic()
        while True:
            try:
                run, answered_at = self.get(run_id), time.monotonic()
                if run.status.final or answered_at >= deadline:
                    return run
            except DatabaseDown:
                if time.monotonic() > min(deadline, answered_at + OUTAGE_SECONDS):
                    raise
            time.sleep(POLL_SECONDS)

    def cancel(self, run_id: str) -> Run:
        """Final: no later answer is taken. A run that has ended is returned as it is."""
        before = self.get(run_id)
        with self.engine.database.begin() as connection:
            holder = outbox.holder(connection, before.conversation_id)
        self.engine.request(
            before.conversation_id, machine.RunCancelled(by=self.user, run_id=run_id), key=run_id
        )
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
        """Cancel its unfinished runs and close its browser tab. Nothing is deleted anywhere."""
        self._load(conversation_id)
        self.engine.request(conversation_id, machine.Closed(by=self.user), key="close")
        found = self._load(conversation_id)
        spec, thread = found.spec, found.state.thread
        retention = f"{RETENTION[spec.transport]} Relay keeps its own record."
        tab = thread if spec.transport is Transport.CHROME_BRIDGE else None
        try:
            if tab:
                self._bridge().close(tab, conversation_id)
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
            return runs.citable(connection, review_store.load_run(connection, run_id))

    def route(self, ask: Ask) -> ConversationSpec:
        """A named transport is used or refused, never swapped; its flag is checked first."""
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
                transport=ask.transport or self._automatic(ask),
                workspace_root=str(ask.workspace_root.resolve()),
                machine=self.engine.settings.home.machine_id,
            )
            state = machine.ConversationState()
        machine.admit(spec, state, api_confirmed=ask.api_confirmed)
        if spec.transport is Transport.ORACLE_BROWSER and not ask.allow_focus_steal:
            raise Refused(
                "`oracle_browser` opens a window. "
                "Allow that with --allow-focus-steal (allow_focus_steal)."
            )
        if ask.kind == "image" and spec.transport is not Transport.CHROME_BRIDGE:
            raise Refused("Only `chrome_bridge` makes images.")
        self._require(spec.transport)
        return spec

    def reviewers(self, named: Transport | None, *, api_confirmed: bool) -> list[Transport]:
        """For a task's review gate: the named transport, or each agent that can review."""
        ready, problems = [], []
        for transport in [named] if named else [Transport.CLAUDE, Transport.CODEX]:
            try:
                self.route(Ask(text="-", transport=transport, api_confirmed=api_confirmed))
                ready.append(transport)
            except Unavailable as error:
                problems.append(str(error))
        if not ready:
            raise Unavailable(f"No one can review the task. {' '.join(problems)}")
        return ready

    def _require(self, transport: Transport) -> None:
        """Raise, with the fix, unless the transport can take a run now."""
        if transport.in_browser:
            registry.provider(transport, self.engine.settings.current()).version()
        elif problem := routing.transport_problem(transport, self._runners()):
            raise Unavailable(f"`{transport}` is not available. {problem}")

    def diagnose(self) -> dict[str, Any]:
        bridge, runners = self._bridge().diagnose(), self._runners()

        def offered(transport: Transport, problem_field: str) -> dict[str, Any]:
            if problem := routing.transport_problem(transport, runners):
                return {"available": False, problem_field: problem}
            runner, offer = next(
                (r, o)
                for r in runners
                for o in r.transports
                if o.name == transport and not o.problem
            )
            return {"available": True, "version": offer.version, "origin": runner.name}

        codex = offered(Transport.CODEX, "install")
        preferred = "codex" if codex["available"] else "none"
        if bridge["available"] or bridge["installed"]:
            preferred = "chrome_bridge" if bridge["available"] else "chrome_bridge_unavailable"
        return {
            "preferred": preferred,
            "focusSafety": "Only oracle_browser takes the focus, and it needs allow_focus_steal.",
            "chromeBridge": bridge,
            "codex": codex,
            "claude": offered(Transport.CLAUDE, "install"),
            "responses": offered(Transport.RESPONSES, "reason"),
            "oracle": {**offered(Transport.ORACLE_API, "install"), "explicitOnly": True},
        }

    def _automatic(self, ask: Ask) -> Transport:
        if ask.kind == "image" or self._bridge().installed():
            return Transport.CHROME_BRIDGE
        if problem := routing.transport_problem(Transport.CODEX, self._runners()):
            raise Unavailable(
                f"No transport is chosen by itself here. {problem} Or install Chrome Bridge, or "
                "name a --transport: claude, responses, oracle_api or oracle_browser."
            )
        return Transport.CODEX

    def _abandon(self, run_id: str) -> None:
        with self.engine.database.begin() as connection:
            run = review_store.load_run(connection, run_id)
        talk, settings = self._load(run.conversation_id), self.engine.settings.current()
        if run.progress.mark:
            provider = registry.provider(
                talk.spec.transport, settings.with_base_urls(run.request.base_urls)
            )
            provider.abandon(talk.state.thread, run.progress.mark)

    def _runners(self) -> list[routing.Runner]:
        self.await_runner()
        with self.engine.database.begin() as connection:
            return self.engine.live_runners(connection)

    def _bridge(self) -> ChromeBridge:
        return registry.bridge(self.engine.settings)

    def _load(self, conversation_id: str) -> review_store.Conversation:
        with self.engine.database.begin() as connection:
            return review_store.load(connection, conversation_id)


def _key(ask: Ask) -> str | None:
    """A key holds within one workspace, and cannot collide with the review gate's."""
    return (
        ask.idempotency_key
        and f"{workspace_key(ask.workspace_root.resolve())}:{ask.idempotency_key}"
    )
