"""Resolves a graph again, from its stored file or an edited one, under today's relay.toml."""

from dataclasses import dataclass
from pathlib import Path

from relay.base import documents
from relay.base.errors import InvalidInput, Refused
from relay.contracts.graph import WrittenNode, is_graph
from relay.contracts.launch import TaskFile
from relay.contracts.spec import Submitted, WorkflowSpec, is_agent
from relay.engine.steps import Engine
from relay.environment import origins
from relay.workflows.intake import amendment, parsing, submission
from relay.workflows.rules import amending
from relay.workflows.store import Workflow
from relay.workspace import apply


@dataclass(frozen=True)
class Revision:
    spec: WorkflowSpec
    """With the snapshot that it had."""
    contract: bytes
    changed: tuple[str, ...] = ()
    """The nodes that the file adds, or words differently."""


def of(
    engine: Engine, workflow: Workflow, file: TaskFile | None, *, rereads_settings: bool
) -> Revision:
    spec = workflow.spec
    if (stored := amendment.artifact(engine, spec.contract)) is None:
        raise Refused(f"The files of {spec.run_id} were pruned. Run the graph anew.")
    if spec.submitted is None and file:
        raise Refused(f"An earlier Relay started {spec.run_id}, and did not keep its options.")
    is_here = spec.origin.mirror or spec.origin.is_on(engine.settings.home.machine_id)
    if spec.submitted is None or not (file or (rereads_settings and is_here)):
        return Revision(spec, stored)
    earlier = TaskFile(name=str(spec.submitted.file), data=stored)
    file = file or earlier
    was, now = _written(earlier), _written(file)
    place, _ = amendment.place_of(engine, spec)
    checked = submission.check(file, place, spec.submitted.options, engine.settings)
    changed = tuple(name for name, node in now.items() if node != was.get(name))
    return Revision(_revised(engine, spec, checked), file.data, changed)


def _written(file: TaskFile) -> dict[str, WrittenNode]:
    document = documents.parse_json(file.data, file.name)
    if not is_graph(document):
        raise InvalidInput(file.name, ["is no graph; name the file that has `nodes`"])
    return {node.node_id: node for node in parsing.read_graph(document, file.name).nodes}


def _revised(engine: Engine, spec: WorkflowSpec, checked: submission.Checked) -> WorkflowSpec:
    options, origin, home = checked.options, spec.origin, engine.settings.home
    able = spec.agents or amendment.able_agents(engine, checked.policy)
    if checked.config.share != spec.config.share and not origin.mirror:
        with apply.exclusive(home, Path(origin.root)):
            now = origins.again(origin, checked.config, home)
        origin = origin.but(shared=now.shared, ignore_rules=now.ignore_rules)
    return spec.but(
        **dict(amending.resolved_again(spec, checked.policy).but(task_id=spec.task_id)),
        nodes=checked.nodes,
        config=checked.config,
        origin=origin,
        executor=options.executor or (spec.executor if is_agent(spec.executor) else able[0]),
        agents=() if options.executor or options.model else able,
        submitted=Submitted(options=checked.given, file=checked.file),
    )
