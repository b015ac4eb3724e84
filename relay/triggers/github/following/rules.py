"""Decides what to do next about a followed pull request. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate

from relay.base import limits
from relay.contracts.config import Budget
from relay.contracts.cost import Cost, dollars
from relay.triggers.github.following.state import Check, Phase, Progress, Request, Run, Seen, Told
from relay.workflows.state import Status
from relay.workflows.store import Workflow

SHORTEST_WAIT, LONGEST_WAIT = 30, 900
QUIET_SHARE = 0.1
"""The next look comes after this share of the time for which nothing has happened."""
CI_PATIENCE = timedelta(minutes=10)
"""How long a failure waits for the commit's other checks, so that one amendment has them all."""
REOPENING = timedelta(days=7)


@dataclass(frozen=True)
class Withdraw:
    """Cancel an amendment that can no longer be pushed."""

    run: Run
    reason: str


@dataclass(frozen=True)
class Enter:
    phase: Phase


@dataclass(frozen=True)
class Tell:
    run: Run
    what: Told


@dataclass(frozen=True)
class TellSpent:
    reason: str


@dataclass(frozen=True)
class Amend:
    earlier: Run
    requests: tuple[Request, ...]
    failures: tuple[Check, ...]
    answers: tuple[str, ...]


@dataclass(frozen=True)
class Wait:
    seconds: float


@dataclass(frozen=True)
class Finish:
    outcome: str


Action = Withdraw | Enter | Tell | TellSpent | Amend | Wait | Finish
ENDINGS = {
    Phase.MERGED: "The pull request was merged.",
    Phase.CLOSED: "The pull request was closed.",
    Phase.DELETED: "The pull request's branch was deleted.",
}


def decide(
    seen: Seen, runs: Sequence[Run], budget: Budget, progress: Progress, now: datetime
) -> Action:
    """`runs` are the task and then its amendments, oldest first."""
    unfinished = [run for run in runs if not run.status.final]
    if withdrawal := _withdrawal(seen, unfinished, progress):
        return withdrawal
    if seen.phase is not progress.phase:
        return Enter(seen.phase)
    for run in too_late(seen, runs):
        if progress.told.get(run.id) != "late":
            return Tell(run, "late")
    if seen.phase is not Phase.OPEN:
        may_reopen = seen.phase is not Phase.MERGED and now - seen.changed_at < REOPENING
        return Wait(LONGEST_WAIT) if may_reopen else Finish(ENDINGS[seen.phase])
    if news := _news(runs, progress):
        return news
    amend = None if unfinished else _amendment(seen, runs, progress, now)
    if amend and budget.amendments:
        if (reason := exhausted(runs, budget)) is None:
            return amend
        if progress.told_spent != runs[0].id:
            return TellSpent(reason)
    moments = [seen.changed_at, *(run.changed_at for run in runs)]
    quiet = now - max(moments + [check.at for check in seen.checks if check.at])
    return Wait(min(max(QUIET_SHARE * quiet.total_seconds(), SHORTEST_WAIT), LONGEST_WAIT))


def too_late(seen: Seen, runs: Sequence[Run]) -> list[Run]:
    """Those that pushed on top of what was merged. A merge can fall between two looks."""
    late, tip = [], seen.head
    for run in runs:
        if seen.phase is Phase.MERGED and run.unproposed and run.parent == tip:
            late.append(run)
            tip = run.unproposed
    return late


def stopped(by: str) -> str:
    return f"{by} has stopped following it."


def newest_accepted(runs: Sequence[Run]) -> Run:
    return next(run for run in reversed(runs) if run.status is Status.COMPLETED)


def budget_of(workflows: Sequence[Workflow]) -> Budget:
    """The task's limits, as relay.toml had lowered them by the newest amendment."""
    spec = workflows[-1].spec
    return Budget(amendments=spec.max_amendments, tokens=spec.max_tokens, cost=spec.max_cost)


def spent(runs: Sequence[Run]) -> tuple[int, Cost]:
    return sum(run.tokens for run in runs), sum((run.cost for run in runs), Cost())


def automatic(runs: Sequence[Run]) -> int:
    """How many amendments Relay has started by itself."""
    return sum(run.feedback is not None for run in runs)


def exhausted(runs: Sequence[Run], budget: Budget) -> str | None:
    """Why the pull request's budget allows no further amendment."""
    (tokens, cost), most = spent(runs), budget.amendments or 0
    if automatic(runs) >= most:
        return f"The budget of {most} amendment{'s' * (most != 1)} is spent."
    if budget.tokens and tokens >= budget.tokens:
        return f"The budget of {budget.tokens:,} tokens is spent."
    if budget.cost and cost.unpriced:
        return f"The budget of {dollars(budget.cost)} cannot be enforced, as a price is unknown."
    if budget.cost and not cost.left_of(budget.cost):
        return f"The budget of {dollars(budget.cost)} is spent."
    return None


def _withdrawal(seen: Seen, unfinished: Sequence[Run], progress: Progress) -> Withdraw | None:
    """One that still works goes on when the branch moves: the next takes over what it made."""
    for run in unfinished:
        if seen.phase is not Phase.OPEN:
            # What a person starts once they know of the ending is their own affair.
            if run.feedback or (run.extends_branch and progress.phase is Phase.OPEN):
                return Withdraw(run, ENDINGS[seen.phase])
        elif run.feedback and run.asks_person and run.feedback.head != seen.head:
            return Withdraw(run, f"The pull request has moved on to {seen.head[:12]}.")
    return None


def _news(runs: Sequence[Run], progress: Progress) -> Tell | None:
    for run in runs:
        told = progress.told.get(run.id)
        if run.feedback and run.status.final and told != "ended":
            return Tell(run, "ended")
        if run.feedback and run.asks_person and told is None:
            return Tell(run, "waiting")
    return None


def _amendment(seen: Seen, runs: Sequence[Run], progress: Progress, now: datetime) -> Amend | None:
    requests = _fitting([r for r in seen.requests if r.key not in progress.handled])
    ci = f"ci:{seen.head}"
    failures = tuple(c for c in seen.checks if c.result == "failed" and ci not in progress.handled)
    if not (requests or _are_due(failures, seen.checks, now)):
        return None
    answers = (*(request.key for request in requests), *([ci] if failures else []))
    return Amend(_to_amend(runs, progress, answers), requests, failures, answers)


def _fitting(requests: Sequence[Request]) -> tuple[Request, ...]:
    """The oldest that fit into one amendment, and at least one."""
    sizes = accumulate(len(request.text) for request in requests)
    count = sum(size <= limits.FEEDBACK_CHARACTERS for size in sizes)
    return tuple(requests[: max(1, count)])


def _are_due(failures: Sequence[Check], checks: Sequence[Check], now: datetime) -> bool:
    others_run = any(check.result == "pending" for check in checks)
    return any(not (others_run and c.at and now - c.at < CI_PATIENCE) for c in failures)


def _to_amend(runs: Sequence[Run], progress: Progress, answers: tuple[str, ...]) -> Run:
    """The newest accepted work, unless a withdrawn amendment has begun on the same requests."""
    last = runs[-1]
    is_resumed = last.feedback and {*last.feedback.answers} & {*answers}
    if is_resumed and last.id in progress.withdrawn and last.has_work:
        return last
    return newest_accepted(runs)
