"""Brings a person's messages to the agent of a running attempt, and knows which it has heard."""

from collections.abc import Callable
from contextlib import suppress

from relay.base.errors import Fenced
from relay.contracts.authorization import UNREPEATABLE_FLAGS
from relay.executors.base import Message, MessageSender, Transcript
from relay.store.database import DatabaseDown
from relay.workflows import events
from relay.workflows.jobs import prompt
from relay.workflows.jobs.context import Job
from relay.workflows.rules import steering
from relay.workflows.state import State


class MessageWaiting(Fenced):
    """The executor must stop to be told a message. The job keeps its claim, and goes on."""


class Steers:
    """The messages of one run of an executor, whose prompt was made from `state`."""

    def __init__(self, job: Job, state: State, was_answered: Callable[[], bool]) -> None:
        self._job, self._was_answered = job, was_answered
        session = state.attempts[-1].resumes
        self._in_prompt = {steer.id for steer in steering.new_to(session, state)}
        self._sent = {steer.id for steer in state.steers}
        self._heard = frozenset(self._sent - self._in_prompt)
        self._send: MessageSender | None = None

    @property
    def heard(self) -> tuple[str, ...]:
        return tuple(sorted(self._heard))

    def send_through(self, send: MessageSender) -> None:
        self._send = send

    def confirm(self, *steer_ids: str) -> None:
        self._heard = self._heard.union(steer_ids)

    def confirm_prompt(self) -> None:
        self.confirm(*self._in_prompt)

    def held_by(self, transcript: Transcript) -> tuple[str, ...]:
        """The messages that an agent will know if it resumes this session.

        A program writes its session some time after it confirms a message, and a checkpoint can
        fall in between. So one that was sent during the turn counts only if its id is there.
        """
        session = self._job.state.attempts[-1].resumes
        known = {*(session.heard if session else ()), *(self._heard & self._in_prompt)}
        found = (each for each in tuple(self._sent) if each.encode() in transcript.data)
        return tuple(sorted(known.union(found)))

    def tick(self, *, can_continue: bool) -> None:
        """Pass on what is new. `can_continue` says that the run could go on from a checkpoint."""
        job = self._job
        if self._was_answered():
            self.confirm_prompt()
        with suppress(DatabaseDown):
            job.refresh()
            self.record(job.try_report)
        for steer in job.state.steers:
            if steer.id in self._sent:
                continue
            if self._send is None:
                if can_continue and not job.state.flags(job.spec) & UNREPEATABLE_FLAGS:
                    raise MessageWaiting("A person has sent a message.")
                return
            if not self._send(Message(steer.id, prompt.message(steer))):
                return
            self._sent.add(steer.id)

    def record(self, report: Callable[[events.SteerDelivered, str], None]) -> None:
        """Report each message that an agent has heard for the first time."""
        for steer in self._job.state.steers:
            if steer.id in self._heard and not steer.delivered:
                report(events.SteerDelivered(steer_id=steer.id, text=steer.text), steer.id)
