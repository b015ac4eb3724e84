"""What must hold after every commit, and once all is quiet.

The checks use none of the product's rules. They compare what is stored with what was stored
before, with who sent the commit, and with what the stand-ins know to have happened. Numbers are
those of the invariants in docs/explanation/architecture.md.
"""

from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from relay.base.errors import Fenced
from relay.contracts.events import CONTROL, Request
from tests.simulation import conversation_checks, workflow_checks
from tests.simulation.scheduler import require
from tests.simulation.workload import SECRET, SESSION_PREFIX

PERSON = workflow_checks.PERSON


@dataclass(frozen=True)
class Applied:
    """One event as a batch applied it, to the subject as it was `before`."""

    update: Any
    before: Any
    event: Any
    source: str


@dataclass(frozen=True)
class Transition:
    """What one commit did to one subject."""

    before: Any
    after: Any
    job_before: Any
    job: Any
    applied: list[Applied]

    @property
    def starts_job(self):
        return bool(self.job) and self.job.job_id != (self.job_before and self.job_before.job_id)

    def events(self, *types):
        return [each.event for each in self.applied if each.event.type in types]


class Checker:
    def __init__(self, world):
        self.world, self.postgres = world, world.postgres
        self.subjects = {}
        self._happened, self.last_commit = {}, 0
        self.checked = defaultdict(list)
        """For each tree, what the checks found each time that they ran on it."""
        self.first_form = {}
        """For a change that was moved to another base, the tree in which it was made."""
        self.review_answers, self.reviews_sent = defaultdict(list), Counter()
        self.confirmed_runs = set()
        self.histories = defaultdict(workflow_checks.History)

    def workflows(self):
        return [subject for subject in self.subjects.values() if subject.kind == "workflow"]

    @contextmanager
    def around_commit(self, changes, applied, claim):
        """Check the commit that the block makes. It adds the result to the list that it gets."""
        jobs, outcome = dict(self.postgres.jobs), []
        try:
            yield outcome
        except Fenced:
            self._record(changes, "fenced")
            raise
        self._record(changes, outcome[0].status)
        if outcome[0].status != "committed":
            return
        self.last_commit = self.world.steps
        changes = [change for change in changes if change.events or change.job or change.rows]
        if claim and changes:
            self._check_claim(claim, jobs, changes)
        transitions = [self._transition(change, jobs, applied) for change in changes]
        for change, transition in zip(changes, transitions, strict=True):
            self._check_protocol(change, transition)
            if any(entry.lane == CONTROL for entry in change.events):
                self._check_step(transition)
        self._check_sleepers()

    def _record(self, changes, status):
        tallies, parts = self.world.tallies, []
        tallies["commit", status] += 1
        for change in changes:
            types = [entry.type for entry in change.events]
            if types or change.job:
                job = [f"{change.job.action} job"] if change.job else []
                parts.append(f"{change.owner}: {', '.join(types + job)}")
            if status == "committed":
                tallies.update(("event", name) for name in types)
        self.world.note(f"{status}  {'; '.join(parts) or '(conditions only)'}")

    def _transition(self, change, jobs_before, applied):
        owner = change.owner
        before, after = self.subjects.get(owner), self.world.subject(owner)
        self.subjects[owner] = after
        own = [each for each in applied if each.update.change is change]
        return Transition(before, after, jobs_before.get(owner), self.postgres.jobs.get(owner), own)

    def _check_claim(self, claim, jobs_before, changes):
        """A trigger's key bounds what it starts, and anyone may say that a job has no runner."""
        if [entry.type for entry in changes[0].events[:1]] == ["capability.missing"]:
            return
        is_held = claim.owner in jobs_before and jobs_before[claim.owner].claim == claim
        is_launch = claim.kind == "errand" and all(c.owner != claim.owner for c in changes)
        require(is_held or is_launch, "7. A stale generation changes nothing", claim)

    def _check_protocol(self, change, step):
        owner = change.owner
        for each in step.applied:
            is_asked = isinstance(each.event, Request) and each.source != "relay"
            identity = owner, ((each.event.type, each.event.by) if is_asked else id(each.event))
            is_new = identity not in self._happened or each.event.type == "run.cancelled"
            require(is_new, "5. A duplicate does nothing", owner)
            self._happened[identity] = each.event  # kept, so that its id is not used again
        if not step.applied:
            for entry in change.events:
                identity = owner, entry.idempotency_key
                require(identity not in self._happened, "5. A duplicate does nothing", owner)
                self._happened[identity] = entry
        elif step.before:
            is_present = step.applied[0].before.version == step.before.version
            require(is_present, "A step is made on the present state", owner)
        if change.events and all(entry.lane != CONTROL for entry in change.events):
            is_same = (step.before, step.job_before) == (step.after, step.job)
            require(is_same, "4. A trace event never causes a decision", owner)
        skipped = [entry.payload for entry in change.events if entry.type == "job.skipped"]
        require(not skipped, "The sweep can step every subject", skipped)

    def _check_step(self, step):
        after, tallies = step.after, self.world.tallies
        stepped = step.applied[-1].update.subject
        is_same = after.state.model_dump() == stepped.state.model_dump()
        require(is_same, "A state is read back as it was written", after.id)
        rows = self.postgres.tables["attention"].values()
        shown = [
            (r.attention_id, r.message) for r in rows if r.run_id == after.id and not r.resolved_at
        ]
        held = [(after.attention.attention_id, after.attention.message)] if after.attention else []
        require(shown == held, "The open Attention rows are those of the state", after.id)
        if after.attention and after.attention != (step.before and step.before.attention):
            tallies["Attention", str(after.attention.type)] += 1
        if step.starts_job:
            tallies["job", step.job.kind] += 1
        checks = {
            "workflow": workflow_checks.check,
            "conversation": conversation_checks.check,
            "errand": self._check_system_job,
        }
        checks[after.kind](self, step)

    @staticmethod
    def _check_system_job(checker, step):
        spec, state = step.after.spec, step.after.state
        checker.world.tallies["system job", str(state.status)] += 1
        if state.status != "ACTIVE":
            require(not step.job, "A system job that is not active has no job", spec.id)
        else:
            is_given_up = state.attention and not spec.standing
            require(step.job or is_given_up, "An active system job has a job, or asks", spec.id)

    def _check_sleepers(self):
        for job in self.postgres.jobs.values():
            if job.waits_for and not job.worker and job.due_at > self.world.scheduler.now:
                require(self._has_reason_to_sleep(job), "No wake-up is lost", job)

    def _has_reason_to_sleep(self, job):
        own, others = (
            self.subjects[job.owner],
            [self.subjects[each].state for each in job.waits_for],
        )
        if job.kind == "review":
            return bool(others[0].queue)
        if job.kind == "errand":
            return not others[0].status.final
        if job.kind == "deliver":
            return all(other.status.working for other in others)
        statuses = [other.status for other in others]
        if own.spec.race > 1:
            return not any(s.final or s == "WAITING_FOR_APPROVAL" for s in statuses)
        is_shown = own.state.status.working == any(status.working for status in statuses)
        return is_shown and not any(status.final for status in statuses)

    def packet_sent(self, packet):
        is_clean = SECRET not in packet and SESSION_PREFIX not in packet
        require(is_clean, "11. No secret or session reference enters a packet", packet)

    def review_sent(self, turn, transport):
        conversation_checks.check_sending(self, turn, transport)

    def check_at_rest(self):
        """Nothing is left to run, so each subject must have ended or wait for a person."""
        for subject in self.workflows():
            require(self._rests(subject), "All ends, or waits for a person", subject.id)

    def _rests(self, workflow):
        state, job = workflow.state, self.postgres.jobs.get(workflow.id)
        if job:
            return job.kind == "attempt" and all(
                self._rests(self.subjects[n]) for n in job.waits_for
            )
        return bool(state.status.final or state.status == "PAUSED" or state.attention)
