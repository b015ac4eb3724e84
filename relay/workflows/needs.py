"""What each job of a workflow needs of a runner, and why no runner has it."""

from collections.abc import Sequence

from relay.contracts.conversation import Transport
from relay.contracts.spec import (
    ANY_AGENT,
    COMMAND,
    GRAPH,
    RACE,
    WorkflowSpec,
    is_agent,
    is_agent_decider,
)
from relay.engine.routing import (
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
from relay.executors.registry import EXECUTORS
from relay.workflows.state import Stage, State


def needs_sandbox(spec: WorkflowSpec) -> bool:
    """Whether a sandbox is required. A plain command is the user's own, so it may go without."""
    return spec.sandbox and spec.executor != COMMAND


def of(spec: WorkflowSpec, state: State) -> tuple[str, ...]:
    """Return what a runner must offer to take the job of the current stage."""
    sandbox = (SANDBOX,) if needs_sandbox(spec) else ()
    match state.stage:
        case Stage.ATTEMPT if state.executor(spec) in (GRAPH, RACE):
            return (CONTROL,)
        case Stage.ATTEMPT:
            return (RUNNER, *sandbox, *executor_needs(state.executor(spec), spec.gap))
        case Stage.VERIFY:
            return (RUNNER, *sandbox, *spec.gap)
        case Stage.DECIDE if is_agent_decider(spec.decider):
            return turn_needs(Transport(spec.decider), spec.origin.machine)
        case Stage.DECIDE | Stage.REVIEW:
            return (CONTROL,)
        case Stage.DELIVER:
            return (CONTROL if spec.origin.mirror else machine_queue(spec.origin.machine),)


def able_agents(gap: Sequence[str], runners: Sequence[Runner]) -> tuple[str, ...]:
    offers = [offer for runner in runners for offer in runner.executors]
    return tuple(dict.fromkeys(offer.name for offer in ranked(gap, offers)))


def ranked(gap: Sequence[str], offers: Sequence[Offer]) -> list[Offer]:
    """Return the usable offers that cover `gap`, by priority, then name. Never `command`."""
    able = [o for o in offers if o.name != COMMAND and not o.problem]
    able = [offer for offer in able if set(gap) <= set(offer.capabilities)]
    return sorted(able, key=lambda offer: (-offer.priority, offer.name))


def explain(spec: WorkflowSpec, state: State, runners: Sequence[Runner]) -> str:
    """Why no runner can take the job, and the fix."""
    if not runners:
        return NO_RUNNER
    if state.stage is Stage.DECIDE:
        problem = transport_problem(Transport(spec.decider), runners)
        return f"No runner has the decider `{spec.decider}`. {problem}"
    executor = state.executor(spec) if state.stage is Stage.ATTEMPT else COMMAND
    return " ".join(
        f"{runner.name}: {_runner_problem(spec, executor, runner)}" for runner in runners[:3]
    )


def _runner_problem(spec: WorkflowSpec, executor: str, runner: Runner) -> str:
    if runner.disk_problem:
        return runner.disk_problem
    any_agent = executor == ANY_AGENT
    offers = [o for o in runner.executors if o.name == executor or (any_agent and is_agent(o.name))]
    if not offers:
        variable = EXECUTORS[executor].enabled_by if executor in EXECUTORS else None
        return (
            f"Set {variable} to use {executor}."
            if variable
            else f"It has no executor named {executor}."
        )
    if (offer := next((offer for offer in offers if not offer.problem), None)) is None:
        return " ".join(str(offer.problem) for offer in offers)
    if missing := sorted(set(spec.gap) - set(offer.capabilities)):
        return f"It lacks the capability `{missing[0]}`. See `relay runner start --capability`."
    if runner.sandbox_problem and needs_sandbox(spec):
        return f"{runner.sandbox_problem} Or run the task with --no-sandbox."
    return "It takes no work now. See `relay runner list`."
