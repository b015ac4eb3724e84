"""What an amendment says: its objective, its briefing for the agent, its notices for the person."""

from collections.abc import Iterator, Sequence

from relay.base import limits
from relay.base.errors import LimitExceeded
from relay.contracts.spec import Policy
from relay.contracts.values import clip, listing
from relay.workflows.intake.carrying import Carried
from relay.workflows.jobs import prompt
from relay.workflows.rules import landing, steering
from relay.workflows.state import Status
from relay.workflows.store import Workflow

EARLIER_LENGTH, MOST_NAMED = 20_000, 20


def worded(policy: Policy, earlier: Workflow, carried: Carried, text: str) -> Policy:
    """The objective covers what the change will hold. Work that is in the base becomes context."""
    included = carried.workflows
    if included:
        context = included[0].spec.context
    else:
        done = clip(_steered(earlier, earlier.spec.delegated_objective), EARLIER_LENGTH)
        context = f"{earlier.spec.context}\n\nDone earlier, and already in the files: {done}"
    policy = policy.but(
        objective=_joined([*(_steered(w, w.spec.objective) for w in included), text]),
        delegated_objective=_joined(
            [*(_steered(w, w.spec.delegated_objective) for w in included), text]
        ),
        context=context.lstrip(),
    )
    if len(policy.delegated_objective) + len(policy.context) > limits.PROMPT_CHARACTERS:
        raise LimitExceeded(
            f"With the text, the task is over {limits.PROMPT_CHARACTERS:,} characters. "
            "Run a new task."
        )
    return policy


def earlier_objective(earlier: Workflow) -> str:
    return clip(_steered(earlier, earlier.spec.objective), EARLIER_LENGTH)


def _steered(workflow: Workflow, objective: str) -> str:
    """Messages to its agent have changed what the workflow was asked."""
    return "\n\n".join([objective, *steering.listed(workflow.state)])


def _joined(objectives: Sequence[str]) -> str:
    return "\n\nAmendment: ".join(objectives)


def briefing(earlier: Workflow, carried: Carried, changed_since: Sequence[str]) -> str:
    return "\n".join(filter(None, _briefing(earlier, carried, changed_since)))


def _briefing(earlier: Workflow, carried: Carried, changed_since: Sequence[str]) -> Iterator[str]:
    state = earlier.state
    if not carried.workflows:
        yield "The earlier work was accepted, and is now part of the project. Change it further."
    elif state.status is Status.COMPLETED:
        yield "The earlier work is in place, and will be checked together with what you add."
    else:
        yield (
            f"The earlier work was not accepted: the task ended {state.status}. What was kept of "
            "it is in place, and will be checked together with what you add."
        )
    if changed_since:
        yield f"Others have changed these since: {listing(changed_since, MOST_NAMED)}."
    for text, paths in {landing.RESOLVE: carried.marked, landing.REDO: carried.unmerged}.items():
        yield text.format(listing(paths, MOST_NAMED)) if paths else ""
    if attempt := next((each for each in reversed(state.attempts) if each.work), state.last):
        yield f"The last summary was: {attempt.claim.summary}\n" if attempt.claim else ""
        yield from prompt.findings(attempt) if state.status is not Status.COMPLETED else ()


def notices(
    earlier: Workflow, carried: Carried, others: Sequence[str], changed_since: Sequence[str]
) -> Iterator[str]:
    run_id, work = earlier.spec.run_id, earlier.state.work
    if others:
        yield f"{run_id} was amended before, by {listing(others)}, which its session has not seen."
    if not carried.workflows:
        yield f"The change of {run_id} is in place, so the amendment is a change on top of it."
        if edited := sorted({*changed_since} & {*(work.changed if work else ())}):
            yield f"Of its files, these have changed since: {listing(edited, MOST_NAMED)}."
    elif earlier.state.status is Status.COMPLETED:
        names = listing([workflow.spec.run_id for workflow in carried.workflows])
        yield f"The workspace lacks the change of {names}, so the amendment includes it."
    else:
        yield f"{run_id} is {earlier.state.status}, so the amendment includes whatever it left."
    if conflicts := sorted({*carried.marked, *carried.unmerged}):
        yield f"The agent will resolve conflicts with later edits in: {listing(conflicts)}."
