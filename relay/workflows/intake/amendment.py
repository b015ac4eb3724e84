"""Starts a workflow that amends a finished one. It reads nothing from the caller's environment."""

import hashlib
import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from relay.base import limits
from relay.base.errors import LimitExceeded, NotFound, Refused, TryLater
from relay.base.files import printable
from relay.contracts.amendment import Amendment, AmendRequest
from relay.contracts.authorization import Flag
from relay.contracts.config import Config, load_config
from relay.contracts.events import CONTROL
from relay.contracts.remote import Workspace
from relay.contracts.spec import Folder, Origin, Policy, Submitted, WorkflowSpec
from relay.contracts.values import clip
from relay.engine.batch import Batch, Update
from relay.engine.steps import Engine
from relay.environment import network, origins
from relay.executors.registry import DEFAULT_AGENT
from relay.store import artifacts, registry
from relay.store.events import Entry
from relay.workflows import lineage, needs, service
from relay.workflows import store as workflow_store
from relay.workflows.intake import amendment_origins, amendment_text, carrying, submission
from relay.workflows.rules import amending
from relay.workflows.store import Workflow
from relay.workspace import hidden, packs
from relay.workspace.git import store_of

AMENDED, STARTED = "workflow.amended", "amendment.started"
LOGGED_LENGTH = 500


@dataclass(frozen=True)
class Started:
    run_id: str
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Draft:
    """Its trees are stored. Its artifacts are named once its id is settled."""

    spec: WorkflowSpec
    session: bytes | None
    task_contract: bytes | None
    notices: tuple[str, ...]


def start(
    engine: Engine,
    run_id: str,
    request: AmendRequest,
    person: str | None,
    prepare_runner: Callable[[WorkflowSpec], None] = lambda spec: None,
) -> Started:
    """Amend the workflow `run_id`. Unless it has a mirror, this must be its own machine."""
    if len(request.text.encode()) > limits.REPLY and not request.feedback:
        raise LimitExceeded(f"The text is over {limits.spell(limits.REPLY)}. Shorten it.")
    key = request.key and _launch_key(run_id, request)
    with engine.database.autocommit() as connection:
        earlier = workflow_store.load(connection, run_id)
        others = lineage.amendments_of(connection, earlier.spec)
        if key and (repeated := workflow_store.launched(connection, key)):
            return Started(repeated)
    if problem := amending.obstacle(earlier.spec, earlier.state):
        raise Refused(problem)
    if under_way := [other for other, status in others.items() if not status.final]:
        raise still_amended(run_id, under_way[0])
    draft = _prepare(engine, earlier, request, person, [*others])
    prepare_runner(draft.spec)

    def plan(batch: Batch) -> Started:
        amended = batch.load(run_id)  # first: the commit then fails if another amends it meanwhile
        if key and (repeated := workflow_store.launched(batch.connection, key)):
            return Started(repeated)
        if rivals := lineage.amendments_of(batch.connection, earlier.spec).keys() - others:
            raise still_amended(run_id, min(rivals))
        return _add(batch, amended, draft, key)

    started = engine.commit(plan)
    assert started
    return started


def _launch_key(run_id: str, request: AmendRequest) -> str:
    asked = request.feedback.answers if request.feedback else request.text  # GitHub's can be edited
    fields = {"version": 1, "amends": run_id, "text": asked, "key": request.key}
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def still_amended(run_id: str, other: str) -> Refused:
    return Refused(f"{other} is amending {run_id}. Steer that, or amend it once it has ended.")


def _prepare(
    engine: Engine, earlier: Workflow, request: AmendRequest, person: str | None, others: list[str]
) -> _Draft:
    spec, state = earlier.spec, earlier.state
    assert earlier.receipt
    check_confirmed(spec, api_confirmed=request.api_confirmed)
    (place, config), (agent, session) = place_of(engine, spec), amending.continuation(spec, state)
    policy = amending.policy(spec, state, config, trusted=request.trusted)
    pushes = Flag.GIT_PUSH in policy.flags | policy.needed_flags
    if feedback := request.feedback:
        base = amendment_origins.of_pull_request(engine, earlier, place, config, feedback.head)
    elif isinstance(place, Workspace):
        base = amendment_origins.of_mirror(engine, earlier, place, pushes=pushes)
    else:
        base = amendment_origins.of_folder(engine, earlier, place, config, pushes=pushes)
    carried = (carrying.onto_pull_request if feedback else carrying.carry)(engine, earlier, base)
    goes_on_fixing = (
        carried.workflows
        and spec.fix
        and lineage.fetch(engine, *filter(None, [spec.origin.pinned_tree]))
    )
    origin = base.origin.but(
        carried_tree=carried.tree if carried.workflows else None,
        hidden_tree=hidden_tree(engine, spec, base.origin),
        pinned_tree=spec.origin.pinned_tree if goes_on_fixing else None,
    )
    upload(engine, origin, spec.origin.tree)

    transcript = artifact(engine, session.file) if session else None
    oldest = carried.workflows[0].spec if carried.workflows else None
    changed = changed_since(engine, earlier, origin, carried.tree)
    amendment = Amendment(
        text=request.text,
        receipt_sha256=earlier.receipt["sha256"],
        earlier_objective=amendment_text.earlier_objective(earlier),
        includes_earlier=oldest is not None,
        builds_on=lineage.builds_on(oldest) if oldest else spec.run_id,
        briefing=amendment_text.briefing(earlier, carried, changed),
        session_id=session.id if session and transcript else None,
        feedback=feedback,
    )
    agents = spec.agents if agent else able_agents(engine, policy)
    executor = agent or agents[0]
    sandbox = spec.sandbox or bool(feedback) or not (request.trusted and agent)
    notices = [*amendment_text.notices(earlier, carried, others, changed), *base.notices]
    if not transcript:
        why = f"The session of {spec.run_id} was pruned" if session else "There is no session"
        notices.append(f"{why}, so a new one is told of the earlier work.")
    new = WorkflowSpec(
        **dict(amendment_text.worded(policy, earlier, carried, request.text)),
        **spec.model_dump(include={"known_agents", "effort", "reviewers", "delivery"}),
        **spec.model_dump(include={"model", "decider", "decision_model"}),
        **spec.model_dump(include={"review_context", "waivers"}),
        run_id=f"W-{submission.slug(spec.task_id)}",
        person=person,
        project=spec.project or submission.project_of(place, config),
        contract="",
        config=config,
        origin=origin,
        pull_request=spec.pull_request,
        executor=executor,
        agents=agents,
        sandbox=sandbox,
        api_confirmed=request.api_confirmed,
        nonce=secrets.token_hex(8),
        submitted=_submitted(spec, policy, executor, sandbox=sandbox),
        trigger=feedback.trigger if feedback else None,
        fix=spec.fix if goes_on_fixing else None,
        amends=spec.run_id,
        amendment=amendment,
    )
    return _Draft(new, transcript, _task_contract(engine, spec), tuple(notices))


def check_confirmed(spec: WorkflowSpec, *, api_confirmed: bool) -> None:
    if any(reviewer.paid for reviewer in spec.reviewers) and not api_confirmed:
        raise Refused(
            f"The reviewer of {spec.run_id} is paid for by the request. Accept its bills for the "
            "amendment with `--api-confirmed`."
        )


def place_of(engine: Engine, spec: WorkflowSpec) -> tuple[submission.Place, Config]:
    """The workspace as the earlier task reached it, and its settings of today."""
    origin = spec.origin
    if origin.mirror:
        with engine.database.autocommit() as connection:
            entry = registry.get(connection, registry.Kind.WORKSPACE, origin.mirror.name)
        workspace = entry.read(Workspace)
        remote = workspace.remote.but(ref=origin.mirror.ref)
        return workspace.but(remote=remote), workspace.config
    if not origin.is_on(engine.settings.home.machine_id):
        raise Refused(
            f"The workspace of {spec.run_id}, {origin.root}, is on another machine. Amend it "
            f"there, or get its work with `relay checkout {spec.run_id}`."
        )
    if not (root := Path(origin.root)).is_dir():
        raise Refused(f"The workspace {root} is gone. `relay checkout {spec.run_id}` has the work.")
    origins.check_root(root, engine.settings)
    config = load_config(root)
    folder = Folder(**{name: getattr(origin, name) for name in Folder.model_fields})
    return folder.but(variables=network.withholding(folder.variables, config.secrets.names)), config


def hidden_tree(engine: Engine, spec: WorkflowSpec, origin: Origin) -> str | None:
    """The earlier hidden tests, and whatever the same paths hold today."""
    if not (spec.origin.hidden_tree and spec.submitted):
        return None
    kept = spec.origin.hidden_tree if lineage.fetch(engine, spec.origin.hidden_tree) else None
    store, root = store_of(engine.settings.home), None if origin.mirror else Path(origin.root)
    return hidden.collect(store, spec.submitted.options.hidden, origin, root, kept)


def upload(engine: Engine, origin: Origin, similar: str) -> None:
    database, store = engine.database, store_of(engine.settings.home)
    packs.upload_origin(database, store, origin, similar)
    for tree in filter(None, (origin.carried_tree, origin.graph_tree)):
        packs.upload(database, store, tree, origin.tree)


def changed_since(engine: Engine, earlier: Workflow, origin: Origin, start: str) -> list[str]:
    """The files that are not as the agent left them, without the hidden ones."""
    store, left = store_of(engine.settings.home), lineage.tree_of(earlier)
    unseen = hidden.HiddenTests(store, origin.hidden_tree).paths
    paths = store.differing(left, start) if lineage.fetch(engine, left) else ()
    return [printable(path) for path in paths if path not in unseen]


def able_agents(engine: Engine, policy: Policy) -> tuple[str, ...]:
    with engine.database.autocommit() as connection:
        runners = engine.live_runners(connection)
    return needs.able_agents(policy.gap, runners) or (DEFAULT_AGENT.name,)


def _submitted(
    spec: WorkflowSpec, policy: Policy, executor: str, *, sandbox: bool
) -> Submitted | None:
    """The first task's options, without what a reload must not bring back."""
    if spec.submitted is None:
        return None
    options = spec.submitted.options
    grant = tuple(flag for flag in options.grant if flag in policy.flags)
    return spec.submitted.but(
        options=options.but(grant=grant, executor=executor, command=None, race=1, sandbox=sandbox)
    )


def _task_contract(engine: Engine, spec: WorkflowSpec) -> bytes | None:
    reference = spec.amendment.task_contract if spec.amendment and not spec.nodes else spec.contract
    from_file = spec.submitted and spec.submitted.file
    return artifact(engine, reference) if from_file and reference else None


def artifact(engine: Engine, reference: str) -> bytes | None:
    with suppress(NotFound), engine.database.autocommit() as connection:
        return artifacts.get(connection, reference, private=True)
    return None


def _add(batch: Batch, amended: Update, draft: _Draft, key: str | None) -> Started:
    """Add the workflow with its own copies of the earlier one's artifacts, and log it on both."""
    spec = draft.spec
    assert spec.amendment
    run_id = workflow_store.free_id(batch.connection, spec.run_id, spec.task_id)
    copies = {"session": draft.session, "contract": draft.task_contract}
    named = {kind: artifacts.reference(run_id, data) for kind, data in copies.items() if data}
    amendment = spec.amendment.but(
        session_file=named.get("session"), task_contract=named.get("contract")
    )
    contract = {"amends": spec.amends, **amendment.model_dump(include={"receipt_sha256", "text"})}
    spec = spec.but(run_id=run_id, amendment=amendment)
    asked = amendment.text.partition("\n")[0] if spec.feedback else amendment.text
    text = clip(batch.redactor.text(asked), LOGGED_LENGTH)
    by, source = (spec.trigger, "relay") if spec.feedback else (spec.person, "person")
    said = batch.redactor.json({"by": by, "text": text, "notices": draft.notices})
    if service.add(batch, spec, json.dumps(contract, sort_keys=True).encode(), key) != run_id:
        raise TryLater(f"Another workflow has just taken the id {run_id}. Try again.")
    change = batch.load(run_id).change
    for kind, data in copies.items():
        if data:
            change.attach(kind, data)
    change.events.insert(
        1, Entry(STARTED, CONTROL, source, STARTED, said | {"amends": spec.amends})
    )
    amended.change.append(Entry(AMENDED, CONTROL, source, run_id, said | {"run_id": run_id}))
    amended.change.wakes = True  # the job that follows its pull request
    return Started(run_id, draft.notices)
