"""A graph: contracts that depend on one another, and are verified and delivered as one."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Self

from pydantic import Field, StrictBool, model_validator

from relay.base import limits
from relay.contracts.authorization import FLAG_OF_CAPABILITY, Flag
from relay.contracts.config import Budget, Table
from relay.contracts.scopes import Allowance, Boundary
from relay.contracts.spec import Node, Policy
from relay.contracts.task import Task
from relay.contracts.values import Command, NotEmpty, Text, Texts, Value, clip


class WrittenNode(Table):
    """A node in a graph file.

    Unknown keys are refused: a misspelt `depends_on` would lose a dependency.
    """

    node_id: Annotated[Text, Field(max_length=80)]
    task: Task
    depends_on: Texts = ()


class Graph(Value):
    id: Text | None = None
    objective: Text | None = None
    nodes: Annotated[tuple[WrittenNode, ...], NotEmpty, Field(max_length=limits.NODE_COUNT)]
    validation: tuple[Command, ...] = ()
    acceptance_criteria: tuple[Text, ...] = ()
    prove: StrictBool = False
    budget: Budget = Field(default_factory=Budget)

    @model_validator(mode="after")
    def _can_be_ordered(self) -> Self:
        counts = Counter(node.node_id for node in self.nodes)
        problems = [f"nodes has {name!r} twice; rename one" for name, n in counts.items() if n > 1]
        problems += [
            f"the node {node.node_id!r} depends on {parent!r}, which is no node_id; correct it"
            for node in self.nodes
            for parent in node.depends_on
            if parent not in counts
        ]
        if problems:
            raise ValueError("\n".join(problems))
        self.in_order()
        return self

    def in_order(self) -> list[WrittenNode]:
        """The nodes, each after those that it depends on."""
        nodes = {node.node_id: node for node in self.nodes}
        sorter = TopologicalSorter({name: node.depends_on for name, node in nodes.items()})
        try:
            return [nodes[name] for name in sorter.static_order()]
        except CycleError as error:
            raise ValueError(
                f"nodes has the cycle {' -> '.join(error.args[1])}; break it"
            ) from None


def is_graph(document: Any) -> bool:
    """Whether a document is a graph: a list of nodes, or an object with `nodes` that is no task."""
    if isinstance(document, dict):
        return "nodes" in document and "allowed_changes" not in document
    return isinstance(document, list)


def of_the_whole(own: Policy, nodes: tuple[Node, ...], *, has_checks: bool) -> Policy:
    """The policy for a graph's merged work, which may change only what some node may."""
    parts = [node.policy for node in nodes]
    named = tuple(dict.fromkeys(scope for part in parts for scope in part.named))
    listed = "".join(f"\n- {node.node_id}: {clip(node.policy.objective, 1000)}" for node in nodes)
    policy = own.but(
        context=f"These parts are done one by one, and merged:{listed}",
        boundary=Boundary(
            allowances=(Allowance(scopes=named, loose=True),),
            any_of=tuple(part.boundary for part in parts),
        ),
        named=named,
        flags=own.flags | {Flag.NETWORK for part in parts if Flag.NETWORK in part.flags},
    )
    if has_checks:
        return policy
    tools = {need for part in parts for need in part.gap if need not in FLAG_OF_CAPABILITY}
    checks = dict.fromkeys(check for part in parts for check in part.checks)
    return policy.but(checks=tuple(checks), gap=tuple(sorted({*own.gap, *tools})))
