"""The stored state of a workflow."""

from enum import StrEnum

from relay.contracts.attention import Attention
from relay.contracts.authorization import Flag
from relay.contracts.conversation import Transport
from relay.contracts.cost import Cost
from relay.contracts.decision import Narrowing, Ruling
from relay.contracts.operations import Permission
from relay.contracts.proof import Alteration
from relay.contracts.receipt import Grant
from relay.contracts.result import Claim, Failure, Verdict, Verification, Work
from relay.contracts.review import Review
from relay.contracts.scopes import Boundary
from relay.contracts.spec import RACE, Origin, WorkflowSpec
from relay.contracts.values import Prose, Value
from relay.contracts.waivers import Waiver
from relay.engine.retries import CountsLosses
from relay.workflows.score import Score


class Status(StrEnum):
    RUNNING = "RUNNING"
    WAITING_FOR_EXECUTOR = "WAITING_FOR_EXECUTOR"
    WAITING_FOR_CAPABILITY = "WAITING_FOR_CAPABILITY"
    WAITING_FOR_APPROVAL = "WAITING_FOR_APPROVAL"
    WAITING_FOR_HUMAN = "WAITING_FOR_HUMAN"
    VERIFYING = "VERIFYING"
    PAUSED = "PAUSED"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"

    @property
    def final(self) -> bool:
        return self in (Status.COMPLETED, Status.FAILED, Status.CANCELLED)

    @property
    def working(self) -> bool:
        return self in (Status.RUNNING, Status.WAITING_FOR_EXECUTOR, Status.VERIFYING)


class Stage(StrEnum):
    """The kind of job that is under way, or that a resume starts again."""

    ATTEMPT = "attempt"
    VERIFY = "verify"
    REVIEW = "review"
    DECIDE = "decide"
    DELIVER = "deliver"


class Session(Value):
    """An agent's conversation. `file` names the private artifact that it resumes from."""

    id: str
    file: str
    heard: tuple[str, ...] = ()
    """The ids of the steers that it holds."""


class Steer(Value):
    """A message that a person sent to the agent."""

    id: str
    by: str
    text: Prose
    node_id: str | None = None
    """In a graph, the one node that it was for."""
    delivered: bool = False

    @property
    def heading(self) -> str:
        return f"From {self.by}" + (f", for the part {self.node_id}" if self.node_id else "")


class Checkpoint(Value):
    """What a running attempt has done so far."""

    work: Work
    session: Session | None


class NodeRun(Value):
    """A graph's node or a racer, in one attempt. `run_id` is None if a node's parents conflict."""

    node_id: str
    run_id: str | None = None
    start_tree: str = ""
    max_tokens: int | None = None
    max_cost: float | None = None
    status: Status = Status.RUNNING
    """`RUNNING` until the node has ended."""
    tree: str = ""
    summary: Prose = ""
    receipt_sha256: str | None = None
    accepted: tuple[Alteration, ...] = ()
    """The altered tests that a person saw, and accepted, in this node."""
    heard: tuple[str, ...] = ()
    outdated: bool = False
    """A rerun has replaced it, so it does not count even if it passed."""
    # Only for a racer.
    executor: str | None = None
    score: Score | None = None
    won: bool = False
    reason: Prose = ""
    """Why it won or lost."""


class NodeRuns(Value):
    """The fields of a graph's attempt that a rerun sets."""

    nodes: tuple[NodeRun, ...]
    earlier: tuple[NodeRun, ...]
    serial: bool


class Replaced(Value):
    """A snapshot in which an earlier graph's change has landed, and the same without it."""

    landed: str
    without: str

    @property
    def trees(self) -> tuple[str, str]:
        return self.landed, self.without


class Attempt(Value):
    attempt_id: str
    number: int
    executor: str
    start_tree: str
    instructions: str = ""
    narrowing: Narrowing | None = None
    resumes: Session | None = None
    suspended: bool = False
    """The attempt was interrupted; `start_tree` and `resumes` hold its own work and session."""
    asked: Permission | None = None
    checkpoint: Checkpoint | None = None
    """The newest of its present run. It counts for nothing unless that run is interrupted."""
    status: str = "QUEUED"
    executor_version: str | None = None
    model: str | None = None
    runner: str | None = None
    sandbox: str | None = None
    access: str | None = None
    session: Session | None = None
    tokens: int = 0
    cost: Cost = Cost()
    seconds: float = 0
    warnings: tuple[str, ...] = ()
    claim: Claim | None = None
    failure: Failure | None = None
    work: Work | None = None
    heard: tuple[str, ...] = ()
    """The ids of the steers that its agent had when it ended."""
    verification: Verification | None = None
    review: Review | None = None
    nodes: tuple[NodeRun, ...] = ()
    earlier: tuple[NodeRun, ...] = ()
    """The runs that a rerun has set aside. Each of those nodes goes on from its newest."""
    serial: bool | None = None
    """After a rerun, whether the nodes run one by one. Otherwise the earlier attempts tell."""
    denied: tuple[str, ...] = ()
    """The flags and operations that a person has denied to its racers."""

    @property
    def is_continued(self) -> bool:
        """Whether it starts from a checkpoint, and not from a request for permission."""
        return self.suspended and self.asked is None

    def boundary(self, spec: WorkflowSpec) -> Boundary:
        if self.narrowing is None:
            return spec.boundary
        return spec.boundary.narrowed(self.narrowing.allowed_changes, loose=True)


class Ending(Value):
    """The outcome that the workflow takes once delivery is done."""

    status: Status
    reason: str
    accepted_by: str | None = None
    rulings: tuple[Ruling, ...] = ()


class Delivered(Value):
    mode: str
    commit: str | None = None
    pushed: bool = False
    committed_tree: str | None = None
    """The tree of `commit`: the checked one, as `git add` stores it."""
    kept_branch: str | None = None
    """Holds the unmerged commit that `commit` replaced."""
    tree: str | None = None
    """The working tree as it was written, if that is not the tree that was checked."""
    unchecked: tuple[Prose, ...] = ()
    """Some of the files in which those two trees differ."""
    sync: Prose | None = None
    """How to bring the installed dependencies in line with the files that were written."""


class Accepted(Value):
    """Accepted work as it was before a landing merged it, and all that was decided on."""

    origin: Origin
    work: Work
    verification: Verification
    ending: Ending


class Landing(Value):
    """How far a change has come on its way into a working tree that has moved since it began."""

    rounds: int = 0
    """How many merged trees were checked in a row. With any, no other change may land."""
    accepted: Accepted | None = None
    """Set while a merged tree is being checked."""
    sent_back: bool = False
    """Its agent has had it back, so other changes to the same files wait for it."""
    contested: tuple[str, ...] = ()
    """The files that it changed then."""
    held: bool = False
    """A person was asked, whose reply can send it on."""
    reply: str | None = None
    """Their reply, until the next merge: instructions for the agent, or empty for none."""


class State(CountsLosses):
    status: Status = Status.RUNNING
    stage: Stage = Stage.ATTEMPT
    attempts: tuple[Attempt, ...] = ()
    steers: tuple[Steer, ...] = ()
    replaces: Replaced | None = None
    granted: frozenset[Flag] = frozenset()
    allowed: frozenset[str] = frozenset()
    """The ids of unrecognised operations that a person has granted."""
    grants: tuple[Grant, ...] = ()
    """Who granted each of those. The first release did not keep that."""
    waivers: tuple[Waiver, ...] = ()
    """Those that a person gave in reply to a review."""
    attention: Attention | None = None
    attention_count: int = 0
    question: str | None = None
    """What the decider or a blocked agent asked in its own words, until the next decision."""
    reply: str | None = None
    news: str | None = None
    """What has happened outside, until the next decision."""
    awaits_news: bool = False
    """The decider paused the workflow, so news resumes it. News never ends an operator's pause."""
    rejection: str | None = None
    # Spent over the whole life. Only a person's reply adds to what may be spent.
    decisions: int = 0
    reviews: int = 0
    tokens: int = 0
    cost: Cost = Cost()
    other_cost: Cost = Cost()
    """The part of `cost` that went on decisions and reviews."""
    seconds: float = 0
    extra_attempts: int = 0
    extra_decisions: int = 0
    deferrals: int = 0
    """How often the current job has been put off."""
    delivering: bool = False
    """A worker is writing the change now, which no request may interrupt."""
    delivery_cut_off: bool = False
    """A delivery lost its worker, and may have written some or all of the change."""
    writing: str | None = None
    """The tree that the last delivery set out to leave in the working tree."""
    landing: Landing | None = None
    ending: Ending | None = None
    delivered: Delivered | None = None

    @property
    def last(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts else None

    @property
    def work(self) -> Work | None:
        """The newest work that an attempt left."""
        return next((a.work for a in reversed(self.attempts) if a.work), None)

    @property
    def other_tokens(self) -> int:
        """Those of decisions and reviews."""
        return self.tokens - sum(attempt.tokens for attempt in self.attempts)

    @property
    def is_blocked(self) -> bool:
        return bool(self.last and self.last.claim and self.last.claim.status is Verdict.BLOCKED)

    @property
    def open_question(self) -> str | None:
        """The question, until a person has replied to it."""
        return None if self.reply else self.question

    @property
    def has_unheard(self) -> bool:
        """Whether the last attempt's work lacks a message. A node answers for its own."""
        heard = self.last.heard if self.last else ()
        return any(steer.id not in heard and not steer.node_id for steer in self.steers)

    @property
    def open_nodes(self) -> list[str]:
        """The ids of the nodes' or racers' workflows that this one has not yet seen end."""
        # A rerun carries an open run into its new attempt, and only there is its end recorded.
        runs = [run for attempt in self.attempts for run in (*attempt.nodes, *attempt.earlier)]
        ended = {run.run_id for run in runs if run.status.final}
        started = (run.run_id for attempt in self.attempts for run in attempt.nodes)
        return sorted({run_id for run_id in started if run_id and run_id not in ended})

    @property
    def is_racing(self) -> bool:
        """Whether racers have started, and the race's job has yet to see the last one end."""
        last = self.last
        return bool(self.stage is Stage.ATTEMPT and last and last.executor == RACE and last.nodes)

    def flags(self, spec: WorkflowSpec) -> frozenset[Flag]:
        return spec.flags | self.granted

    def executor(self, spec: WorkflowSpec) -> str:
        return self.last.executor if self.last else spec.executor

    def runs_owner(self, spec: WorkflowSpec) -> str:
        """Names the runs of checks that the workflow may reuse.

        A person who was asked may have mended the machine, so the name changes with each Attention.
        """
        owner = spec.nonce or f"{spec.run_id} {spec.origin.machine}"
        return f"{owner} {spec.run_id} {self.attention_count}" if self.attention_count else owner

    def reviewer(self, spec: WorkflowSpec) -> Transport:
        """Choose the reviewing transport, preferring another vendor than the executor's."""
        return min(spec.reviewers, key=lambda transport: transport == self.executor(spec))

    def with_grant(self, flag: Flag | None, by: str) -> "State":
        """Grant `flag` or, if it is None, the one operation that the agent asked for."""
        if flag:
            grant = Grant(flag=flag, by=by)
            return self.but(granted=self.granted | {flag}, grants=(*self.grants, grant))
        asked = self.attempts[-1].asked
        assert asked
        grant = Grant(operation_id=asked.operation_id, by=by)
        return self.but(allowed=self.allowed | {asked.operation_id}, grants=(*self.grants, grant))

    def with_usage(self, tokens: int, cost: Cost, seconds: float) -> "State":
        """Charge the newest attempt."""

        def added(to: "State | Attempt") -> dict[str, object]:
            return {
                "tokens": to.tokens + tokens,
                "cost": to.cost + cost,
                "seconds": to.seconds + seconds,
            }

        return self.with_last(**added(self.attempts[-1])).but(**added(self))

    def with_other_usage(self, tokens: int, cost: Cost) -> "State":
        """Charge a decision or a review."""
        return self.but(
            tokens=self.tokens + tokens, cost=self.cost + cost, other_cost=self.other_cost + cost
        )

    def with_last(self, **changes: object) -> "State":
        return self.but(attempts=(*self.attempts[:-1], self.attempts[-1].but(**changes)))

    def with_work(self, work: Work | None) -> "State":
        """Replace the newest work."""
        newest = next((attempt for attempt in reversed(self.attempts) if attempt.work), None)
        attempts = (a.but(work=work) if a is newest else a for a in self.attempts)
        return self.but(attempts=tuple(attempts))

    def with_landing(self, **changes: object) -> "State":
        return self.but(landing=self.landing.but(**changes)) if self.landing else self

    def attempts_left(self, spec: WorkflowSpec) -> int:
        return spec.max_attempts + self.extra_attempts - len(self.attempts)

    def decisions_left(self, spec: WorkflowSpec) -> int:
        return spec.max_decisions + self.extra_decisions - self.decisions

    def tokens_left(self, spec: WorkflowSpec) -> float:
        earlier = spec.feedback.tokens if spec.feedback else 0
        return (spec.max_tokens or float("inf")) - earlier - self.tokens

    def cost_left(self, spec: WorkflowSpec) -> float:
        spent = self.cost + spec.feedback.cost if spec.feedback else self.cost
        return spent.left_of(spec.max_cost) if spec.max_cost else float("inf")

    def seconds_left(self, spec: WorkflowSpec) -> float:
        return (spec.max_seconds or float("inf")) - self.seconds
