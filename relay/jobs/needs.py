"""What each job of a workflow needs of a runner, and why no runner has it."""

from collections.abc import Sequence

from relay.contracts.terms import Terms
from relay.jobs.routing import (
    COMMAND,
    CONTROL,
    NO_RUNNER,
    RUNNER,
    SANDBOX,
    Runner,
    executor_needs,
    machine_queue,
)
from relay.machines.state import Stage


def needs_sandbox(terms: Terms) -> bool:
    """A plain command is the user's own words, and may go without."""
    return terms.sandbox and terms.executor != COMMAND


def of(terms: Terms, stage: Stage) -> tuple[str, ...]:
    sandbox = (SANDBOX,) if needs_sandbox(terms) else ()
    match stage:
        case Stage.ATTEMPT:
            return (RUNNER, *sandbox, *executor_needs(terms.executor, terms.gap))
        case Stage.VERIFY:
            return (RUNNER, *sandbox, *terms.gap)
        case Stage.DECIDE | Stage.REVIEW:
            return (CONTROL,)
        case Stage.DELIVER:
            return (machine_queue(terms.origin.machine),)


def choose_agent(gap: Sequence[str], runners: Sequence[Runner], default: str) -> str:
    """By capabilities, then priority, then name. `command` is never chosen unasked."""
    able = [
        offer
        for runner in runners
        for offer in runner.executors
        if offer.name != COMMAND and not offer.problem and set(gap) <= set(offer.capabilities)
    ]
    return min(able, key=lambda offer: (-offer.priority, offer.name)).name if able else default


def explain(terms: Terms, runners: Sequence[Runner]) -> str:
    """Why no runner can take the task, and the fix."""
    if not runners:
        return NO_RUNNER
    return " ".join(f"{runner.name}: {_lack(terms, runner)}" for runner in runners[:3])


def _lack(terms: Terms, runner: Runner) -> str:
    offer = next((e for e in runner.executors if e.name == terms.executor), None)
    if offer is None:
        return f"It has no executor named {terms.executor}."
    if offer.problem:
        return offer.problem
    if missing := sorted(set(terms.gap) - set(offer.capabilities)):
        return (
            f"It lacks the capability `{missing[0]}`. A runner declares more in RELAY_CAPABILITIES."
        )
    return f"{runner.sandbox_problem} Or run the task with --no-sandbox."
