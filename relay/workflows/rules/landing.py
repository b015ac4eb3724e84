"""Landing: what becomes of accepted work when the working tree has moved since its snapshot.

    deliver -> merge -> verify -> as good as before -> deliver
                 |        '-----> a new failure -----> attempt
                 '--------------> a conflict --------> attempt

Where it cannot go on, a person is asked about the work as it was accepted, before any merge.
"""

from collections.abc import Iterator
from dataclasses import replace

from relay.contracts.attention import AttentionType
from relay.contracts.authorization import UNREPEATABLE_FLAGS
from relay.contracts.decision import Action
from relay.contracts.proof import Grade, Proof
from relay.contracts.result import Verification
from relay.contracts.spec import GRAPH, WorkflowSpec, is_agent
from relay.contracts.values import listing
from relay.workflows import events
from relay.workflows.rules import budget, evidence
from relay.workflows.rules.transitions import dispatch, enter, next_executor
from relay.workflows.rules.waiting import Step, ask
from relay.workflows.state import Accepted, Landing, Stage, State

MOST_NAMED = 20
MOVED = (
    "The project has changed since you began, and your copy now holds its new files with your work "
    "merged in. Keep what others have changed, and make your objective hold on top of it."
)
NEW_FAILURE = "Your work passed by itself, but the checks fail together with those changes."
RESOLVE = "Resolve the conflict markers in: {}."
REDO = "Your change could not be merged into these, which are as others left them. Redo it: {}."
REPEATED = (
    "Another task made the very edit that you made, and the merge holds it once. If yours was to "
    "come on top of theirs, make it again, in: {}."
)


def merged(spec: WorkflowSpec, state: State, event: events.Merged) -> Step:
    """Check a clean merge. Send any other back, and one that a person gave instructions for."""
    landing, last = state.landing or Landing(), state.attempts[-1]
    assert last.work
    assert last.verification
    assert state.ending
    accepted = Accepted(
        origin=spec.origin, work=last.work, verification=last.verification, ending=state.ending
    )
    spec = spec.but(origin=event.origin)
    landing = landing.but(accepted=accepted, rounds=landing.rounds + 1)
    state = state.with_last(work=event.work, verification=None).but(ending=None, landing=landing)
    if event.conflicts or landing.reply:
        others = listing(event.landed) or "your edits"
        problem = f"The change conflicts with {others} in: {listing(event.conflicts, MOST_NAMED)}."
        return _send_back(spec, state, problem, "\n".join(_instructions(event, landing)))
    return replace(enter(spec, state.but(landing=landing.but(reply=None)), Stage.VERIFY), spec=spec)


def checked(spec: WorkflowSpec, state: State) -> Step | None:
    """What follows from the checks on a merged tree. None if it must be judged like new work."""
    assert state.landing
    accepted, now = state.landing.accepted, state.attempts[-1].verification
    assert accepted
    assert now
    before = accepted.verification
    if now.failures and not fails_anyway(before.proof, now.proof):
        problem = f"Merged with the working tree, the change fails {_failing(now)}."
        problem += evidence.capped(now)
        return _send_back(spec, state, problem, f"{MOVED}\n{NEW_FAILURE}")
    if now.failures and not _are_tolerated(before, now):
        return _give_back(spec, state, f"The working tree fails {_failing(now)} by itself.")
    if not _is_as_good(spec, before, now):
        return None
    landing = state.landing.but(accepted=None)
    return enter(spec, state.but(ending=accepted.ending, landing=landing), Stage.DELIVER)


def edited(spec: WorkflowSpec, state: State, event: events.LandingHeld) -> Step:
    files = listing(event.edited, MOST_NAMED)
    return _hold(spec, state, f"These have changed in the workspace since the task began: {files}.")


def unresolved(spec: WorkflowSpec, state: State) -> Step:
    """Send back work that still holds conflict markers, whatever the checks say of it."""
    assert state.work
    instructions = RESOLVE.format(listing(state.work.unresolved, MOST_NAMED))
    return dispatch(spec, state.but(stage=Stage.DECIDE), Action.FOLLOW_UP, instructions)


def replied(spec: WorkflowSpec, state: State, instructions: str) -> Step:
    """Merge again, now with a person's edits too, and with an attempt to spare for a conflict."""
    state = budget.extended(spec, state).but(landing=Landing(reply=instructions))
    return enter(spec, state, Stage.DELIVER)


def fails_anyway(before: Proof | None, merged: Proof | None) -> bool:
    """Whether all that fails also fails without the change, and is nothing that it had mended."""
    failures = merged.failures if merged else ()  # new ones come first, so none is cut off
    is_known = bool(failures) and all(test.failed_before for test in failures)
    return is_known and _failed_tests(merged).isdisjoint(before.fixed if before else ())


def _send_back(spec: WorkflowSpec, state: State, problem: str, instructions: str) -> Step:
    """An agent goes on from the merged tree. A command or a graph starts from the new base."""
    assert state.landing
    accepted, executor = state.landing.accepted, next_executor(spec, state, Action.FOLLOW_UP)
    assert accepted
    if obstacle := budget.attempt_problem(spec, state) or _why_ask_first(spec, state, executor):
        return _give_back(spec, state, f"{problem} {obstacle}")
    action = Action.FOLLOW_UP if is_agent(executor) else Action.RETRY
    state = state.but(landing=Landing(sent_back=True, contested=accepted.work.changed))
    return replace(dispatch(spec, state, action, instructions), spec=spec)


def _why_ask_first(spec: WorkflowSpec, state: State, executor: str) -> str | None:
    """Running something again from the start repeats whatever it did outside its copy."""
    if is_agent(executor) or (state.landing and state.landing.reply is not None):
        return None
    if executor == GRAPH:
        return "A graph's nodes are not run again unasked."
    risky = state.flags(spec) & UNREPEATABLE_FLAGS
    return f"The command has `{min(risky)}`, so it is not rerun unasked." if risky else None


def _give_back(spec: WorkflowSpec, state: State, problem: str) -> Step:
    """Drop the merge, and ask a person."""
    accepted = state.landing and state.landing.accepted
    assert accepted
    spec = spec.but(origin=accepted.origin)
    state = state.with_last(work=accepted.work, verification=accepted.verification)
    return replace(_hold(spec, state.but(ending=accepted.ending), problem), spec=spec)


def _hold(spec: WorkflowSpec, state: State, problem: str) -> Step:
    state = state.but(stage=Stage.DELIVER, landing=Landing(held=True))
    return ask(spec, state, AttentionType.FAILURE, f"Nothing was written. {problem}")


def _instructions(event: events.Merged, landing: Landing) -> Iterator[str]:
    yield MOVED
    lists = {RESOLVE: event.work.unresolved, REDO: event.unmerged, REPEATED: event.repeated}
    yield from (text.format(listing(paths, MOST_NAMED)) for text, paths in lists.items() if paths)
    if landing.reply:
        yield landing.reply


def _failing(verification: Verification) -> str:
    proof = verification.proof
    tests = [test.name for test in proof.failures] if proof else []
    return listing([f"`{name}`" for name in tests or [c.command for c in verification.failures]])


def _failed_tests(proof: Proof | None) -> set[str]:
    return {test.name for test in proof.failures} if proof else set()


def _are_tolerated(before: Verification, now: Verification) -> bool:
    """Whether the task allows known failures, or a person has accepted these very ones."""
    assert now.proof
    most = before.proof.totals.failures if before.proof else 0
    are_the_same = _failed_tests(now.proof) <= _failed_tests(before.proof)
    were_accepted = are_the_same and now.proof.totals.failures <= most
    return now.proof.only_known_failures and bool(now.proof.grade or were_accepted)


def _is_as_good(spec: WorkflowSpec, before: Verification, now: Verification) -> bool:
    """Whether the merged tree raises no question that the accepted one did not."""
    old, new = (found.proof or Proof(summary="") for found in (before, now))
    altered = [{(each.name, each.how) for each in proof.altered} for proof in (old, new)]
    lost_its_proof = old.grade is Grade.PROVEN and new.grade is not Grade.PROVEN
    return (
        altered[1] <= altered[0]
        and new.totals.altered <= old.totals.altered
        and bool(before.doubt or not now.doubt)
        and not (lost_its_proof and evidence.requires_proof(spec))
    )
