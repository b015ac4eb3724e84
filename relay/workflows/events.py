"""The events of a workflow. Control events change its state; trace events only log activity."""

from relay.contracts.attention import AttentionType
from relay.contracts.authorization import Flag
from relay.contracts.cost import Cost
from relay.contracts.decision import Decision
from relay.contracts.events import Answer, Event, Request
from relay.contracts.operations import Permission
from relay.contracts.result import Claim, Failure, Verification, Work
from relay.contracts.review import Review
from relay.contracts.spec import Origin, WorkflowSpec
from relay.contracts.values import Prose
from relay.workflows.score import Tally
from relay.workflows.state import (
    Checkpoint,
    Delivered,
    NodeRun,
    NodeRuns,
    Replaced,
    Session,
    Steer,
)


class TaskCreated(Event):
    type = "task.created"


class TaskResubmitted(TaskCreated):
    """A task was created from a contract whose `metadata.attempt` is above 1."""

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
    """The tokens, money and seconds that the attempt has spent since its last such report."""

    type = "usage.recorded"
    tokens: int = 0
    cost: Cost = Cost()
    seconds: float = 0


class Checkpointed(Event):
    type = "executor.checkpointed"
    unlogged = frozenset({"checkpoint"})
    checkpoint: Checkpoint


class ExecutorSuspended(Event):
    """The executor stopped to ask permission."""

    type = "executor.suspended"
    work: Work
    session: Session | None
    asked: Permission


class ExecutorInterrupted(Event):
    """The job stopped its executor to tell it a steer, and goes on from the last checkpoint."""

    type = "executor.interrupted"


class SteerDelivered(Event):
    type = "steer.delivered"
    steer_id: str
    text: Prose


class ExecutorEnded(Event):
    work: Work | None = None
    session: Session | None = None
    heard: tuple[str, ...] = ()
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
    """A node ended, could not start, or reuses the result of an earlier run."""

    type = "node.ended"
    unlogged = frozenset({"steers"})
    steers: tuple[Steer, ...] = ()
    tokens: int = 0
    cost: Cost = Cost()
    seconds: float = 0


class NodesWorking(Event):
    type = "graph.working"


class NodesWaiting(Event):
    """Every node that has started and not ended waits for a person."""

    type = "graph.waiting"


class GraphStuck(Event):
    type = "graph.stuck"
    failure: Failure


class RacerAsked(Event):
    """A racer needs an approval, or a runner."""

    type = "race.asked"
    node_id: str
    kind: AttentionType
    message: Prose
    flag: Flag | None = None
    asked: Permission | None = None


class RaceTied(Event):
    type = "race.tied"


class RacerCompared(Event):
    """A racer's code ran with its rivals' new tests. No tally means that the time ran out."""

    type = "race.compared"
    node_id: str
    rival_tests: Tally | None
    seconds: float = 0


class RaceWon(ExecutorCompleted):
    """The winner's attempt. Its verification follows in the same commit."""

    type = "race.won"
    node_id: str
    run_id: str
    reason: Prose
    executor: str
    version: str
    runner: str
    sandbox: str
    access: str | None = None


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
    cost: Cost = Cost()


class DecisionRequested(Event):
    """The intent to ask a model, committed before the request is sent."""

    type = "decision.requested"
    model: str
    packet: str


class DecisionMade(Event):
    """A decider's answer. If it is no valid decision, `decision` is None and `problem` says why."""

    type = "decision.made"
    decider: str
    decision: Decision | None = None
    problem: Prose | None = None
    answer: Prose | None = None
    model: str | None = None
    response_id: str | None = None
    tokens: int = 0
    cost: Cost = Cost()


class LandingQueued(Event):
    type = "landing.queued"
    behind: tuple[str, ...]


class LandingHeld(Event):
    """A person has edited files that the change touches."""

    type = "landing.held"
    edited: tuple[Prose, ...]


class Merged(Event):
    """The working tree had moved, so `work` is the change merged with a new snapshot of it."""

    type = "landing.merged"
    unlogged = frozenset({"origin"})
    origin: Origin
    work: Work
    landed: tuple[str, ...] = ()
    """The workflows that moved it, or only those that changed the same files."""
    unmerged: tuple[Prose, ...] = ()
    """Files that keep the working tree's version, as the two cannot be merged line by line."""
    repeated: tuple[Prose, ...] = ()
    """Files in which another workflow has made the same edit."""

    @property
    def conflicts(self) -> list[str]:
        return sorted((*self.work.unresolved, *self.unmerged, *self.repeated))


class DeliveryStarted(Event):
    type = "delivery.started"
    tree: str | None = None
    """What the working tree will be, if the change is written there."""


class DeliveryCompleted(Event):
    type = "delivery.completed"
    delivered: Delivered | None = None


# What happens elsewhere.


class Signal(Event):
    """Outside news for a paused workflow. `text` is untrusted, and grants nothing."""

    text: Prose = ""
    by: str | None = None
    """Who passed it on. None for a webhook."""


class CiFailed(Signal):
    type = "github.ci_failed"


class PullRequestUpdated(Signal):
    type = "github.pr_updated"


# What people do.


class ApprovalGranted(Answer):
    type = "approval.granted"


class ApprovalDenied(Answer):
    type = "approval.denied"


class Steered(Request):
    type = "workflow.steered"
    steer_id: str


class Rerun(Request):
    """These nodes run again, with their dependents. `spec` is the graph as it is resolved now."""

    type = "graph.rerun"
    unlogged = frozenset({"spec", "steers"})
    node_ids: tuple[str, ...] = ()
    notices: tuple[Prose, ...] = ()
    steers: tuple[Steer, ...] = ()
    spec: WorkflowSpec | None = None


class NodesTakenOver(Event):
    """A rerun of a graph that had ended, as the graph that continues it begins."""

    type = "graph.continued"
    unlogged = frozenset({"runs", "steers", "replaces"})
    by: str
    text: Prose
    node_ids: tuple[str, ...]
    notices: tuple[Prose, ...]
    runs: NodeRuns
    steers: tuple[Steer, ...]
    replaces: Replaced | None


class Paused(Request):
    type = "workflow.paused"


class Resumed(Request):
    type = "task.resumed"


class Reloaded(Resumed):
    """Resume under a new spec. `work` and the waiting attempt's `start_tree` fit its snapshot."""

    type = "workflow.reloaded"
    unlogged = frozenset({"spec"})
    spec: WorkflowSpec
    work: Work | None
    start_tree: str | None


class AppliedByHand(Resumed):
    """`relay apply` has written the change whose delivery was waiting."""

    type = "delivery.applied_by_hand"
    merged: bool
    """The working tree is now another than the one that was verified."""


class Cancelled(Request):
    type = "workflow.cancelled"
