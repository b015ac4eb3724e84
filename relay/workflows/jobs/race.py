"""A race's attempt: it starts the racers, sleeps until all have ended, and takes the best's work.

A tie for the best grade is settled by a second job, which needs a runner.
"""

from contextlib import closing

from relay.contracts.events import Answer
from relay.contracts.wait import Reason
from relay.engine.batch import Batch
from relay.engine.steps import report_in
from relay.proof import rivals
from relay.workflows import events, waits
from relay.workflows.jobs import children, verify
from relay.workflows.jobs.context import Job
from relay.workflows.rules import race, ranking
from relay.workflows.score import Tally
from relay.workflows.state import Attempt, NodeRun, State, Status


def run(job: Job) -> None:
    if not (attempt := job.state.attempts[-1]).nodes:
        specs, tree = race.racers(job.spec, job.state).items(), attempt.start_tree
        children.start(
            job, [(NodeRun(node_id=n, start_tree=tree, executor=s.executor), s) for n, s in specs]
        )
    while _advance(job):
        pass


def break_tie(job: Job) -> None:
    """Run the tied racers against each other's new tests. A successor repeats no recorded tally."""
    job.report(events.VerificationStarted())
    tied, base = ranking.tied(job.state.attempts[-1].nodes), job.spec.origin.tree
    job.fetch(*job.spec.origin.trees, *(run.tree for run in tied))
    for run in tied:
        if (run.score and run.score.rival_tests) or job.state.seconds_left(job.spec) <= 0:
            continue
        with closing(verify.checker_for(job)) as checker:
            passes = rivals.outcomes(checker, base, run.tree, [r.tree for r in tied if r != run])
        in_time = checker.spent < checker.seconds  # or a test may have failed for want of it
        tally = Tally(passed=sum(passes), total=len(passes)) if in_time else None
        job.report(
            events.RacerCompared(node_id=run.node_id, rival_tests=tally, seconds=checker.spent)
        )
    _conclude(job)


def _advance(job: Job) -> bool:
    """Take one step. Return False once the job has ended or sleeps."""
    if seen := children.statuses(job):
        return _follow(job, seen)
    if ranking.tied(job.state.attempts[-1].nodes):
        job.report(events.RaceTied())
    else:
        _conclude(job)
    return False


def _follow(job: Job, seen: dict[str, Status]) -> bool:
    if ended := children.first_ended(job, seen):
        job.report(_ended(job, ended))
        return True
    runs = {seen[str(r.run_id)]: r for r in job.state.attempts[-1].nodes[::-1] if r.run_id in seen}
    if asking := runs.get(Status.WAITING_FOR_APPROVAL):
        return _pass_on(job, asking)
    working = any(status.working for status in seen.values())
    stranded = None if working else runs.get(Status.WAITING_FOR_CAPABILITY)
    if stranded and not (working := _has_runner(job, str(stranded.run_id))):
        return children.sleep(job, seen) if job.state.attention else _pass_on(job, stranded)
    return children.update_status(job, working=working) or children.sleep(job, seen)


def _has_runner(job: Job, run_id: str) -> bool:
    """A racer keeps its status until its turn comes, although a runner has appeared."""
    wait = job.query(lambda c: waits.of_one(c, run_id, job.settings.lease_seconds))
    return wait is None or wait.reason is Reason.SLOT


def _pass_on(job: Job, run: NodeRun) -> bool:
    """Give a waiting racer the answer that a person gave, or ask. False if the job has ended."""
    racer = children.load(job, run.run_id).state
    if (attention := racer.attention) is None:  # it has gone on meanwhile
        return True
    if answer := race.answer(job.spec, job.state, racer):
        _answer(job, str(run.run_id), answer)
        return True
    job.report(
        events.RacerAsked(
            node_id=run.node_id,
            kind=attention.type,
            message=attention.message,
            flag=attention.required_authorization,
            asked=racer.attempts[-1].asked,
        )
    )
    return not attention.is_approval


def _answer(job: Job, run_id: str, answer: Answer) -> None:
    def plan(batch: Batch) -> None:
        racer = batch.load(run_id)
        attention = racer.subject.state.attention
        if attention and attention.attention_id == answer.attention_id:
            parent = batch.load(job.claim.owner)
            report_in(batch, parent, job.claim, events.NodesWorking(), answer.attention_id)
            batch.apply(racer, answer, "relay", answer.attention_id)

    job.commit(plan)
    job.reload()


def _ended(job: Job, run: NodeRun) -> events.NodeEnded:
    """Racers work at the same time, so the race is charged the time of the slowest."""
    racer = children.load(job, run.run_id)
    state, attempt = racer.state, racer.state.attempts[-1]
    assert state.ending
    run = children.as_ended(run, racer, state.ending.reason).but(
        executor=attempt.executor,
        score=race.score(state, _lines(job, state)) if attempt.verification else None,
    )
    seconds = max(0, state.seconds - job.state.attempts[-1].seconds)
    return events.NodeEnded(
        node=run, tokens=state.tokens, cost=state.cost, seconds=seconds, steers=state.steers
    )


def _lines(job: Job, racer: State) -> int:
    """How many lines the racer adds and removes. A binary file counts as two."""
    assert racer.work
    job.fetch(base := job.spec.origin.tree, racer.work.tree)
    rows = job.store.git.run("diff-tree", "-r", "-M", "--numstat", base, racer.work.tree)
    return sum(1 if n == b"-" else int(n) for row in rows.splitlines() for n in row.split()[:2])


def _conclude(job: Job) -> None:
    """Take over the winner's attempt together with its verification, which is not repeated."""
    runs = job.state.attempts[-1].nodes
    if (winner := ranking.winner(runs)) is None:
        return job.report(events.GraphStuck(failure=race.failure(job.state)))
    attempt = _with_own_artifacts(job, children.load(job, winner.run_id).state.attempts[-1])
    won = events.RaceWon.model_validate(
        dict(attempt)
        | {"node_id": winner.node_id, "run_id": winner.run_id, "seconds": 0}
        | {"version": attempt.executor_version, "reason": ranking.reasons(runs)[winner.node_id]}
    )
    assert attempt.verification
    verification = attempt.verification.but(seconds=0)  # charged when the racer ended
    verified = events.Refuted if verification.failures else events.Verified

    def plan(batch: Batch) -> None:
        update = batch.load(job.claim.owner)
        update.change.artifacts |= job.unsaved
        for event in (won, verified(verification=verification)):
            report_in(batch, update, job.claim, event, "")

    return job.commit(plan)


def _with_own_artifacts(job: Job, attempt: Attempt) -> Attempt:
    """Copy a racer's artifacts to the race, whose receipt must hold once the racer is pruned."""

    def own(kind: str, reference: str) -> str:
        return job.put(kind, job.get(reference))

    work, verification, session = attempt.work, attempt.verification, attempt.session
    assert work
    assert verification
    checks = [check.but(output=own("check_output", check.output)) for check in verification.checks]
    return attempt.but(
        work=work.but(patch=own("patch", work.patch)),
        verification=verification.but(checks=tuple(checks)),
        session=session and session.but(file=own("session", session.file)),
    )
