"""A node that runs again goes on from its earlier run: it amends that, in the same session."""

from collections.abc import Iterator

from relay.contracts.amendment import Amendment
from relay.contracts.authorization import UNREPEATABLE_FLAGS
from relay.contracts.spec import Node, WorkflowSpec, is_agent
from relay.contracts.values import clip
from relay.workflows import lineage
from relay.workflows.intake import amendment, amendment_text
from relay.workflows.intake.carrying import Carried
from relay.workflows.jobs import children
from relay.workflows.jobs.context import Job
from relay.workflows.rules import amending
from relay.workflows.state import NodeRun
from relay.workflows.store import Workflow
from relay.workspace.merge import Merged

NAMED = "A person has asked for this part to be done again. Go by its task as it now stands."
DEPENDENT = (
    "A part that this one builds on was done again. Make sure that your work still meets its "
    "objective, and change it only where it does not."
)


def continuing(job: Job, node: Node, spec: WorkflowSpec, run: NodeRun) -> WorkflowSpec:
    """Adapt the node's `spec` to follow `run`. What acts outside its copy is asked for again."""
    risky = spec.flags & UNREPEATABLE_FLAGS
    spec = spec.but(flags=spec.flags - risky, needed_flags=spec.needed_flags | risky)
    earlier = children.load(job, run.run_id)
    agent, session = amending.continuation(earlier.spec, earlier.state)
    change = job.retry_on_outage(lambda: lineage.change_of(job.engine, earlier))
    if not (agent and spec.gap and is_agent(spec.executor) and change and earlier.receipt):
        return spec
    merged = change.onto(spec.origin.tree)
    job.upload(merged.tree)
    session = session if node.executor in (None, agent) else None
    transcript = session and job.retry_on_outage(
        lambda: amendment.artifact(job.engine, session.file)
    )
    continued = Amendment(
        text=NAMED if run.outdated else DEPENDENT,
        receipt_sha256=earlier.receipt["sha256"],
        earlier_objective=clip(earlier.spec.objective, amendment_text.EARLIER_LENGTH),
        includes_earlier=True,
        builds_on=None,
        briefing="\n".join(_briefing(job, spec, earlier, merged)),
    )
    if session and transcript:
        # The graph keeps the copy, as the earlier run may be pruned before this one ends.
        file = job.put("session", transcript)
        continued = continued.but(session_id=session.id, session_file=file, heard=session.heard)
        spec = spec.but(executor=agent)
    origin = spec.origin.but(carried_tree=merged.tree)
    return spec.but(origin=origin, amends=run.run_id, amendment=continued)


def _briefing(job: Job, spec: WorkflowSpec, earlier: Workflow, merged: Merged) -> Iterator[str]:
    """A resumed session is not told the task again, so this holds the parts that have changed."""
    carried = Carried(merged.tree, (earlier,), tuple(merged.marked), tuple(merged.unmerged))
    changed = amendment.changed_since(job.engine, earlier, spec.origin, merged.tree)
    yield amendment_text.briefing(earlier, carried, changed)
    if spec.context != earlier.spec.context:
        yield f"The context is now:\n{spec.context}"
    if spec.criteria != earlier.spec.criteria:
        yield "\n- ".join(("The acceptance criteria are now:", *spec.criteria))
