"""What a person can do to a subject now, and the mark by which a stale page is known."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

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
from relay_web.watch.actions import buttons
from relay_web.watch.actions.buttons import Button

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


class Offers:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._of_version = lru_cache(REMEMBERED)(self._of_workflow)  # every poll asks for each row

    def current(self, subject: str) -> Offer:
        if subject.startswith("run_"):
            return Offer("", others=(buttons.DISMISS,))
        if is_system_job(subject):
            return self._of_system_job(subject)
        table = workflows.c
        facts = select(func.relay_version_of(subject), clearing.holds(*Finish), table.cleared)
        with self._engine.database.autocommit() as connection:
            if not (row := connection.execute(facts.where(table.run_id == subject)).first()):
                raise NotFound(f"There is no workflow {subject}.")
        return self._of_version(subject, *row)

    def shown(
        self, subject: str, attention_id: str | None, updated_at: str | None, full: bool
    ) -> Offer | None:
        """The part for one card or row. None if the subject has moved on since that was read."""
        try:
            offer = self.current(subject)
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
        yield f"git merge {spec.origin.branch}"
    elif spec.origin.mirror and state.status is Status.COMPLETED and state.work:
        yield f"relay apply {spec.run_id}  # in a clone"
