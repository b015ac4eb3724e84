"""Validates a task, snapshots its workspace and stores the workflow. Refusals come first."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from relay.base import documents
from relay.base.errors import InvalidInput, Refused
from relay.base.files import printable
from relay.base.settings import Settings
from relay.contracts import waivers
from relay.contracts.authorization import Flag
from relay.contracts.config import CONFIG_FILE, Config, load_config
from relay.contracts.conversation import Transport
from relay.contracts.fix import Fix
from relay.contracts.launch import TaskFile
from relay.contracts.pull_request import PullTarget
from relay.contracts.remote import Workspace
from relay.contracts.spec import (
    Folder,
    Node,
    Options,
    Origin,
    Policy,
    Submitted,
    WorkflowSpec,
    is_agent,
    is_agent_decider,
)
from relay.contracts.values import listing
from relay.engine import machines, routing
from relay.engine.steps import Engine
from relay.environment import origins
from relay.executors.registry import AGENT_TITLES, DEFAULT_AGENT, EXECUTORS
from relay.workflows import events, needs, service
from relay.workflows.deciders.choice import choose_decider
from relay.workflows.intake import keys, legacy, parsing, pull_targets
from relay.workspace import hidden, packs, project, result_file
from relay.workspace.git import store_of
from relay.workspace.project import find_workspace as find_workspace

Place = Folder | Workspace


@dataclass(frozen=True)
class Checked:
    """A task that has passed validation."""

    contract: bytes
    file: str | None
    policy: Policy
    nodes: tuple[Node, ...]
    config: Config
    options: Options
    given: Options
    """For a graph, the options before its file's own were merged into them."""
    decider: str
    decision_model: str | None
    resubmitted: bool
    launch_keys: tuple[str, ...]
    notices: tuple[str, ...]


@dataclass(frozen=True)
class Draft(Checked):
    """A checked task, with its snapshot in the local store."""

    origin: Origin
    earlier_tree: str | None
    project: str
    pull_request: PullTarget | None
    fix: Fix | None = None


def folder_at(folder: Path, settings: Settings) -> Folder:
    root = find_workspace(folder)
    origins.check_root(root, settings)
    return origins.to_store(root, settings)


def read(file: Path) -> TaskFile:
    return TaskFile(name=printable(str(file)), data=documents.read(file))


def prepare(task: Path | str, folder: Path, options: Options, settings: Settings) -> Draft:
    """Validate a task and snapshot its workspace. `task` is a contract's file or an objective."""
    place = folder_at(folder, settings)
    checked = check(read(task) if isinstance(task, Path) else task, place, options, settings)
    return take_snapshot(checked, place, settings)


def check(
    task: TaskFile | str, place: Place, options: Options, settings: Settings, name: str = ""
) -> Checked:
    """Validate all that needs no snapshot. `name` is the task id for an objective."""
    root = Path(place.root if isinstance(place, Folder) else place.remote.root)
    config = load_config(root) if isinstance(place, Folder) else place.config
    found, notices = parsing.parse(task, config, options, name), list[str]()
    if isinstance(place, Workspace):  # it has no working tree for a change or a result file
        if options.deliver == "apply":
            commits = found.policy.flags & {Flag.GIT_COMMIT, Flag.GIT_PUSH}
            options = options.but(deliver="branch" if commits else "patch")
            found = parsing.parse(task, config, options, name)
        policy = found.policy.but(result_path=None, handoff=None)
    elif isinstance(task, TaskFile) and found.task and found.task.legacy:
        policy, notices = legacy.prepare_policy(
            found.policy, found.task.legacy, Path(task.name), root
        )
    else:
        policy = found.policy
    decider = choose_decider(settings)
    if decider == "rules" and not all(p.gap for p in (policy, *(n.policy for n in found.nodes))):
        raise Refused(
            "The task needs only reasoning, which takes a model. "
            f"Set OPENAI_API_KEY, or sign in to {AGENT_TITLES}."
        )
    for mount in config.mounts if isinstance(place, Folder) else ():
        if not Path(mount).expanduser().exists():
            problem = f"mounts has {mount}, which does not exist; correct or remove it"
            raise InvalidInput(str(root / CONFIG_FILE), [problem])
    if isinstance(place, Folder):  # a trigger takes its first snapshot much later
        hidden.require(options.hidden, root)
    if policy.result_path:
        result_file.check(root, policy.result_path, policy.task_id)
    return Checked(
        contract=found.contract,
        file=task.name if isinstance(task, TaskFile) else None,
        policy=policy,
        nodes=found.nodes,
        config=config,
        options=found.options,
        given=options if found.nodes else found.options,
        decider=decider,
        decision_model=settings.decision_model,
        resubmitted=bool(found.task and found.task.metadata.attempt > 1),
        launch_keys=keys.launch_keys(task, options, root),
        notices=tuple(notices),
    )


def take_snapshot(
    checked: Checked,
    place: Place,
    settings: Settings,
    *,
    commit: str | None = None,
    branch: str | None = None,
    pull_request: PullTarget | None = None,
) -> Draft:
    """Snapshot the workspace. `commit` pins a mirror; `branch` replaces `relay/<task id>`."""
    policy, options = checked.policy, checked.options
    name = branch_of(checked, branch)
    if options.deliver == "pr" and pull_request is None:
        pull_request = PullTarget(access=pull_targets.access_to(place, settings))
    if isinstance(place, Workspace):
        origin, earlier = origins.of_mirror(place, settings, name, commit)
    else:
        pushes = Flag.GIT_PUSH in policy.flags
        origin, earlier = origins.of_folder(place, checked.config, settings, name, pushes=pushes)
    if pull_request and name:
        pull_request = pull_targets.with_base(pull_request, place, str(origin.commit), settings)
    if options.hidden:
        root = Path(place.root) if isinstance(place, Folder) else None
        tree = hidden.collect(store_of(settings.home), options.hidden, origin, root)
        origin = origin.but(hidden_tree=tree)
    checked = replace(checked, notices=(*checked.notices, *_notices(policy, options, origin)))
    return Draft(
        **vars(checked),
        origin=origin,
        earlier_tree=earlier,
        project=project_of(place, checked.config),
        pull_request=pull_request if name else None,
    )


def branch_of(checked: Checked, given: str | None = None) -> str | None:
    """The branch that the task delivers, if it delivers one."""
    name = given or f"relay/{slug(checked.policy.task_id)}"
    return name if checked.options.delivery == "branch" else None


def project_of(place: Place, config: Config) -> str:
    if isinstance(place, Workspace):
        return project.of_workspace(place)
    return project.of_folder(Path(place.root), config)


def submit(
    engine: Engine,
    draft: Draft,
    person: str | None,
    *,
    key: str | None = None,
    trigger: str | None = None,
) -> str:
    """Start the workflow and return its id. A `key` used before returns that workflow's id."""
    options, settings = draft.options, engine.settings
    reviewers = reviewers_for(engine, options)
    packs.upload_origin(engine.database, store_of(settings.home), draft.origin, draft.earlier_tree)
    origin = legacy.carry_earlier_work(engine, draft.policy, draft.origin)
    with engine.database.autocommit() as connection:
        runners = engine.live_runners(connection)
        machines.record(connection, settings.home)
    agents = needs.able_agents(draft.policy.gap, runners) or (DEFAULT_AGENT.name,)
    enabled = [name for name, executor in EXECUTORS.items() if executor.is_enabled(settings)]

    spec = WorkflowSpec(
        **dict(draft.policy),
        run_id=f"W-{slug(draft.policy.task_id)}",
        person=person,
        project=draft.project,
        contract="",  # named once the id is settled
        config=draft.config,
        origin=origin,
        executor=options.executor or agents[0],
        agents=() if options.executor or options.model else agents,
        known_agents=tuple(dict.fromkeys(filter(is_agent, (*enabled, *agents)))),
        command=options.command,
        model=options.model,
        effort=options.effort,
        sandbox=options.sandbox,
        reviewers=tuple(reviewers),
        review_context=options.review_context or "files",
        waivers=waivers.parse_all(options.waive, by=person or trigger or "--waive"),
        api_confirmed=options.api_confirmed,
        decider=_decider(draft, runners, settings),
        decision_model=draft.decision_model,
        delivery=options.delivery,
        pull_request=draft.pull_request,
        trigger=trigger,
        fix=draft.fix,
        nodes=draft.nodes,
        race=options.race,
        nonce=secrets.token_hex(8),
        submitted=Submitted(options=draft.given, file=draft.file),
    )

    launch_keys = (key,) if key else draft.launch_keys
    event = events.TaskResubmitted if draft.resubmitted else events.TaskCreated
    return service.create(engine, spec, draft.contract, keys=launch_keys, event=event)


def reviewers_for(engine: Engine, options: Options) -> list[Transport]:
    """Return the transports that can review the task; empty if it has no review gate."""
    if not options.asks_for_review:
        if options.waive:
            raise Refused("--waive is for the review gate. Add --review.")
        return []
    from relay.reviews.service import ReviewService

    reviews = ReviewService(engine, "relay", await_runner=lambda: None)
    return reviews.reviewers(
        options.reviewer,
        api_confirmed=options.api_confirmed,
        context=options.review_context or "files",
    )


def slug(task_id: str) -> str:
    """Return the id if it is safe in a shell, a URL and a branch name; else a unique stand-in."""
    if (
        re.fullmatch(r"\w+([.-]\w+)*", task_id, re.ASCII)
        and len(task_id) <= 80
        and not task_id.endswith(".lock")
    ):
        return task_id
    words = re.findall(r"[A-Za-z0-9]+", task_id[:60])
    return "-".join([*words, hashlib.sha256(task_id.encode()).hexdigest()[:6]])


def _decider(draft: Draft, runners: Sequence[routing.Runner], settings: Settings) -> str:
    """Return the decider, or `rules` in place of a default agent that no runner has."""
    delegated = draft.policy.gap and all(node.policy.gap for node in draft.nodes)
    unasked = is_agent_decider(draft.decider) and not settings.decider and delegated
    if unasked and routing.transport_problem(Transport(draft.decider), runners):
        return "rules"
    return draft.decider


def _notices(policy: Policy, options: Options, origin: Origin) -> list[str]:
    notices = []
    if origin.left_out:
        notices.append(f"Left out as untracked credentials: {listing(origin.left_out, 10)}")
    if origin.commit:
        notices.append(f"Starting from commit {origin.commit[:12]}, without uncommitted changes.")
    if options.deliver == "pr" and origin.branch:
        notices.append(pull_targets.following_notice(policy.max_amendments))
    if policy.prove and options.prove is False:
        notices.append("The contract requires proof, which --no-prove cannot lift.")
    if options.hidden and not options.sandbox:
        notices.append("Without the sandbox, the agent can read hidden tests in your working tree.")
    caps = {
        "attempts": policy.max_attempts,
        "tokens": policy.max_tokens,
        "cost": policy.max_cost,
        "seconds": policy.max_seconds,
    }
    for name, cap in caps.items():
        if (asked := getattr(options.budget, name)) and asked != cap:
            notices.append(
                f"budget.{name} of {CONFIG_FILE} or the contract holds this to {cap:,.15g}."
            )
    return notices
