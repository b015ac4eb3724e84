"""From what a person typed to a stored workflow. Refusals come before anything starts."""

import hashlib
import os
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from relay.contracts import documents
from relay.contracts.authorization import Flag
from relay.contracts.config import CONFIG_FILE, Config, load_config
from relay.contracts.conversation import Transport
from relay.contracts.task import Task
from relay.contracts.terms import AGENTS, Objective, Options, Origin, Policy, Terms, resolve
from relay.contracts.values import listing
from relay.deciders.choice import choose_decider
from relay.engine import Engine
from relay.errors import InvalidInput, Refused
from relay.files import printable
from relay.home import PARTS
from relay.jobs import needs, routing
from relay.settings import Settings
from relay.store import artifacts
from relay.workspace import apply, branch, packs, result_file, snapshot
from relay.workspace.git import repository, store_of

EXECUTOR_NAMES = (*AGENTS, routing.COMMAND)
# All that a sandbox learns of the submitter's environment: how to find and run its toolchains.
TOOLCHAIN_VARIABLES = (
    *("PATH", "USER", "LANG", "LC_ALL", "TZ", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_VERSION"),
    *("RBENV_VERSION", "JAVA_HOME", "GOROOT", "RUSTUP_TOOLCHAIN", "NODE_EXTRA_CA_CERTS"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"),
)


@dataclass(frozen=True)
class Draft:
    """A task that has passed every check, with its snapshot in the local store."""

    contract: bytes
    policy: Policy
    config: Config
    options: Options
    origin: Origin
    earlier_tree: str | None
    decider: str
    notices: tuple[str, ...]


def find_workspace(folder: Path) -> Path:
    """The nearest folder with a relay.toml, up to the repository's top; else `folder` itself."""
    folder = folder.resolve()
    for above in (folder, *folder.parents):
        if Path.home().resolve().is_relative_to(above):
            break
        if (above / CONFIG_FILE).exists():
            return above
        if (above / ".git").exists():
            break
    return folder


def prepare(task: Path | str, folder: Path, options: Options, settings: Settings) -> Draft:
    """`task` is a contract's file, or an objective."""
    root = find_workspace(folder)
    check_root(root, settings)
    config = load_config(root)
    source = str(task) if isinstance(task, Path) else "the task"
    parsed, contract = (
        _read_contract(task) if isinstance(task, Path) else _from_objective(task, options, root)
    )
    options = _with_executor(options, parsed, source)
    policy = resolve(config, options, parsed, source)
    decider = choose_decider(settings)
    if decider == "rules" and not policy.gap:
        raise Refused(
            "The task needs only reasoning, which takes a model. "
            "Set OPENAI_API_KEY, or sign in to Codex or Claude Code."
        )
    for mount in config.mounts:
        if not Path(mount).expanduser().exists():
            problem = f"mounts has {mount}, which does not exist; correct or remove it"
            raise InvalidInput(str(root / CONFIG_FILE), [problem])
    if policy.result_path:
        result_file.check(root, policy.result_path, policy.task_id)
    origin, earlier_tree = _snapshot(root, config, options, policy, settings)
    notices = tuple(_notices(policy, options, origin))
    return Draft(contract, policy, config, options, origin, earlier_tree, decider, notices)


def submit(engine: Engine, draft: Draft, reviewers: Sequence[Transport]) -> str:
    options, settings = draft.options, engine.settings
    packs.upload(engine.database, store_of(settings.home), draft.origin.tree, draft.earlier_tree)
    with engine.database.begin() as connection:
        runners = engine.live_runners(connection)
    agents = needs.able_agents(draft.policy.gap, runners) or AGENTS[:1]

    def terms(run_id: str) -> Terms:
        return Terms(
            **dict(draft.policy),
            run_id=run_id,
            contract=artifacts.reference(run_id, draft.contract),
            config=draft.config,
            origin=draft.origin,
            executor=options.executor or agents[0],
            agents=() if options.executor or options.model else agents,
            command=options.command,
            model=options.model,
            sandbox=options.sandbox,
            reviewers=tuple(reviewers),
            api_confirmed=options.api_confirmed,
            decider=_decider(draft, runners, settings),
            decision_model=settings.decision_model,
            delivery=options.deliver,
        )

    name = f"W-{slug(draft.policy.task_id)}"
    return engine.create(name, terms, draft.contract, key=name if options.idempotency_key else None)


def slug(task_id: str) -> str:
    """The id itself if it is safe in a shell, a URL and a branch name; else a unique stand-in."""
    if (
        re.fullmatch(r"\w+([.-]\w+)*", task_id, re.ASCII)
        and len(task_id) <= 80
        and not task_id.endswith(".lock")
    ):
        return task_id
    words = re.findall(r"[A-Za-z0-9]+", task_id[:60])
    return "-".join([*words, hashlib.sha256(task_id.encode()).hexdigest()[:6]])


def check_root(root: Path, settings: Settings) -> None:
    if Path.home().resolve().is_relative_to(root):
        raise Refused(f"{root} holds your whole home folder. Run Relay in a project's folder.")
    if root == settings.home.path or any(
        root.is_relative_to(settings.home.path / p) for p in PARTS
    ):
        raise Refused(f"{root} is Relay's own home. Give RELAY_HOME or --db a folder of its own.")
    if printable(str(root)) != str(root):
        raise Refused(f"The path {printable(str(root))} is not UTF-8. Rename the folder.")


def _decider(draft: Draft, runners: Sequence[routing.Runner], settings: Settings) -> str:
    """An agent that no one named decides only if a runner has it."""
    unasked = draft.decider in AGENTS and not settings.decider and draft.policy.gap
    if unasked and routing.transport_problem(Transport(draft.decider), runners):
        return "rules"
    return draft.decider


def _read_contract(file: Path) -> tuple[Task, bytes]:
    data = documents.read(file)
    return documents.validate(Task, documents.parse_json(data, str(file)), str(file)), data


def _from_objective(objective: str, options: Options, root: Path) -> tuple[Objective, bytes]:
    """What stands in for a contract is the objective, with the flags that came with it."""
    same = hashlib.sha256(ascii((root, objective, options)).encode()).hexdigest()[:16]
    document = {
        "id": same if options.idempotency_key else secrets.token_hex(4),
        "objective": objective,
    }
    task = documents.validate(Objective, document, "the task")
    return (
        task,
        f'{{"task":{task.model_dump_json()},"options":{options.model_dump_json()}}}'.encode(),
    )


def _with_executor(options: Options, task: Task | Objective, source: str) -> Options:
    executor, command = options.executor, options.command
    if isinstance(task, Task):
        named = re.sub(r"[ _-]code$", "", (task.metadata.executor or "any").lower())
        executor = executor or (None if command or named == "any" else named)
        command = command or (
            task.metadata.command if executor in (None, routing.COMMAND) else None
        )
    if executor not in (None, *EXECUTOR_NAMES):
        problem = (
            f"metadata.executor {executor!r} is unknown; write ANY, {', '.join(EXECUTOR_NAMES)}"
        )
        raise InvalidInput(source, [problem])
    return options.but(executor=routing.COMMAND if command else executor, command=command)


def _snapshot(
    root: Path, config: Config, options: Options, policy: Policy, settings: Settings
) -> tuple[Origin, str | None]:
    home, store = settings.home, store_of(settings.home)
    name = f"relay/{slug(policy.task_id)}" if options.deliver == "branch" else None
    start = branch.start(root, name, pushes=Flag.GIT_PUSH in policy.flags) if name else None
    with apply.exclusive(home, root):
        found = snapshot.survey(store, root, config.share, skip=[home.path])
        tree, earlier = (start.tree, None) if start else snapshot.take(store, found)
    if start and not store.has(tree):
        branch.copy_objects(repository(root), store.git, tree)
    variables = {
        name: printable(os.environ[name]) for name in TOOLCHAIN_VARIABLES if name in os.environ
    }
    origin = Origin(
        machine=home.machine_id,
        root=str(root),
        user_home=str(Path.home().resolve()),
        variables=variables,
        base_urls=settings.base_urls(),
        tree=tree,
        ignore_rules=tuple(found.ignore_rules),
        shared=tuple(found.shared),
        left_out=() if start else tuple(found.left_out),
        commit=start.commit if start else None,
        branch=name,
        branch_tip=start.tip if start else None,
    )
    return origin, earlier


def _notices(policy: Policy, options: Options, origin: Origin) -> list[str]:
    notices = []
    if origin.left_out:
        notices.append(f"Left out as untracked credentials: {listing(origin.left_out, 10)}")
    if origin.commit:
        notices.append(f"Starting from commit {origin.commit[:12]}, without uncommitted changes.")
    caps = {
        "attempts": policy.max_attempts,
        "tokens": policy.max_tokens,
        "seconds": policy.max_seconds,
    }
    for name, cap in caps.items():
        if (asked := getattr(options.budget, name)) and asked != cap:
            notices.append(
                f"budget.{name} of {CONFIG_FILE} or the contract holds this to {cap:,.15g}."
            )
    return notices
