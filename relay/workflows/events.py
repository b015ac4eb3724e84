"""The events of a workflow. Control events move it; trace events only tell what an agent does."""

from typing import Any, ClassVar

from pydantic import Field

from relay.contracts.decision import Decision
from relay.contracts.operations import Permission
from relay.contracts.result import Claim, Verification, Work
from relay.contracts.review import Review
from relay.contracts.values import Value
from relay.workflows.state import Delivered, Failure, NodeRun, Session

CONTROL, TRACE = "control", "trace"


class Event(Value):
    type: ClassVar[str]
    lane: ClassVar[str] = CONTROL


class Note(Value):
    """A control event that the machine itself announces. It is stored, and causes nothing more."""

    type: str
    payload: dict[str, Any] = Field(default_factory=dict)


class Progress(Event):
    type = "executor.progress"
    lane = TRACE
    kind: str
    text: str


class TaskCreated(Event):
    type = "task.created"


class TaskResubmitted(TaskCreated):
    """Its contract's `metadata.attempt` is above 1."""

    type = "task.resumed"


# What workers report.


class ExecutorStarted(Event):
    type = "executor.started"
    executor: str
    version: str
    runner: str
    sandbox: str
    access: str | None = None


class Used(Event):
    """What the attempt has spent since it last said so."""

    type = "usage.recorded"
    tokens: int = 0
    seconds: float = 0


class ExecutorSuspended(Event):
    """It stopped to ask a person or, with nothing `asked`, because its model's server failed."""

    type = "executor.suspended"
    work: Work
    session: Session | None
    asked: Permission | None = None


class ExecutorEnded(Event):
    work: Work | None = None
    session: Session | None = None
    model: str | None = None
    warnings: tuple[str, ...] = ()
    seconds: float = 0


class ExecutorCompleted(ExecutorEnded):
    type = "executor.completed"
    claim: Claim


class ExecutorFailed(ExecutorEnded):
    type = "executor.failed"
    failure: Failure


class NodeStarted(Event):
    type = "node.started"
    node: NodeRun


class NodeEnded(NodeStarted):
    """Also of a node that could not start, or whose earlier run still holds."""

    type = "node.ended"
    tokens: int = 0
    seconds: float = 0


class NodesWorking(Event):
    type = "graph.working"


class NodesWaiting(Event):
    """Every node that has started and not ended waits for a person."""

    type = "graph.waiting"


class GraphStuck(Event):
    type = "graph.stuck"
    failure: Failure


class VerificationStarted(Event):
    type = "verification.started"


class Verified(Event):
    type = "result.validated"
    verification: Verification


class Refuted(Verified):
    type = "result.rejected"


class ReviewRequested(Event):
    type = "review.requested"
    run_id: str
    transport: str


class Reviewed(Event):
    type = "review.completed"
    review: Review
    tokens: int = 0


class DecisionRequested(Event):
    """The intent to ask a model, committed before the request is sent."""

    type = "decision.requested"
    model: str
    packet: str


class DecisionMade(Event):
    """An answer. `decision` is absent when it was not one, and `problem` then says why."""

    type = "decision.made"
    decider: str
    decision: Decision | None = None
    problem: str | None = None
    answer: str | None = None
    model: str | None = None
    response_id: str | None = None
    tokens: int = 0


class DeliveryStarted(Event):
    type = "delivery.started"


class DeliveryCompleted(Event):
    type = "delivery.completed"
    delivered: Delivered | None = None


class JobBlocked(Event):
    """The job cannot go on until a person mends something."""

    type = "job.blocked"
    reason: str


class JobDeferred(Event):
    type = "job.deferred"
    reason: str
    seconds: float | None = None


class JobLost(Event):
    type = "job.lost"
    worker: str


class JobReleased(Event):
    """Its worker was stopped on purpose, which counts as no loss."""

    type = "job.released"
    worker: str


class CapabilityMissing(Event):
    type = "capability.missing"
    reason: str


# What happens elsewhere.


class Signal(Event):
    """News for a workflow that waits for some. `text` is a stranger's, and grants nothing."""

    text: str = ""


class CiFailed(Signal):
    type = "github.ci_failed"


class PullRequestUpdated(Signal):
    type = "github.pr_updated"


# What people do.


class Request(Event):
    """A person's request, which the machine may refuse."""

    by: str
    text: str = ""


class Answer(Request):
    attention_id: str


class HumanReplied(Answer):
    type = "human.replied"

    @property
    def word(self) -> str:
        return self.text.strip().rstrip(".!").lower()


class ApprovalGranted(Answer):
    type = "approval.granted"


class ApprovalDenied(Answer):
    type = "approval.denied"


class Paused(Request):
    type = "workflow.paused"


class Resumed(Request):
    type = "task.resumed"


class Cancelled(Request):
    type = "workflow.cancelled"
