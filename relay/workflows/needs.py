"""What each job of a workflow needs of a runner, and why no runner has it."""

from collections.abc import Sequence

from relay.contracts.conversation import Transport
from relay.contracts.terms import AGENTS, ANY_AGENT, GRAPH, Terms
from relay.engine.routing import (
    COMMAND,
    CONTROL,
    NO_RUNNER,
    RUNNER,
    SANDBOX,
    Offer,
    Runner,
    executor_needs,
    machine_queue,
    transport_problem,
    turn_needs,
)
from relay.workflows.state import Stage, State


def needs_sandbox(terms: Terms) -> bool:
    """A plain command is the user's own words, and may go without."""
    return terms.sandbox and terms.executor != COMMAND


def of(terms: Terms, state: State) -> tuple[str, ...]:
    sandbox = (SANDBOX,) if needs_sandbox(terms) else ()
    match state.stage:
        case Stage.ATTEMPT if state.executor(terms) == GRAPH:
            return (CONTROL,)
        case Stage.ATTEMPT:
            return (RUNNER, *sandbox, *executor_needs(state.executor(terms), terms.gap))
        case Stage.VERIFY:
            return (RUNNER, *sandbox, *terms.gap)
        case Stage.DECIDE if terms.decider in AGENTS:
            return turn_needs(Transport(terms.decider), terms.origin.machine)
        case Stage.DECIDE | Stage.REVIEW:
            return (CONTROL,)
        case Stage.DELIVER:
            return (CONTROL if terms.origin.mirror else machine_queue(terms.origin.machine),)


def able_agents(gap: Sequence[str], runners: Sequence[Runner]) -> tuple[str, ...]:
    offers = [offer for runner in runners for offer in runner.executors]
    return tuple(dict.fromkeys(offer.name for offer in ranked(gap, offers)))


def ranked(gap: Sequence[str], offers: Sequence[Offer]) -> list[Offer]:
    """By capabilities, then priority, then name. `command` is never chosen unasked."""
    able = [o for o in offers if o.name != COMMAND and not o.problem]
    able = [offer for offer in able if set(gap) <= set(offer.capabilities)]
    return sorted(able, key=lambda offer: (-offer.priority, offer.name))


def explain(terms: Terms, state: State, runners: Sequence[Runner]) -> str:
    """Why no runner can take the job, and the fix."""
    if not runners:
        return NO_RUNNER
    if state.stage is Stage.DECIDE:
        problem = transport_problem(Transport(terms.decider), runners)
        return f"No runner has the decider `{terms.decider}`. {problem}"
    executor = state.executor(terms) if state.stage is Stage.ATTEMPT else COMMAND
    return " ".join(f"{runner.name}: {_lack(terms, executor, runner)}" for runner in runners[:3])


def _lack(terms: Terms, executor: str, runner: Runner) -> str:
    names = AGENTS if executor == ANY_AGENT else (executor,)
    offers = [offer for offer in runner.executors if offer.name in names]
    if not offers:
        return f"It has no executor named {executor}."
    if (offer := next((offer for offer in offers if not offer.problem), None)) is None:
        return " ".join(str(offer.problem) for offer in offers)
    if missing := sorted(set(terms.gap) - set(offer.capabilities)):
        return f"It lacks the capability `{missing[0]}`. See `relay runner start --capability`."
    if runner.sandbox_problem and needs_sandbox(terms):
        return f"{runner.sandbox_problem} Or run the task with --no-sandbox."
    return "It takes no work now. See `relay runner list`."
