"""A workflow's spec: its workspace's configuration, options and task, merged at submission."""

from typing import Annotated, Literal

from pydantic import Field

from relay.base import limits
from relay.base.errors import InvalidInput, Refused
from relay.contracts.amendment import Amendment, Feedback
from relay.contracts.authorization import Flag, capability_gap, flags_for
from relay.contracts.config import (
    CONFIG_FILE,
    AgentChoice,
    Budget,
    Config,
    Effort,
    Table,
    TypedScope,
)
from relay.contracts.conversation import Context, Transport
from relay.contracts.fix import Fix
from relay.contracts.legacy_task import ACTIVE_TASK, COMPANION, LegacyTask, Mode
from relay.contracts.origin import Checkout as Checkout
from relay.contracts.origin import Folder as Folder
from relay.contracts.origin import Layout as Layout
from relay.contracts.origin import Origin as Origin
from relay.contracts.pull_request import PullTarget
from relay.contracts.scopes import Boundary, slashed
from relay.contracts.task import Task
from relay.contracts.values import Command, Stored, Text, Value
from relay.contracts.waivers import Waiver, WaiverText

Delivery = Literal["apply", "patch", "branch"]
DELIVERY_FLAGS = {"branch": (Flag.GIT_COMMIT,), "pr": (Flag.GIT_COMMIT, Flag.GIT_PUSH)}
ANY_AGENT = "agent"
COMMAND = "command"
GRAPH = "graph"
"""The executor of an attempt that runs a graph's nodes."""
RACE = "race"
"""The executor of an attempt that runs racers, until one has won."""
DEFAULT_ATTEMPTS = 3
DEFAULT_DECISIONS = 8
DEFAULT_REVIEWS = 3
DEFAULT_AMENDMENTS = 5


def is_agent(executor: str) -> bool:
    return executor not in (COMMAND, GRAPH, RACE)


def is_agent_decider(decider: str) -> bool:
    """Whether the decider is an agent program, which is asked through the transport of its name."""
    return decider not in ("rules", "openai")


class Options(Table):
    """The options given with a task at submission, such as `--allow` and `--check`."""

    allow: tuple[TypedScope, ...] = ()
    forbid: tuple[TypedScope, ...] = ()
    check: tuple[Command, ...] = ()
    accept: tuple[Text, ...] = ()
    grant: tuple[Flag, ...] = ()
    needs: tuple[Text, ...] = ()
    executor: Text | None = None
    command: Command | None = None
    model: Text | None = None
    review: bool = False
    reviewer: Transport | None = None
    review_context: Context | None = None
    waive: tuple[WaiverText, ...] = ()
    api_confirmed: bool = False
    deliver: Literal[Delivery, "pr"] = "apply"
    """`pr` is a branch that is pushed, and proposed on GitHub."""
    idempotency_key: Text | None = None
    sandbox: bool = True
    budget: Budget = Budget()
    prove: bool | None = None
    """None leaves it to relay.toml."""
    allow_known_failures: bool = False
    hidden: tuple[Text, ...] = ()
    race: Annotated[int, Field(ge=1, le=limits.RACER_COUNT)] = 1
    effort: Effort | None = None

    @property
    def delivery(self) -> Delivery:
        return "branch" if self.deliver == "pr" else self.deliver

    def with_pull_request(self) -> "Options":
        """As when a person gives `--deliver pr`, which also grants the flags that it needs."""
        return self.but(
            deliver="pr", grant=tuple(dict.fromkeys((*self.grant, *DELIVERY_FLAGS["pr"])))
        )

    @property
    def asks_for_review(self) -> bool:
        return bool(self.review or self.reviewer or self.review_context)


class Objective(Value):
    """A task given as a sentence rather than as a contract."""

    id: Text
    objective: Text


class Handoff(Value):
    """The extra rules of a 1.9 task, whose result must pass `validate handoff`."""

    source_commit: str
    boundary: Boundary
    read_only: bool
    prose: tuple[str, ...]
    resumed_from: str | None


class Policy(Value):
    """What the work is, and what it may touch, do and spend."""

    task_id: str
    objective: str
    context: str = ""
    delegated_objective: str
    returns: tuple[str, ...] = ()
    gap: tuple[str, ...]
    boundary: Boundary
    named: tuple[str, ...]
    """The scopes that the task itself gives, as opposed to its workspace."""
    checks: tuple[str, ...]
    criteria: tuple[str, ...]
    prove: bool = False
    """Only a `proven` change completes unattended."""
    allow_known_failures: bool = False
    result_path: str | None = None
    handoff: Handoff | None = None
    flags: frozenset[Flag]
    needed_flags: frozenset[Flag]
    denied_flags: frozenset[Flag]
    max_attempts: int
    max_decisions: int
    max_reviews: int
    max_amendments: int = DEFAULT_AMENDMENTS
    max_tokens: int | None
    max_cost: float | None = None
    max_seconds: float | None


class Node(Value):
    """One task of a graph. It runs as a workflow of its own."""

    node_id: str
    depends_on: tuple[str, ...]
    policy: Policy
    executor: str | None
    command: str | None


class Submitted(Value):
    """What, besides the contract, it takes to resolve a task again under new settings."""

    options: Options
    file: str | None
    """The name of the contract's file. None for an objective."""


class WorkflowSpec(Policy, Stored):
    format_version = 2  # a reader of format 1 would ignore `prove`, and show hidden tests

    run_id: str
    person: str | None = None
    """Whose work it is. The first release did not record that."""
    project: str = ""
    contract: str
    config: Config
    origin: Origin
    executor: str
    agents: tuple[str, ...] = ()
    """The agents that a RETRY may switch to. Empty if a person named the executor or its model."""
    known_agents: tuple[str, ...] = ("codex", "claude")
    """The agents that `retry with NAME` accepts. The default is for older specs, which lack it."""
    command: str | None = None
    model: str | None = None
    effort: Effort | None = None
    sandbox: bool = True
    reviewers: tuple[Transport, ...] = ()
    review_context: Context = "files"
    waivers: tuple[Waiver, ...] = ()
    api_confirmed: bool = False
    decider: str
    decision_model: str | None = None
    delivery: Delivery = "apply"
    pull_request: PullTarget | None = None
    trigger: str | None = None
    """The trigger that started the workflow, such as `schedule:nightly`. None if a person did."""
    nodes: tuple[Node, ...] = ()
    """For a graph, its nodes, each after those that it depends on."""
    graph_id: str | None = None
    """For a node or a racer, the id of the workflow that started it."""
    is_racer: bool = False
    race: int = 1
    """How many attempts run at once, each as a workflow of its own."""
    nonce: str = ""
    """Names this submission in the runners' caches of check results. Its children inherit it."""
    submitted: Submitted | None = None
    amends: str | None = None
    """The id of the finished workflow that this one continues."""
    amendment: Amendment | None = None
    fix: Fix | None = None

    @property
    def only_checks(self) -> bool:
        """Whether the task does no work, and only runs the checks."""
        return self.executor == COMMAND and not (self.command or self.nodes)

    @property
    def feedback(self) -> Feedback | None:
        return self.amendment.feedback if self.amendment else None

    @property
    def title(self) -> str:
        """What lists and notices show. All issues of a source have the same objective."""
        if self.feedback:
            return self.objective.partition("\n")[0]
        if (target := self.pull_request) and target.issue and not self.amendment:
            return f"Issue #{target.issue}: {target.title}"
        return self.objective

    def choice_for(self, agent: str) -> AgentChoice:
        """The model and the effort that the task names, or else relay.toml."""
        project = self.config.agents.get(agent, AgentChoice())
        return AgentChoice(model=self.model or project.model, effort=self.effort or project.effort)


def resolve(config: Config, options: Options, task: Task | Objective, source: str) -> Policy:
    """Merge configuration, options and task into a policy.

    None can widen what an earlier one allows.
    """
    contract = task if isinstance(task, Task) else None
    part = contract.delegated_scope if contract else None
    gap = _gap(options, contract, source)
    checks = (*contract.validation, *part.validation) if contract and part else ()
    criteria = contract.acceptance_criteria if contract else ()
    budgets = [config.budget, options.budget, *([contract.budget] if contract else [])]
    attempts = min((b.attempts for b in budgets if b.attempts), default=DEFAULT_ATTEMPTS)
    decisions = max(DEFAULT_DECISIONS, 2 * attempts)
    named = (*options.allow, *(part.allowed_changes if part else ()))
    asked = contract.authorization.flags if contract else frozenset({Flag.SHELL})
    policy = Policy(
        task_id=task.id,
        objective=task.objective,
        context=contract.context if contract else "",
        delegated_objective=part.objective if part else task.objective,
        returns=part.returns if part else (),
        gap=gap,
        boundary=_boundary(config, options, contract, named),
        named=named,
        checks=tuple(dict.fromkeys((*checks, *options.check))) or config.checks,
        criteria=tuple(dict.fromkeys((*criteria, *options.accept))),
        prove=bool(contract and contract.prove)
        or (config.prove if options.prove is None else options.prove),
        allow_known_failures=options.allow_known_failures,
        result_path=contract.result_contract if contract else None,
        handoff=_handoff(contract.legacy) if contract and contract.legacy else None,
        flags=(asked & config.permitted) | set(options.grant),
        needed_flags=_needed_flags(gap, options),
        denied_flags=config.denied,
        max_attempts=attempts,
        max_decisions=min((b.decisions for b in budgets if b.decisions), default=decisions),
        max_reviews=min((b.reviews for b in budgets if b.reviews), default=DEFAULT_REVIEWS),
        max_amendments=min(
            (b.amendments for b in budgets if b.amendments is not None), default=DEFAULT_AMENDMENTS
        ),
        max_tokens=min((b.tokens for b in budgets if b.tokens), default=None),
        max_cost=min((b.cost for b in budgets if b.cost), default=None),
        max_seconds=min((b.seconds for b in budgets if b.seconds), default=None),
    )
    if denied := sorted(config.denied & (policy.flags | policy.needed_flags)):
        raise Refused(
            f"The task needs or is granted `{denied[0]}`, but {CONFIG_FILE} has "
            f"authorization.{denied[0]} = false. Only an edit of that file can permit it."
        )
    _check_sizes(policy, source)
    return policy


def _handoff(task: LegacyTask) -> Handoff:
    return Handoff(
        source_commit=task.source_commit,
        boundary=task.boundary,
        read_only=task.mode is not Mode.IMPLEMENT,
        prose=task.prose,
        resumed_from=task.resumed_from,
    )


def _gap(options: Options, contract: Task | None, source: str) -> tuple[str, ...]:
    if contract is None:
        only_thinks = options.needs and not capability_gap(options.needs)
        return () if only_thinks else capability_gap(("local.shell", *options.needs))
    gap = capability_gap(contract.required_capabilities)
    if capability_gap(contract.delegated_scope.required_capabilities) != gap:
        problem = (
            "delegated_scope.required_capabilities must hold all that the primary model lacks; "
            f"write {list(gap)}"
        )
        raise InvalidInput(source, [problem])
    return capability_gap((*gap, *options.needs))


def _needed_flags(gap: tuple[str, ...], options: Options) -> frozenset[Flag]:
    if not gap:
        return frozenset()
    return flags_for(gap) | {Flag.SHELL, *DELIVERY_FLAGS.get(options.deliver, ())}


def _boundary(
    config: Config, options: Options, contract: Task | None, named: tuple[str, ...]
) -> Boundary:
    boundary = Boundary()
    forbidden = [*config.forbidden_changes, *options.forbid]
    if config.allowed_changes is not None:
        boundary = boundary.narrowed(config.allowed_changes, loose=True)
    if options.allow:
        boundary = boundary.narrowed(options.allow, loose=True)
    if contract:
        boundary = boundary.narrowed(contract.delegated_scope.allowed_changes)
        forbidden += [*contract.forbidden_changes, *contract.delegated_scope.forbidden_changes]
        forbidden += [contract.result_contract] if contract.result_contract else []
    if contract and (legacy := contract.legacy):
        if not all(scope in legacy.completion_commit_contract for scope in legacy.allowed_changes):
            boundary = boundary.narrowed(slashed(legacy.completion_commit_contract))
        forbidden += filter(None, (ACTIVE_TASK, COMPANION, legacy.resumed_from))
    if CONFIG_FILE not in named:
        forbidden.append(f"**/{CONFIG_FILE}")
    return boundary.but(forbidden=tuple(dict.fromkeys(forbidden)))


def _check_sizes(policy: Policy, source: str) -> None:
    prompt = len(policy.delegated_objective) + len(policy.context)
    sizes = [
        ("objective and context", prompt, limits.PROMPT_CHARACTERS, "characters"),
        ("validation (--check)", len(policy.checks), limits.CHECK_COUNT, "commands"),
        ("acceptance_criteria (--accept)", len(policy.criteria), limits.CRITERIA_COUNT, "entries"),
        (
            "acceptance_criteria (--accept)",
            len("".join(policy.criteria).encode()),
            limits.CRITERIA,
            "bytes",
        ),
    ]
    problems = [
        f"{field}: {size:,} {unit}; cut to {most:,} or fewer"
        for field, size, most, unit in sizes
        if size > most
    ]
    if problems:
        raise InvalidInput(source, problems)
