"""A race: an attempt that several racers make at once, and that the best of them becomes.

A racer is a workflow of its own. It makes one attempt, is verified, and ends. Only the race asks
a person anything, and only the winner is reviewed, decided on and delivered.
"""

from dataclasses import replace

from relay.contracts.attention import AttentionType
from relay.contracts.authorization import UNREPEATABLE_FLAGS
from relay.contracts.cost import SMALLEST, Cost
from relay.contracts.events import Answer
from relay.contracts.result import Cause, Failure, Verdict
from relay.contracts.spec import RACE, WorkflowSpec
from relay.contracts.values import clip
from relay.workflows import events
from relay.workflows.rules import evidence, ranking
from relay.workflows.rules.budget import RULES
from relay.workflows.rules.waiting import Step, ask
from relay.workflows.score import Score
from relay.workflows.state import Ending, NodeRun, Stage, State, Status


def racers(spec: WorkflowSpec, state: State) -> dict[str, WorkflowSpec]:
    """The racers' specs, by number. They share the tokens and money left, but not the time."""
    attempt, agents = state.attempts[-1], spec.agents or (spec.executor,)
    first = 1 + sum(len(earlier.nodes) for earlier in state.attempts)
    carried = None if attempt.start_tree == spec.origin.tree else attempt.start_tree
    shared = spec.but(
        context="\n\n".join(filter(None, (spec.context, attempt.instructions))),
        flags=state.flags(spec) - UNREPEATABLE_FLAGS,  # or each racer would do it
        denied_flags=spec.denied_flags | UNREPEATABLE_FLAGS,
        max_attempts=1,
        max_tokens=spec.max_tokens and max(1, int(state.tokens_left(spec)) // spec.race),
        max_cost=spec.max_cost and max(SMALLEST, state.cost_left(spec) / spec.race),
        max_seconds=spec.max_seconds and state.seconds_left(spec),
        result_path=None,
        origin=spec.origin.but(carried_tree=carried, commit=None, branch=None),
        reviewers=(),
        decider=RULES,
        delivery="patch",
        trigger=None,
        graph_id=spec.run_id,
        is_racer=True,
        race=1,
        nonce=state.runs_owner(spec),
    )
    return {
        str(n): shared.but(run_id=f"{spec.run_id}.{n}", executor=agents[(n - first) % len(agents)])
        for n in range(first, first + spec.race)
    }


# A racer.


def ending(spec: WorkflowSpec, step: Step) -> Ending | None:
    """How a racer ends, if this step would have its result decided on or asked about."""
    state, attention = step.state, step.state.attention
    is_stuck = attention and not (
        attention.is_approval or attention.type is AttentionType.CAPABILITY
    )
    if not (is_stuck or step.job is Stage.DECIDE):
        return None
    attempt = state.attempts[-1]
    if verification := attempt.verification:
        proof = verification.proof
        passes = not verification.failures or evidence.checks_suffice(verification)
        needs_a_person = evidence.question(spec, state) or evidence.lacks_a_test(spec, state)
        return Ending(
            status=Status.COMPLETED if passes and not needs_a_person else Status.FAILED,
            reason=proof.summary if proof else "Not graded: there are no checks.",
        )
    cause = attempt.failure or attention
    assert cause
    return Ending(status=Status.FAILED, reason=cause.message)


def score(racer: State, lines: int) -> Score:
    """The score of a racer whose work was verified."""
    attempt = racer.attempts[-1]
    assert attempt.claim
    assert attempt.work
    assert attempt.verification
    proof, failures = attempt.verification.proof, attempt.verification.failures
    return Score(
        grade=proof.grade if proof else None,
        passes=not failures,
        only_known_failures=bool(proof and proof.only_known_failures),
        failures=max(proof.totals.failures if proof else 0, len(failures)),
        finished=attempt.claim.status is Verdict.PASS and bool(attempt.work.changed),
        lines=lines,
    )


# What racers need from a person.


def answer(spec: WorkflowSpec, state: State, racer: State) -> Answer | None:
    """The answer to a racer's request for approval, if a person has given it for this race."""
    attention, asked = racer.attention, racer.attempts[-1].asked
    if not (attention and attention.is_approval):
        return None
    need = attention.required_authorization or (asked and asked.operation_id)
    if need in state.flags(spec) | state.allowed:
        return events.ApprovalGranted(by=spec.run_id, attention_id=attention.attention_id)
    if need in state.attempts[-1].denied:
        return events.ApprovalDenied(by=spec.run_id, attention_id=attention.attention_id)
    return None


def asking(spec: WorkflowSpec, state: State, event: events.RacerAsked) -> Step:
    """Ask a person what a racer needs. The answer holds for every racer."""
    message = f"Racer {event.node_id}: {event.message}"
    state = state.with_last(asked=event.asked)
    step = ask(spec, state, event.kind, message, required_authorization=event.flag)
    # The race's job goes on watching, since a racer goes on by itself when a runner appears.
    return replace(step, halt=False) if event.kind is AttentionType.CAPABILITY else step


def with_denial(state: State) -> State:
    """Deny the open request, which ends only the racers that make it."""
    assert state.attention
    attempt = state.attempts[-1]
    need = state.attention.required_authorization or (attempt.asked and attempt.asked.operation_id)
    return state.with_last(denied=(*attempt.denied, need))


# The result.


def failure(state: State) -> Failure:
    """Why a race has no winner."""
    lines = [
        f"\nRacer {run.node_id} ({run.run_id}) is {run.status}: {clip(run.summary, 300)}"
        for run in state.attempts[-1].nodes
    ]
    message = f"No racer left work that could be checked.{''.join(lines)}"
    return Failure(cause=Cause.NODE_FAILED, message=message)


def compared(state: State, event: events.RacerCompared) -> State:
    def scored(run: NodeRun) -> NodeRun:
        assert run.score
        return run.but(score=run.score.but(rival_tests=event.rival_tests))

    runs = [scored(r) if r.node_id == event.node_id else r for r in state.attempts[-1].nodes]
    return state.with_last(nodes=tuple(runs)).with_usage(0, Cost(), event.seconds)


def won(state: State, event: events.RaceWon) -> State:
    """Make the winner's attempt the workflow's own, so that a follow-up resumes its session."""
    assert state.attempts[-1].executor == RACE
    reasons = ranking.reasons(runs := state.attempts[-1].nodes)
    same = {"executor", "runner", "sandbox", "access", "model", "warnings"}
    same |= {"claim", "work", "session", "heard"}
    return state.with_last(
        status="COMPLETED",
        executor_version=event.version,
        asked=None,
        nodes=tuple(r.but(won=r.node_id == event.node_id, reason=reasons[r.node_id]) for r in runs),
        **{name: getattr(event, name) for name in same},
    )
