"""What a person can do to a subject now, and the mark by which a stale page is known."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from flask import g
from sqlalchemy import func, select

from relay.base.errors import NotFound, UnreadableRecord
from relay.contracts.values import timestamp
from relay.engine.steps import Engine
from relay.store.tables import workflows
from relay.triggers.machine import is_system_job
from relay.workflows import clearing
from relay.workflows import store as workflow_store
from relay.workflows.clearing import Cleared
from relay.workflows.columns import Finish
from relay.workflows.state import Status
from relay.workflows.store import Workflow
from relay.workspace import merged
from relay_web.watch.actions import buttons
from relay_web.watch.actions.buttons import Button

Facts = tuple[int, bool | None, str | None]
"""A workflow's version, whether it is in the inbox, and what was last done with its result."""
REMEMBERED = 2000
COVERS = {buttons.REPLY: buttons.STEER, buttons.REJECT: buttons.CANCEL}
"""An answer that does much the same as another button, which is then left out."""
ONLY_ON_ITS_PAGE = (buttons.STEER, buttons.AMEND)


@dataclass(frozen=True)
class Offer:
    seen: str
    """Differs whenever the buttons would act on something else."""
    answers: tuple[Button, ...] = ()
    """To its open Attention."""
    others: tuple[Button, ...] = ()
    commands: tuple[str, ...] = ()
    """Next steps that need a terminal."""
    attention_id: str | None = None
    person: str | None = None
    patch: str | None = None
    rests_since: str | None = None
    """Its `updated_at`, unless it is working."""

    @property
    def buttons(self) -> tuple[Button, ...]:
        return (*self.answers, *self.others)


def expect(engine: Engine, subjects: Collection[str]) -> None:
    """Read in one query what this request's cards would ask for one by one."""
    g.offer_facts = _facts(engine, subjects)


def _facts(engine: Engine, run_ids: Collection[str]) -> dict[str, Facts]:
    table = workflows.c
    facts = (func.relay_version_of(table.run_id), clearing.holds(*Finish), table.cleared)
    with engine.database.autocommit() as connection:
        rows = connection.execute(select(table.run_id, *facts).where(table.run_id.in_(run_ids)))
        return {run_id: (version, listed, cleared) for run_id, version, listed, cleared in rows}


class Offers:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._of_version = lru_cache(REMEMBERED)(self._of_workflow)  # every poll asks for each row

    def current(self, subject: str, known: Facts | None = None) -> Offer:
        if subject.startswith("run_"):
            return Offer("", others=(buttons.DISMISS,))
        if is_system_job(subject):
            return self._of_system_job(subject)
        if not (facts := known or _facts(self._engine, [subject]).get(subject)):
            raise NotFound(f"There is no workflow {subject}.")
        return self._of_version(subject, *facts)

    def shown(
        self, subject: str, attention_id: str | None, updated_at: str | None, full: bool
    ) -> Offer | None:
        """The part for one card or row. None if the subject has moved on since that was read."""
        try:
            offer = self.current(subject, g.get("offer_facts", {}).get(subject))
        except (NotFound, UnreadableRecord):  # one such row must not fail a list
            return None
        if attention_id:
            return replace(offer, others=()) if attention_id == offer.attention_id else None
        if offer.rests_since not in (None, updated_at):
            return None
        others = tuple(each for each in offer.others if full or each not in ONLY_ON_ITS_PAGE)
        commands = () if offer.attention_id else offer.commands
        return replace(offer, answers=(), others=others, commands=commands)

    def _of_system_job(self, subject: str) -> Offer:
        if (attention := self._engine.load(subject).attention) is None:
            return Offer("")
        answers, commands = buttons.answering(subject, attention)
        attention_id = attention.attention_id
        return Offer(attention_id, tuple(answers), (), tuple(commands), attention_id)

    def _of_workflow(
        self, run_id: str, version: int, is_listed: bool | None, cleared: str | None
    ) -> Offer:
        with self._engine.database.autocommit() as connection:
            found = workflow_store.load(connection, run_id)
        spec, state = found.spec, found.state
        offer = Offer(
            seen=f"version {version}",
            person=spec.person,
            patch=state.work.patch if state.work else None,
            rests_since=timestamp(found.updated_at),
        )
        if state.status.final:
            landed = bool(state.delivered and state.delivered.mode == "apply")
            is_written = cleared == Cleared.APPLIED or (landed and cleared != Cleared.UNDONE)
            others = buttons.ended(spec, state, is_written=is_written, is_listed=bool(is_listed))
            commands = () if cleared else tuple(_to_take_it(found))
            return replace(offer, others=tuple(others), commands=commands)
        offer = replace(offer, others=tuple(buttons.unended(spec, state)))
        if state.attention:
            answers, steps = buttons.answering(run_id, state.attention)
            covered = {*answers, *map(COVERS.get, answers)}
            return replace(
                offer,
                seen=state.attention.attention_id,
                attention_id=state.attention.attention_id,
                answers=tuple(buttons.worded(answers, spec, state)),
                others=tuple(each for each in offer.others if each not in covered),
                commands=tuple(steps),
            )
        if state.status.working:  # its version changes with every call to a model
            return replace(offer, seen=f"working {state.attention_count}", rests_since=None)
        return offer


def _to_take_it(found: Workflow) -> Iterator[str]:
    """The command for a change that no button can bring into a working tree."""
    spec, state = found.spec, found.state
    if state.delivered and state.delivered.commit:
        origin, commit = spec.origin, state.delivered.commit
        yield f"git merge {origin.branch}" if origin.mirror else merged.command(origin.root, commit)
    elif spec.origin.mirror and state.status is Status.COMPLETED and state.work:
        yield f"relay apply {spec.run_id}  # in a clone"
