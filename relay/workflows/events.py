"""The events of a workflow. Control events move it; trace events only tell what an agent does."""

from relay.contracts.decision import Decision
from relay.contracts.events import Answer, Event, Request
from relay.contracts.operations import Permission
from relay.contracts.result import Claim, Failure, Verification, Work
from relay.contracts.review import Review
from relay.contracts.values import Prose
from relay.workflows.state import Delivered, NodeRun, Session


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
    warnings: tuple[Prose, ...] = ()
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
    problem: Prose | None = None
    answer: Prose | None = None
    model: str | None = None
    response_id: str | None = None
    tokens: int = 0


class DeliveryStarted(Event):
    type = "delivery.started"


class DeliveryCompleted(Event):
    type = "delivery.completed"
    delivered: Delivered | None = None


# What happens elsewhere.


class Signal(Event):
    """News for a workflow that waits for some. `text` is a stranger's, and grants nothing."""

    text: Prose = ""


class CiFailed(Signal):
    type = "github.ci_failed"


class PullRequestUpdated(Signal):
    type = "github.pr_updated"


# What people do.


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
