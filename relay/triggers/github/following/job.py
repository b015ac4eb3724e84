"""The part of a pull request's system job that follows it, once it is open."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import assert_never

from sqlalchemy import Connection

from relay.base.errors import Conflict, LimitExceeded, NotFound, Refused, TryLater
from relay.contracts.amendment import AmendRequest, Feedback
from relay.contracts.sources import GitHubSource
from relay.reviews import store as review_store
from relay.reviews.service import ReviewService
from relay.store import database, registry
from relay.triggers import store as trigger_store
from relay.triggers.context import SystemJob
from relay.triggers.github import api, fix, posting
from relay.triggers.github.following import reading, rules, text
from relay.triggers.github.following.state import Check, Notes, Phase, Progress, Run, Seen
from relay.triggers.github.proposing.state import Proposed
from relay.triggers.machine import Recovered
from relay.workflows import clearing, events, lineage
from relay.workflows.intake import amendment
from relay.workflows.state import Status
from relay.workflows.store import Workflow

MOST_RUNS = 3
"""Of the Actions runs that failed, how many have their logs read."""
DELIVERY_SECONDS = 5


def is_paused(job: SystemJob, source: str) -> bool:
    """Put the job to sleep if its source is disabled, so that it goes on once that is enabled."""
    entries = job.query(lambda connection: registry.listed(connection, registry.Kind.SOURCE))
    if paused := any(entry.name == source and not entry.enabled for entry in entries):
        job.sleep(rules.SHORTEST_WAIT)
    return paused


def run(
    job: SystemJob, github: api.GitHub, proposed: Proposed, source: GitHubSource | None
) -> None:
    """Do what the pull request needs now. Then the job sleeps, or is finished."""
    number, woken = proposed.pull.number, job.state.woken
    before = job.notes(Notes).following
    progress = before if before.number == number else Progress(number=number)
    if progress.stopped_by:
        return job.finish(rules.stopped(progress.stopped_by))
    # The workflows first, so that a push which one of them has met is among what GitHub shows.
    root = proposed.commits[0].spec.run_id
    workflows = job.query(lambda connection: lineage.family(connection, root))
    seen = reading.look(github, proposed.pull, source, progress.handled)
    ids = tuple(workflow.spec.run_id for workflow in workflows)
    if before.workflows and root not in before.workflows:
        _withdraw_replaced(job, before.workflows[0], root)
    follower = Follower(job, github, number, seen, workflows, woken)
    follower.save(progress.but(workflows=ids).with_handled(seen.ignored))
    return follower.act()


def _withdraw_replaced(job: SystemJob, earlier: str, root: str) -> None:
    """A later run has the branch now, and its amendments answer what is still open."""
    for workflow in job.query(lambda connection: lineage.family(connection, earlier)):
        if workflow.spec.feedback and not workflow.state.status.final:
            with suppress(Refused):
                _cancel(job, workflow.spec.run_id, f"{root} has replaced the branch.")


def _cancel(job: SystemJob, run_id: str, reason: str) -> None:
    """Raises Refused if the workflow has just ended, or is being delivered."""
    job.send_event(run_id, events.Cancelled(by="Relay", text=reason))
    reviews = ReviewService(job.engine, "relay", await_runner=lambda: None)
    for review in job.query(lambda connection: review_store.runs_for(connection, run_id)):
        reviews.cancel(review.progress.id)


@dataclass(frozen=True)
class Follower:
    job: SystemJob
    github: api.GitHub
    number: int
    seen: Seen
    workflows: Sequence[Workflow]
    woken: int
    """How often the job had been woken when it looked."""

    @property
    def progress(self) -> Progress:
        return self.job.notes(Notes).following

    @property
    def runs(self) -> list[Run]:
        return [*map(Run.of, self.workflows)]

    def save(self, progress: Progress) -> None:
        self.job.save_notes(self.job.notes(Notes).but(following=progress))

    def act(self) -> None:
        budget, now = rules.budget_of(self.workflows), self.job.query(database.now)
        while True:
            match action := rules.decide(self.seen, self.runs, budget, self.progress, now):
                case rules.Enter(phase):
                    self._enter(phase)
                case rules.Tell():
                    self._tell(action)
                case rules.TellSpent(reason):
                    self._tell_spent(reason)
                case rules.Withdraw():
                    return self._withdraw(action)
                case rules.Amend():
                    return self._amend(action)
                case rules.Wait(seconds):
                    return self._sleep(seconds)
                case rules.Finish(outcome):
                    return self.job.finish(outcome)
                case _:
                    assert_never(action)

    def _enter(self, phase: Phase) -> None:
        how = None if phase is Phase.OPEN else clearing.Cleared(phase)
        unmerged, engine = rules.too_late(self.seen, self.runs), self.job.engine
        ids = [run.id for run in self.runs if run not in unmerged]
        self.job.retry_on_outage(lambda: clearing.follow_pull_request(engine, ids, how))
        self.save(self.progress.but(phase=phase))

    def _tell(self, tell: rules.Tell) -> None:
        """Each amendment has one comment. One that was withdrawn unannounced needs none."""
        run_id, progress, answers = tell.run.id, self.progress, tuple[str, ...]()
        workflow = next(each for each in self.workflows if each.spec.run_id == run_id)
        if tell.what == "late":
            self._comment(run_id, text.late(workflow))
        elif tell.what == "waiting":
            self._comment(run_id, text.waiting(workflow))
        elif run_id not in progress.withdrawn or tell.run.status is not Status.CANCELLED:
            self._comment(run_id, text.ended(workflow, self.job.engine.redactor))
            answers = tell.run.feedback.answers if tell.run.feedback else ()
        elif run_id in progress.told:
            self._comment(run_id, text.withdrawn(workflow))
        self.save(progress.but(told=progress.told | {run_id: tell.what}).with_handled(answers))

    def _tell_spent(self, reason: str) -> None:
        runs = self.runs
        self._comment(f"budget:{runs[0].id}", text.spent(reason, rules.newest_accepted(runs).id))
        self.save(self.progress.but(told_spent=runs[0].id))

    def _comment(self, key: str, markdown: str) -> None:
        posting.comment(self.job, self.github, self.number, f"follow:{key}", markdown)

    def _withdraw(self, withdrawal: rules.Withdraw) -> None:
        job, run_id, progress = self.job, withdrawal.run.id, self.progress
        self.save(progress.but(withdrawn=tuple(dict.fromkeys((*progress.withdrawn, run_id)))))
        try:
            _cancel(job, run_id, withdrawal.reason)
        except Refused:
            self.save(progress)
            return job.sleep(DELIVERY_SECONDS)
        return job.sleep(0)

    def _amend(self, amend: rules.Amend) -> None:
        job, runs, newest = self.job, self.runs, self.workflows[-1].spec
        tokens, cost = rules.spent(runs)
        feedback = Feedback(
            trigger=job.spec.id,
            head=self.seen.head,
            answers=amend.answers,
            authors=tuple(dict.fromkeys(request.author for request in amend.requests)),
            tokens=tokens,
            cost=cost,
        )
        asked = text.amendment(self.number, amend.requests, self._evidence(amend.failures))
        request = AmendRequest(
            text=job.engine.redactor.text(asked),
            key=f"{job.spec.id}:{len(runs)}",
            api_confirmed=newest.api_confirmed,
            feedback=feedback,
        )
        try:
            job.retry_on_outage(
                lambda: amendment.start(job.engine, amend.earlier.id, request, self._person)
            )
        except Conflict as error:  # someone has just pushed; it is a problem only if it lasts
            raise TryLater(str(error)) from None
        except (Refused, NotFound, LimitExceeded) as error:
            # Not raised, so that the job goes on looking, and sees a merge.
            return job.sleep(rules.LONGEST_WAIT, problem=f"No amendment could start. {error}")
        return job.sleep(0)

    @property
    def _person(self) -> str | None:
        return self.workflows[0].spec.person

    def _evidence(self, failures: Sequence[Check]) -> list[str]:
        read = [check for check in failures if check.run][:MOST_RUNS]
        return [
            fix.logs(self.github, check.run) if check.run and check in read else text.failure(check)
            for check in failures
        ]

    def _sleep(self, seconds: float) -> None:
        """Until then, or until a webhook, a source's poll or one of the workflows wakes the job."""
        job, ids = self.job, self.progress.workflows
        if job.state.attention or job.state.has_failed:
            job.report(Recovered())

        def has_news(connection: Connection) -> bool | None:
            now = [each.state.status for each in lineage.family(connection, ids[0])]
            is_woken = trigger_store.load(connection, job.spec.id).state.woken != self.woken
            return is_woken or now != [each.state.status for each in self.workflows] or None

        if job.wait_for([job.spec.id, *ids], has_news, seconds):
            job.requeue(0)
