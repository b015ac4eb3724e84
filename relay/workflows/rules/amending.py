"""Which workflows can be amended, and what an amendment takes over from one."""

from typing import TypeVar

from relay.base.errors import Refused
from relay.contracts.authorization import UNREPEATABLE_FLAGS, Flag
from relay.contracts.config import CONFIG_FILE, Config
from relay.contracts.spec import Policy, WorkflowSpec, is_agent
from relay.workflows.state import Attempt, Session, State

Cap = TypeVar("Cap", int, float)


def obstacle(spec: WorkflowSpec, state: State) -> str | None:
    """Why the workflow cannot be amended, as far as its own record tells."""
    run_id, parent = spec.run_id, spec.graph_id
    if parent:
        if spec.is_racer:
            return f"{run_id} is a racer of {parent}. Amend that, once it has ended."
        return f"{run_id} is a node of {parent}. Use `relay rerun {run_id}`."
    if state.attention:
        return (
            f"{run_id} has not ended: it waits for an answer to {state.attention.attention_id}. "
            f"`relay watch {run_id}` shows how to reply."
        )
    if not state.status.final:
        return f"{run_id} is {state.status}. Until it has ended, use `relay steer {run_id} TEXT`."
    if not spec.gap:
        return f"{run_id} needed only reasoning, so it has no work to amend. Run a new task."
    if spec.nodes and state.work is None:
        return f"The nodes of {run_id} were never merged. Amend one, or use `relay rerun {run_id}`."
    return None


def continuation(spec: WorkflowSpec, state: State) -> tuple[str | None, Session | None]:
    """The agent to go on with, unless commands did the work, and the session that knows that work.

    A later attempt that started anew and left nothing does not know it.
    """
    for attempt in ([each for each in state.attempts if each.work] or state.attempts[:1])[-1:]:
        if session := attempt.session or attempt.resumes:
            return attempt.executor, session
    return spec.executor if is_agent(spec.executor) else None, None


def first_session(spec: WorkflowSpec) -> Session | None:
    """The one in which the workflow's first attempt starts."""
    found = spec.amendment
    if found and found.session_id and found.session_file:
        return Session(id=found.session_id, file=found.session_file, heard=found.heard)
    return None


def resumes_earlier_session(attempt: Attempt) -> bool:
    """Whether its session is the amended workflow's. The loss of that costs no attempt."""
    return bool(attempt.resumes and attempt.number == 1 and not attempt.suspended)


def policy(spec: WorkflowSpec, state: State, config: Config, *, trusted: bool) -> Policy:
    """The earlier policy, narrowed by today's `config`. What an approval granted is not in it."""
    denied, needed = spec.denied_flags | config.denied, spec.needed_flags
    if spec.delivery == "branch" and Flag.GIT_PUSH in state.flags(spec):
        needed |= {Flag.GIT_PUSH}
    if forbidden := sorted(needed & denied):
        raise Refused(
            f"An amendment of {spec.run_id} needs `{forbidden[0]}`, but {CONFIG_FILE} has "
            f"authorization.{forbidden[0]} = false."
        )
    withdrawn = (spec.config.permitted - config.permitted) | denied | UNREPEATABLE_FLAGS
    boundary, budget = spec.boundary, config.budget
    if config.allowed_changes not in (None, spec.config.allowed_changes):
        boundary = boundary.narrowed(config.allowed_changes or (), loose=True)
    forbidden_changes = dict.fromkeys((*boundary.forbidden, *config.forbidden_changes))
    waives_proof = spec.submitted and spec.submitted.options.prove is False
    return Policy(**{name: getattr(spec, name) for name in Policy.model_fields}).but(
        boundary=boundary.but(forbidden=tuple(forbidden_changes)),
        checks=_checks(spec, config),
        prove=spec.prove or (config.prove and not waives_proof),
        result_path=None,
        handoff=None,
        flags=_granted(spec, trusted=trusted) - withdrawn,
        needed_flags=needed,
        denied_flags=denied,
        max_attempts=_lower(spec.max_attempts, budget.attempts),
        max_decisions=_lower(spec.max_decisions, budget.decisions),
        max_reviews=_lower(spec.max_reviews, budget.reviews),
        max_amendments=min(n for n in (spec.max_amendments, budget.amendments) if n is not None),
        max_tokens=_lower(spec.max_tokens, budget.tokens),
        max_cost=_lower(spec.max_cost, budget.cost),
        max_seconds=_lower(spec.max_seconds, budget.seconds),
    )


def resolved_again(spec: WorkflowSpec, policy: Policy) -> Policy:
    """Reading its contract again does not let an amendment publish, deploy or destroy unasked."""
    return policy.but(flags=policy.flags - UNREPEATABLE_FLAGS) if spec.amends else policy


def _granted(spec: WorkflowSpec, *, trusted: bool) -> frozenset[Flag]:
    """What a person granted to their own command, beyond its delivery, was not for an agent."""
    if not trusted:
        return spec.flags & {Flag.SHELL}
    if is_agent(spec.executor):
        return spec.flags
    delivery = (Flag.GIT_COMMIT, Flag.GIT_PUSH) if spec.delivery == "branch" else ()
    return spec.flags & {Flag.SHELL, *delivery}


def _checks(spec: WorkflowSpec, config: Config) -> tuple[str, ...]:
    """A task that ran its project's checks also gets those that the project has gained."""
    own, projects = set(spec.checks), set(spec.config.checks)
    follows_project = projects <= own if projects else not own
    return tuple(dict.fromkeys((*spec.checks, *config.checks))) if follows_project else spec.checks


def _lower(*caps: Cap | None) -> Cap | None:
    return min(filter(None, caps), default=None)
