"""What people do, at any moment, through the services that the command line calls."""

import shlex
from contextlib import suppress
from functools import partial

from relay.base.errors import Refused
from relay.contracts.authorization import Flag
from relay.contracts.config import Config
from relay.contracts.conversation import ConversationSpec, Reproduce, Transport
from relay.contracts.events import HumanReplied, Request
from relay.contracts.spec import is_agent
from relay.reviews import machine as conversations
from relay.reviews import runs
from relay.store.database import DatabaseDown
from relay.triggers import machine as system_machine
from relay.triggers import subject as system_subject
from relay.workflows import events, service, steering
from relay.workflows.intake import reload, rerun
from relay.workflows.intake.amendment import Started
from relay.workflows.intake.graph_revision import Revision
from relay.workflows.rules import rerun as rerun_rules
from relay.workflows.state import Stage
from tests.simulation import files, models, system_jobs, workload
from tests.simulation.fleet import MACHINE
from tests.simulation.invariants import PERSON
from tests.simulation.scheduler import current, here, require
from tests.support import things

REPLIES = ("accept", "accept", "retry", "retry", "go on", "yes", "no", "reject", "merge", "waive")
SIGNALS = ("CI failed", "The PR was updated", "resume", "approved", "denied")
TRANSPORTS = (Transport.CLAUDE, Transport.RESPONSES, Transport.CHROME_BRIDGE, Transport.ORACLE_API)
TESTS = Reproduce(origin=things.spec().origin, config=Config(), given_checks=("make test",))


class Person:
    """Makes one request. Each has a name of their own, so that a repeated request shows."""

    def __init__(self, world):
        self.world, self.engine, self.name = world, world.engine, world.new_name(PERSON)
        self.workflows = service.WorkflowService(
            self.engine, self.name, lambda spec: None, system_machine.is_system_job
        )

    def start(self, request, *arguments):
        """`request` chooses what to ask, and returns a function that asks it."""

        def ask(send):
            while True:
                with suppress(DatabaseDown):
                    with suppress(Refused):
                        send()
                    return
                current().sleep(0.3)

        if send := request(self, *arguments):
            self.world.start(self.name, partial(ask, send))
            if self.world.chance(0.1):  # a double click
                self.world.start(self.name, partial(ask, send), self.world.dice.expovariate(5))

    def _a_workflow(self, condition=lambda subject: True):
        """Nearly always one that has not ended."""
        world = self.world
        found = [s for s in world.checker.workflows() if condition(s)]
        if not world.chance(0.1):
            found = [subject for subject in found if not subject.state.status.final]
        return world.pick(*found) if found else None

    def submit(self):
        spec, event = workload.task(self.world), events.TaskCreated
        event = events.TaskResubmitted if self.world.chance(0.1) else event
        return partial(service.create, self.engine, spec, b"{}", keys=[self.name], event=event)

    def cancel(self, run_id=None):
        def send():
            for review_id in self.workflows.cancel(run_id, "", self.name):
                self._cancel_review(review_id)

        run_id = run_id or ((found := self._a_workflow()) and found.id)
        return run_id and send

    def pause(self):
        found = self._a_workflow()
        return found and partial(self.workflows.pause, found.id, "", self.name)

    def resume(self):
        found = self._a_workflow(lambda s: not s.state.status.working or self.world.chance(0.1))
        return found and partial(self.workflows.resume, found.id, "", self.name)

    def reload(self):
        def send():
            request, workflow = Request(by=self.name), self.workflows.load(found.id)
            reload.resume(self.engine, workflow, request, self.name, lambda spec: None)

        found = self._a_workflow(lambda subject: not subject.state.status.working)
        return found and send

    def answer(self):
        """Mostly an open Attention, in a way that suits it."""
        world, rows = self.world, self.world.postgres.tables["attention"].values()
        if not (rows := [row for row in rows if not row.resolved_at or world.chance(0.02)]):
            return None
        row = world.pick(*rows)
        if (row.type in ("APPROVAL", "SECURITY")) != world.chance(0.05):
            kind, text = world.pick(*[events.ApprovalGranted] * 4, events.ApprovalDenied), ""
        else:
            kind, text = HumanReplied, world.pick(*REPLIES, "retry with claude")
        return partial(self.workflows.answer, kind, row.attention_id, text, self.name)

    def follow_advice(self):
        """Use one of the commands that an Attention offers, none of which may be refused."""
        world, rows = self.world, self.world.postgres.tables["attention"].values()
        if not (rows := [row for row in rows if not row.resolved_at]):
            return None
        row = world.pick(*rows)
        advice, asking = world.pick(*row.next_steps), world.checker.subjects[row.run_id]
        answer = partial(self.workflows.answer, attention_id=row.attention_id, key=self.name)
        match shlex.split(advice, comments=True)[1:]:
            case ["human", "reply", _, "--text", text]:
                send = partial(answer, HumanReplied, text=text)
            case ["approval", "grant", _]:
                send = partial(answer, events.ApprovalGranted, text="")
            case ["workflow", "resume", run_id]:
                send = partial(self.workflows.resume, run_id, "", self.name)
            case _:
                return None

        def insist():
            try:
                send()
            except Refused as error:
                has_moved = world.checker.subjects[row.run_id].version != asking.version
                require(has_moved, "An Attention offers what can be done", f"{advice}: {error}")

        return insist

    def steer(self):
        at_work = self.world.chance(0.6)
        if not (found := self._a_workflow(lambda s: _is_at_work(s) or not at_work)):
            return None
        event = steering.message(found.id, "Do more.", self.name, self.name)
        options = {"trusted": self.world.chance(0.8), "cancel_review": self._cancel_review}
        return partial(steering.send, self.engine, found.id, event, **options)

    def signal(self):
        found, text = self._a_workflow(), self.world.pick(*SIGNALS)
        options = {"trusted": self.world.chance(0.5), "key": self.name}
        return found and partial(self.workflows.signal, found.id, text, **options)

    def apply_by_hand(self):
        def send():
            workflows = Person(self.world).workflows  # it has no key, so each try is a new request
            workflows.unblock_delivery(workflows.load(found.id), as_verified=as_verified)

        found = self._a_workflow(lambda s: s.state.stage is Stage.DELIVER and s.state.attention)
        as_verified = self.world.chance(0.5)
        return found and send

    def rerun(self):
        world = self.world
        graphs = [subject for subject in world.checker.workflows() if subject.spec.nodes]
        if not graphs or not (graph := world.pick(*graphs)).state.attempts:
            return None
        nodes = [run.run_id for run in graph.state.attempts[-1].nodes if run.run_id]
        request = rerun.RerunRequest(world.pick(None, None, "Again."), key=self.name)
        target = world.pick(graph.id, *nodes, *nodes)
        return partial(rerun.start, self.engine, target, request, self.name, lambda spec: None)

    def edit_files(self):
        self.world.working_tree.tree = self.world.new_name("edited")

    def review(self):
        world = self.world
        known = [s.spec for s in world.checker.subjects.values() if s.kind == "conversation"]
        opened = ConversationSpec(
            id=world.new_name("conv_"),
            transport=world.pick(*TRANSPORTS),
            workspace_root="/work",
            machine=MACHINE,
        )
        spec = world.pick(opened, *known * 2)
        bundle = models.bundle("base", reproduce=TESTS if world.chance(0.4) else None)
        packed = runs.PackedPrompt.of("consult", "Is it right?", bundle)
        options = {"api_confirmed": world.chance(0.8), "key": self.name}
        return partial(
            runs.submit, self.engine, spec, packed, packed.request(MACHINE, {}), **options
        )

    def end_review(self):
        if not (known := self.world.postgres.tables["runs"]):
            return None
        run = self.world.pick(*list(known.values())[-3:])
        if self.world.chance(0.7):
            return partial(self._cancel_review, run.id)
        closed = conversations.Closed(by=self.name)
        return partial(self.engine.request, run.conversation_id, closed, "close")

    def _cancel_review(self, run_id):
        owner = self.world.postgres.tables["runs"][run_id].conversation_id
        self.engine.request(owner, conversations.RunCancelled(by=self.name, run_id=run_id), run_id)

    def set_up_system_job(self):
        world, found = self.world, self._a_workflow()
        known = [s.spec for s in world.checker.subjects.values() if s.id.startswith("follower")]
        followers = [system_jobs.follower_spec(world, found.id)] if found else []
        spec = world.pick(system_jobs.schedule_spec(), *followers, *known[-1:])
        kinds = (system_machine.Started, system_machine.Stopped, system_machine.Woken)
        kind = world.pick(*kinds) if spec.id in world.checker.subjects else kinds[0]
        return partial(self.engine.commit, lambda batch: system_subject.put(batch, spec, kind()))


def _is_at_work(workflow):
    last = workflow.state.last
    return last and last.status == "RUNNING" and is_agent(last.executor)


REQUESTS = {
    Person.submit: 5,
    Person.answer: 20,
    Person.follow_advice: 15,
    Person.resume: 8,
    Person.steer: 6,
    Person.pause: 2,
    Person.signal: 3,
    Person.rerun: 5,
    Person.edit_files: 5,
    Person.review: 2,
    Person.set_up_system_job: 3,
    Person.reload: 3,
    Person.apply_by_hand: 20,
    Person.end_review: 1,
    Person.cancel: 1,
}


def reloaded(_engine, spec, state, put, request):
    """As `reload._prepare`."""
    world = here()
    if state.status.final or spec.graph_id or state.open_nodes or state.delivery_cut_off:
        raise Refused("It cannot take up new settings.")
    spec, work = _with_new_settings(spec), state.work
    start = state.attempts[-1].start_tree if state.stage is Stage.ATTEMPT else None
    if not state.writing:
        spec = spec.but(origin=spec.origin.but(tree=world.working_tree.tree))
        work = work and files.moved(put, work)
    return events.Reloaded(**dict(request), spec=spec, work=work, start_tree=start)


def revised(_engine, workflow, _file, *, rereads_settings):
    return Revision(_with_new_settings(workflow.spec), b"{}")


def _with_new_settings(spec):
    """A relay.toml that may have dropped a budget, or may forbid the network."""
    world = here()
    may_forbid = Flag.NETWORK not in spec.flags | spec.needed_flags
    return spec.but(
        denied_flags=frozenset({Flag.NETWORK} if may_forbid and world.chance(0.3) else ()),
        max_tokens=world.pick(None, spec.max_tokens),
        max_seconds=world.pick(None, spec.max_seconds),
    )


def successor(engine, earlier, revision, request, identity, _person, *, api_confirmed):
    """As `graph_successor.start`, without the trees and the link to the earlier graph."""
    spec = revision.spec
    taken_over = events.NodesTakenOver(
        **request.model_dump(include={"by", "text", "node_ids", "notices"}),
        runs=rerun_rules.set_aside(spec, earlier.state, request.node_ids),
        steers=(*earlier.state.steers, *request.steers),
        replaces=None,
    )

    def plan(batch):
        new = spec.but(run_id=f"W-{request.by}")
        if not batch.find(new.run_id):
            batch.apply(batch.load(service.add(batch, new, b"{}")), taken_over, "person", identity)

    engine.commit(plan)
    return Started(f"W-{request.by}")
