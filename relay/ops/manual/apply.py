"""`relay apply`: writes a workflow's change to a working tree, checking any merge first."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from relay.base import limits
from relay.base.errors import Conflict, Refused, Unavailable
from relay.base.files import printable
from relay.contracts.authorization import Flag
from relay.contracts.spec import Origin, WorkflowSpec
from relay.contracts.values import listing
from relay.engine.steps import Engine
from relay.ops.manual import target as targets
from relay.ops.manual.target import Target
from relay.workflows import lineage, needs
from relay.workflows.rules import evidence, landing
from relay.workflows.state import State, Status
from relay.workflows.store import Workflow
from relay.workspace import apply, changes
from relay.workspace.drift import Drift
from relay.workspace.merge import Merged, with_markers

LABELS = ("yours", "relay")
ANYWAY = "--no-check writes it anyway."


@dataclass(frozen=True)
class Request:
    unaccepted: bool = False
    merge: bool = False
    """Merge with later changes to the same files."""
    check: bool = True
    notify: Callable[[str], None] = lambda text: None
    as_submitted: bool = False
    """Check with the variables that the task was submitted with, not with this process's."""


@dataclass(frozen=True)
class Written:
    root: Path
    paths: list[str]
    as_verified: bool
    """Whether the working tree is now the one that the workflow's own checks saw."""
    with_markers: list[str]
    """The files that hold conflict markers."""


def write(engine: Engine, workflow: Workflow, folder: Path, request: Request) -> Written:
    """Write the change to the workspace at `folder`, or raise and write nothing."""
    spec, state, home = workflow.spec, workflow.state, engine.settings.home
    target = targets.find(engine, workflow, folder)
    root, work, store = target.root, target.work, target.store
    is_accepted = _require_acceptance(workflow, request)
    journal, checked = apply.journal_of(home, root, spec.run_id, work.tree), list[str]()
    while True:
        with apply.exclusive(home, root):
            now, found = target.look(spec.origin.tree, work.tree)
            if spec.amends:
                found = _of_amendment(target, workflow, found, now.tree, request)
            merged = _merged(found, request)
            to_write = changes.between(store, now.tree, merged.tree)
            is_due = request.check and is_accepted and spec.checks and not merged.marked
            is_known = merged.tree in (now.tree, work.tree, *checked)
            if is_known or not is_due or len(checked) >= limits.LANDING_ROUND_COUNT:
                apply.apply(store, root, to_write, journal)
                journal.unlink()
                break
        _check(target, state, now.but(tree=found.new_base), merged.tree, request)
        checked.append(merged.tree)
    if not (is_known or merged.marked):
        request.notify("No check has seen the working tree as it is now.")
    if advice := target.sync_advice(to_write):
        request.notify(advice)
    marked = [printable(path) for path in merged.marked]
    return Written(root, list(work.changed), merged.tree == work.tree, marked)


def _require_acceptance(workflow: Workflow, request: Request) -> bool:
    spec, state = workflow.spec, workflow.state
    if state.ending and state.ending.status is Status.COMPLETED and not spec.is_racer:
        return True
    if request.unaccepted:
        return False
    if state.landing and state.status.working:
        raise Refused(f"{spec.run_id} is landing by itself. See `relay watch {spec.run_id}`.")
    raise Refused(
        f"{spec.run_id} is {'a racer' if spec.is_racer else state.status}, so its change was "
        "not accepted. --unaccepted writes it anyway."
    )


def _of_amendment(
    target: Target, workflow: Workflow, found: Drift, now: str, request: Request
) -> Drift:
    """Refuse an amendment without the change below it. Of one that includes it, write the rest."""
    engine, spec = target.engine, target.spec
    if request.check and (missing := [*lineage.missing_below(engine, workflow, now)]):
        commands = " && ".join(f"relay apply {below.spec.run_id}" for below, _ in missing[::-1])
        raise Refused(
            f"Nothing was written. {spec.run_id} builds on work that this working tree lacks. "
            f"First run `{commands}`. {ANYWAY}"
        )
    base = spec.origin.tree
    for tree in _stages(engine, spec):
        if tree != base and lineage.StoredChange(target.store, base, tree).is_in(now):
            return target.look(tree, target.work.tree)[1]
    return found


def _stages(engine: Engine, spec: WorkflowSpec) -> Iterator[str]:
    """An amendment's base with all the work that it includes, and then with less and less."""
    if (carried := spec.origin.carried_tree) and lineage.fetch(engine, carried):
        yield carried
    for earlier in lineage.included(engine, spec):
        change = lineage.change_of(engine, earlier)
        merged = change.onto(spec.origin.tree) if change and change.base != change.tree else None
        if merged and not merged.conflicts:
            yield merged.tree


def _merged(found: Drift, request: Request) -> Merged:
    marked = with_markers(found.store, found.base, found.new_base, LABELS) if request.merge else ()
    if unresolved := [path for path in found.overlapping if printable(path) in marked]:
        raise Conflict(f"Nothing was written. First resolve the markers in: {_named(unresolved)}.")
    merged = found.merged(LABELS)
    if request.check and (repeated := found.repeated(merged)):
        others = listing([*dict.fromkeys(chain(*repeated.values()))])
        raise Conflict(
            f"Nothing was written. {others} has made the same edit to {_named([*repeated])}, and "
            "the two would count as one. Run the task again. --merge --no-check writes the rest."
        )
    if in_the_way := merged.unmerged if request.merge else found.overlapping:
        raise Conflict(f"Nothing was written. {apply.EDITED.format(_named(in_the_way))}")
    return merged


def _check(target: Target, state: State, origin: Origin, tree: str, request: Request) -> None:
    """Run the task's checks on the merged tree, here and now. Raise Conflict on a new failure."""
    from relay.executors.programs import working_sandbox  # these load the sandbox
    from relay.ops.prove import service
    from relay.proof import prover
    from relay.proof.standalone.service import new_checker
    from relay.sandbox.bare import NoSandbox

    spec, settings = target.spec, target.engine.settings
    request.notify("The working tree is not the one that was checked, so the checks run again.")
    try:
        sandbox = NoSandbox() if target.is_own and not spec.sandbox else working_sandbox(settings)
    except Unavailable as error:
        if needs.needs_sandbox(spec) or not target.is_own:
            raise Unavailable(f"Nothing was written. {error} {ANYWAY}") from None
        sandbox = NoSandbox()
    if request.as_submitted:
        origin = origin.but(variables=spec.origin.variables, user_home=spec.origin.user_home)
    network = Flag.NETWORK in state.flags(spec)
    environment = service.environment_for(
        origin, target.config, settings, sandbox, lambda kind, text: None, network=network
    )
    with closing(new_checker(environment, spec.checks)) as checker:
        proved = prover.prove(checker, origin.tree, tree, named=spec.named)
    if proved.after.passed:
        return
    failing = environment.redact(listing([f"`{test.name}`" for test in proved.proof.failures]))
    if not landing.fails_anyway(evidence.proof_of(state), proved.proof):
        raise Conflict(
            f"Nothing was written. Merged with this working tree, the change fails "
            f"{failing or 'its checks'}. Run the task again. {ANYWAY}"
        )
    request.notify(f"This working tree fails {failing} with the change and without it.")


def _named(paths: list[str]) -> str:
    return listing([printable(path) for path in paths], 20)
