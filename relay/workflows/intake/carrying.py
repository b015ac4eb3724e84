"""Decides whether the earlier change is in an amendment's base, or part of its own change.

Only accepted work may be in the base. Anything else is carried: the agent starts with it in place,
and the scope, the checks, the proof and the review cover it together with the amendment.
"""

from dataclasses import dataclass
from pathlib import Path

from relay.base.errors import Refused
from relay.base.files import printable
from relay.engine.steps import Engine
from relay.workflows import lineage
from relay.workflows.intake.amendment_origins import Base
from relay.workflows.lineage import StoredChange
from relay.workflows.state import Status
from relay.workflows.store import Workflow


@dataclass(frozen=True)
class Carried:
    tree: str
    """What the agent starts with."""
    workflows: tuple[Workflow, ...] = ()
    """Those whose work is part of the amendment's change, oldest first."""
    marked: tuple[str, ...] = ()
    unmerged: tuple[str, ...] = ()


def carry(engine: Engine, earlier: Workflow, base: Base) -> Carried:
    run_id, now = earlier.spec.run_id, base.origin.tree
    is_accepted, change = _is_accepted(earlier), lineage.change_of(engine, earlier)
    if change is None:
        if is_accepted and base.received_change:
            return Carried(now)
        raise Refused(f"The change of {run_id} was pruned, and is not here. Run a new task.")
    if change.base == change.tree:
        return _with_those_below(engine, earlier, change, now, keep=not is_accepted)
    through = _delivered_through(engine, earlier, base)
    was_received = (base.received_change or through) and not change.is_absent_from(now)
    if not (was_received or change.is_in(now)):
        _check_branch(earlier, base)
        _check_included(engine, earlier, base)
        return _with_those_below(engine, earlier, change, now, keep=True)
    if is_accepted:
        return Carried(now)
    if through:
        raise Refused(f"The work of {run_id} was delivered as part of {through}. Amend that.")
    raise _unaccepted_in_base(earlier)


def onto_pull_request(engine: Engine, earlier: Workflow, base: Base) -> Carried:
    """Carry only work that was never pushed. What people took off the branch stays off."""
    change = None if _is_accepted(earlier) else lineage.change_of(engine, earlier)
    return _layered([(earlier, change)] if change else [], base.origin.tree)


def _check_included(engine: Engine, earlier: Workflow, base: Base) -> None:
    """Refuse if a part of the change was never accepted, and `relay apply` has written it."""
    home, root = engine.settings.home, Path(base.origin.root)
    for workflow in lineage.included(engine, earlier.spec):
        if not _is_accepted(workflow) and lineage.was_written(home, root, workflow):
            change = lineage.change_of(engine, workflow)
            if not (change and change.is_absent_from(base.origin.tree)):
                raise _unaccepted_in_base(workflow)


def _unaccepted_in_base(workflow: Workflow) -> Refused:
    run_id = workflow.spec.run_id
    return Refused(
        f"{run_id} is {workflow.state.status}, so its change was not accepted, yet it is in the "
        "workspace. An amendment must be checked together with it. Take it out first, with "
        f"`relay undo {run_id}` or with Git."
    )


def _with_those_below(
    engine: Engine, earlier: Workflow, change: StoredChange, now: str, *, keep: bool
) -> Carried:
    """An amendment's change means nothing without the changes that it was made on top of."""
    below = [*lineage.missing_below(engine, earlier, now)][::-1]
    return _layered([*below, (earlier, change)] if keep or below else [], now)


def _layered(layers: list[tuple[Workflow, StoredChange]], now: str) -> Carried:
    tree, marked, unmerged = now, set[str](), set[str]()
    for _, layer in layers:
        if layer.base != layer.tree:
            merged = layer.onto(tree)
            tree = merged.tree
            marked.update(map(printable, merged.marked))
            unmerged.update(map(printable, merged.unmerged))
    workflows = tuple(workflow for workflow, _ in layers)
    return Carried(tree, workflows, tuple(sorted(marked)), tuple(sorted(unmerged)))


def _is_accepted(workflow: Workflow) -> bool:
    return workflow.state.status is Status.COMPLETED


def _delivered_through(engine: Engine, earlier: Workflow, base: Base) -> str | None:
    """A later amendment that has written the earlier change here, and may have edited it."""
    if base.origin.commit:
        return None
    for later in lineage.written_amendments(engine, earlier.spec, Path(base.origin.root)):
        if any(each.spec.run_id == earlier.spec.run_id for each in lineage.included(engine, later)):
            return later.run_id
    return None


def _check_branch(earlier: Workflow, base: Base) -> None:
    """The whole change would be written to a branch for which it was not made."""
    began, now = earlier.spec.origin.checkout, base.origin.checkout
    if earlier.spec.delivery == "apply" and began and now and began.branch != now.branch:
        raise Refused(
            f"{earlier.spec.run_id} began on {began.branch or 'a detached HEAD'}, and "
            f"{now.branch or 'what is checked out'} lacks its change. Switch back."
        )
