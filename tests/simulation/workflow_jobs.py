"""The handlers that need files and programs: attempt, verify and deliver.

They report what those of `relay/workflows/jobs` can, in the same order. The others run as they
are, over the stand-ins for Git at the end of this file.
"""

from types import SimpleNamespace

from relay.base import limits
from relay.base.errors import Conflict, TryLater, Unavailable
from relay.contracts.cost import Cost
from relay.contracts.operations import Operation, Permission
from relay.contracts.result import Cause, Claim, Failure, Verdict
from relay.contracts.spec import ANY_AGENT, is_agent
from relay.engine import routing
from relay.engine.context import Suspended
from relay.executors.base import Transcript
from relay.workflows import events
from relay.workflows.jobs import attempt as real_attempt
from relay.workflows.jobs import landing as real_landing
from relay.workflows.jobs.steers import MessageWaiting, Steers
from relay.workflows.rules import permissions
from relay.workflows.state import Checkpoint, Delivered, Landing, Session, Status
from tests.simulation import files
from tests.simulation.fleet import RUNNERS
from tests.simulation.scheduler import here
from tests.simulation.workload import SECRET, SESSION_PREFIX

OPERATIONS = tuple(
    Operation(text=text, is_command=True)
    for text in ("curl https://example.com", "npm publish", "frobnicate --all")
)
CAUSES = (Cause.ERROR, Cause.NO_RESULT, Cause.TIMED_OUT, Cause.CAP_EXCEEDED, Cause.TOO_LARGE)


def attempt(job, _executors):
    runner, executor = RUNNERS[job.runner], job.state.executor(job.spec)
    started = events.ExecutorStarted(
        executor=runner.executors[0].name if executor == ANY_AGENT else executor,
        version="1",
        runner=job.runner,
        sandbox="bubblewrap" if routing.SANDBOX in runner.offers else "none",
    )
    while True:
        job.report(started.but())  # a new object, by which a repeated event is told from a new one
        try:
            with job.suspendable() as check_suspended:
                ExecutorRun(job).run(check_suspended)
        except MessageWaiting:
            job.report(events.ExecutorInterrupted())
        if not real_attempt._goes_on(job):
            return


class ExecutorRun:
    def __init__(self, job):
        self.job, self.world, self.state = job, here(), job.state
        self.attempt, self.was_answered = job.state.attempts[-1], False
        self.is_agent = is_agent(self.attempt.executor)
        self.steers = Steers(job, job.state, lambda: self.was_answered)
        resumes = self.attempt.resumes
        self.session_id = resumes.id if resumes else self.world.new_name(SESSION_PREFIX)
        if self.is_agent and self.world.chance(0.4):
            self.steers.send_through(self._take_message)

    def run(self, check_suspended):
        job, world = self.job, self.world
        try:
            for _ in range(world.pick(1, 1, 2, 4)):
                world.work(job.stopped)
                check_suspended()
                self.steers.tick(can_continue=self.is_agent)
                self._act()
        except (TryLater, Unavailable, Suspended, MessageWaiting):
            self._checkpoint()
            job.report(events.Used(seconds=1))
            raise
        ending = self._ending()
        if self.was_answered or not isinstance(ending, Failure):
            self.steers.confirm_prompt()
        self.steers.record(lambda event, _: job.report(event))
        self._report(ending)

    def _take_message(self, message):
        if self.world.chance(0.8):
            self.steers.confirm(message.id)
        return True

    def _act(self):
        match self.world.pick("trace", "call", "call", "checkpoint"):
            case "trace":
                self.job.trace.add("output", "Working.")
                self.job.trace.flush()
            case "call" if self.is_agent:
                self.was_answered = True
                self.job.report(events.Used(tokens=100, cost=Cost(usd=0.01, tokens=100)))
            case "checkpoint":
                self._checkpoint()

    def _checkpoint(self):
        if self.is_agent:
            saved = Checkpoint(work=self._work(), session=self._session())
            self.job.report(events.Checkpointed(checkpoint=saved))

    def _work(self):
        world, earlier = self.world, self.state.work
        goes_on = earlier and earlier.tree == self.attempt.start_tree
        if goes_on and world.chance(0.15):
            self.job.put("patch", earlier.tree.encode() if earlier.changed else b"")
            return earlier
        unresolved = earlier.unresolved if goes_on and world.chance(0.2) else ()
        return files.new_work(self.job.put, unresolved=unresolved)

    def _session(self):
        if not self.is_agent:
            return None
        data = " ".join((self.world.new_name("turn"), *self.steers.heard)).encode()
        heard = self.steers.held_by(Transcript(self.session_id, data))
        return Session(id=self.session_id, file=self.job.put("session", data), heard=heard)

    def _ending(self):
        world = self.world
        if self.attempt.resumes and world.chance(0.1):
            return Failure(cause=Cause.SESSION_LOST, message="It has another session.")
        if world.chance(0.1):
            return Failure(cause=world.pick(*CAUSES), message=f"It broke at {SECRET}.")
        if self.is_agent and world.chance(0.12):
            answer = permissions.judge(self.job.spec, self.state, world.pick(*OPERATIONS))
            if isinstance(answer, Permission):
                return answer
        status = world.weighted({Verdict.PASS: 16, Verdict.FAIL: 1, Verdict.BLOCKED: 1})
        place = self.session_id if self.is_agent else "a shell"
        return Claim(status=status, summary=f"Done in {place} with {SECRET}.")

    def _report(self, ending):
        job, cause = self.job, ending.cause if isinstance(ending, Failure) else None
        work = None if cause is Cause.TOO_LARGE else self._work()
        session = None if cause is Cause.SESSION_LOST else self._session()
        if isinstance(ending, Permission):
            return job.report(events.ExecutorSuspended(work=work, session=session, asked=ending))
        ended = {"work": work, "session": session, "heard": self.steers.heard, "seconds": 4}
        if cause:
            return job.report(events.ExecutorFailed(**ended, failure=ending))
        return job.report(events.ExecutorCompleted(**ended, claim=ending))


def verify(job):
    tree = job.state.attempts[-1].work.tree
    job.report(events.VerificationStarted())
    here().work(job.stopped)
    found = files.verification(job, tree)
    job.report((events.Refuted if found.failures else events.Verified)(verification=found))


def deliver(job):
    world, spec, state = here(), job.spec, job.state
    work = state.work if state.ending.status is Status.COMPLETED else None
    lands = work and work.changed and spec.delivery == "apply"
    with world.working_tree.locked():
        world.work()
        tree = _prepare_landing(job, work) if lands else None
        if lands and tree is None:
            return
        job.report(events.DeliveryStarted(tree=tree))
        world.work()
        if lands and world.working_tree.written.get(spec.run_id) != tree:
            world.working_tree.tree = world.working_tree.written[spec.run_id] = tree
        unchecked = tree if lands and tree != work.tree else None
        delivered = Delivered(mode=spec.delivery, tree=unchecked) if work else None
        job.report(events.DeliveryCompleted(delivered=delivered))


def _prepare_landing(job, work):
    """The tree that the write will leave, or None if the job has ended instead."""
    world, origin, landing = here(), job.spec.origin, job.state.landing or Landing()
    if real_landing._waits_its_turn(job):
        return None
    if job.state.writing and world.working_tree.written.get(job.spec.run_id) == job.state.writing:
        return job.state.writing
    if not landing.reply and world.working_tree.tree == origin.tree:
        return work.tree
    if landing.rounds >= limits.LANDING_ROUND_COUNT:
        return world.new_name("tree")
    if landing.reply is None and world.chance(0.3):
        return job.report(events.LandingHeld(edited=work.changed))
    merged = files.moved(job.put, work).but(unresolved=work.changed[: world.chance(0.2)])
    return job.report(events.Merged(origin=origin.but(tree=world.working_tree.tree), work=merged))


def merged_nodes(job, names):
    """The same runs give the same tree, so that a node's earlier pass can be reused."""
    world = here()
    if len(names) > 1 and world.chance(0.1):
        raise Conflict("The nodes conflict.")
    runs = {run.node_id: run for run in job.state.attempts[-1].nodes}
    return "+".join((job.spec.origin.tree, *(runs[name].tree for name in names)))


def kept_in_scope(job, tree):
    return files.new_work(job.put, tree)


def change_of(_engine, _workflow):
    return SimpleNamespace(onto=lambda _base: SimpleNamespace(tree=here().new_name("tree")))


def no_hidden_tests(_job):
    return SimpleNamespace(paths=(), taken_from=lambda tree: tree)


def checker_for(job):
    seconds = job.state.seconds_left(job.spec)
    return SimpleNamespace(spent=3, seconds=seconds, close=lambda: None, stopped=job.stopped)


def rival_outcomes(checker, _base, _tree, rivals):
    here().work(checker.stopped)
    return [here().chance(0.5) for _ in rivals]


def has_runner(job, run_id):
    live, waiting = job.query(job.engine.live_runners), here().postgres.jobs.get(run_id)
    return not waiting or bool(waiting.worker or routing.queues(waiting.needs, live))
