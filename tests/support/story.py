"""Drives the state machine by hand."""

from relay.contracts.decision import Decision
from relay.contracts.events import HumanReplied
from relay.contracts.result import Check, Claim, Failure, Verification, Work
from relay.workflows import events
from relay.workflows.machine import step
from relay.workflows.state import Session, State
from tests.support.things import spec

SESSION = Session(id="session-0001", file="artifact://W-t/s")


def started():
    return events.ExecutorStarted(executor="codex", version="1", runner="r", sandbox="bubblewrap")


def completed(status="PASS", summary="Done.", seconds=0, **work):
    work = Work(**{"tree": "changed", "patch": "artifact://W-t/p", "changed": ["a.py"], **work})
    claim = Claim(status=status, summary=summary)
    return events.ExecutorCompleted(claim=claim, work=work, session=SESSION, seconds=seconds)


def failed(cause="error"):
    return events.ExecutorFailed(failure=Failure(cause=cause, message="It broke."), session=SESSION)


def verified(*exit_codes, tail="", doubt=None):
    checks = [
        Check(command="make test", exit_code=code, seconds=0, output="artifact://W-t/o", tail=tail)
        for code in exit_codes
    ]
    found = Verification(
        tree="changed",
        checks=checks,
        runner="r",
        sandbox="bubblewrap",
        doubt=doubt,
    )
    return events.Verified(verification=found)


def decided(action, **more):
    return events.DecisionMade(
        decider="openai", decision=Decision(decision=action, reason="Because.", **more)
    )


class Story:
    def __init__(self, *happenings, **options):
        self.spec, self.state = spec(**options), State()
        self.then(events.TaskCreated(), *happenings)

    def then(self, *happenings):
        for event in happenings:
            self.step = step(self.spec, self.state, event)
            self.spec, self.state = self.step.spec or self.spec, self.step.state
        return self

    def answer(self, kind, text=""):
        return self.then(kind(by="ada", attention_id=self.state.attention.attention_id, text=text))

    def reply(self, text):
        return self.answer(HumanReplied, text)

    @property
    def notes(self):
        return [note.type for note in self.step.notes]
