"""Stands in for the models: a decider that may answer anything, and reviewers."""

import json
from pathlib import Path

from relay.base.errors import NeedsUser, NoAnswer, TryLater
from relay.contracts.authorization import Flag
from relay.contracts.conversation import Mark, Thread
from relay.contracts.cost import Cost
from relay.contracts.decision import Action, Decision, Narrowing, Ruling
from relay.contracts.reproduction import Reproduction, Result
from relay.contracts.waivers import UnreadFile
from relay.reviews import machine
from relay.reviews.attachments import Bundle
from relay.transports.base import Attachment, Reply
from relay.workflows import events
from tests.simulation.scheduler import here
from tests.simulation.world import SIMULATED
from tests.support.model_server import finding

SPENT = {"tokens": 20, "cost": Cost(usd=0.002, tokens=20)}
ACTIONS = dict.fromkeys(Action, 1) | {Action.COMPLETE: 12, Action.FOLLOW_UP: 3, Action.RETRY: 2}
CODE = "def add(a, b):\n    return a - b\n"
PICTURE = UnreadFile(path="src/logo.png", kind="binary", change="added", size=1, sha256="0" * 64)


def decide(name, packet):
    """The decision takes no account of the packet, so most are ones that a guard must reject."""
    world = here()
    world.checker.packet_sent(packet)
    world.work()
    if world.chance(0.05):
        return events.DecisionMade(decider=name, problem="It is no JSON.", **SPENT)
    narrowing = Narrowing(
        objective="Less.",
        required_capabilities=world.pick(("local.shell",), ("local.shell", "git.push")),
        allowed_changes=(world.pick("src/a.py", "src/**", "**", "ops/db.conf"),),
    )
    decision = Decision(
        decision=world.weighted(ACTIONS),
        reason="Because.",
        rulings=[Ruling(criterion=n, satisfied=world.chance(0.8)) for n in (1, 2, 2)][
            : world.pick(0, 2, 2, 3)
        ],
        delegated_scope=narrowing if world.chance(0.3) else None,
        executor=world.pick("codex", "claude", "command", "race") if world.chance(0.2) else None,
        required_authorization=world.pick(None, Flag.NETWORK, Flag.PUBLISH, Flag.CREDENTIALS),
    )
    return events.DecisionMade(decider=name, decision=decision, **SPENT)


def bundle(tree, unread=(), reproduce=None):
    return Bundle(
        Path("/work"),
        attachments=(Attachment("pay.py", f"{CODE}# {tree}".encode()),),
        omissions=tuple(file.description for file in unread if not file.waived_by),
        unread=unread,
        reproduce=reproduce,
    )


def bundle_of_work(job, tree):
    is_changed = PICTURE.path in job.state.work.changed
    return bundle(tree, (PICTURE.with_waivers(job.state.waivers),) * is_changed)


class Reviewer:
    """A transport's client. As the real ones do, a paid or browser one marks what it sends."""

    def __init__(self, transport, _settings):
        self.transport, self.world = transport, here()

    def version(self):
        return "1"

    def abandon(self, thread, mark):
        """There is no provider to tell."""

    def ask(self, turn):
        world, thread = self.world, turn.thread or Thread(id=self.world.new_name("thread"))
        marks = self.transport.paid or self.transport.in_browser
        if turn.mark is None:
            if marks:
                turn.record(None, Mark())
            world.work(turn.stopped)
            world.checker.review_sent(turn, self.transport)
            if marks:
                turn.record(thread, Mark(accepted=True))
        if not marks and world.chance(0.25):
            turn.save_unfinished(Reply("", thread, b"half", **SPENT))
            raise TryLater(SIMULATED)
        world.work(turn.stopped)
        if world.chance(0.1):
            raise world.pick(NoAnswer, NeedsUser)(SIMULATED, **SPENT)
        text, caveats = self._answer(turn), ("A file was cut off.",) * world.chance(0.06)
        return Reply(text, thread, b"whole", caveats=caveats, **SPENT)

    def _answer(self, turn):
        world = self.world
        has_tests = "test" in turn.schema["properties"]["findings"]["items"]["properties"]
        grave = 30 if has_tests else 4
        kind = world.weighted({"approve": 10, "grave": grave, "inconclusive": 1, "no review": 2})
        claims = ("It subtracts.", "Its name is wrong.")[: world.pick(1, 2)] * (kind == "grave")
        world.checker.review_answers[turn.run_id].append(kind)
        findings = [
            finding(claim=claim)
            | ({"test": {"path": f"test_{n}.py", "content": claim}} if has_tests else {})
            for n, claim in enumerate(claims)
        ]
        verdict = world.pick("approve", "request_changes") if findings else kind
        return json.dumps(
            {"findings": findings, "openQuestions": [], "summary": "Read.", "verdict": verdict}
        )


def reproduce(job):
    """As `relay.reviews.reproduction.jobs.run`."""
    world = here()
    for finding_id in job.subject.state.queue[0].pending_tests:
        world.work(job.stopped)
        found = Reproduction(status=world.pick(Result.CONFIRMED, Result.PASSED), reason="It ran.")
        job.report(machine.RunReproduced(id=finding_id, reproduction=found))
