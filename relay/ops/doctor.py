"""Checks what Relay needs on a machine, without starting the stack."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from redis import RedisError

from relay.base import limits
from relay.base.errors import RelayError, Unavailable
from relay.base.settings import Settings
from relay.contracts.config import CONFIG_FILE, load_config
from relay.contracts.conversation import Transport
from relay.contracts.sources import GitHubSource
from relay.contracts.spec import is_agent, is_agent_decider
from relay.engine import leases, machines, runners
from relay.executors.descriptor import ExecutorDescriptor
from relay.executors.programs import working_sandbox
from relay.executors.registry import EXECUTORS
from relay.ops.autostart import service as autostart
from relay.ops.stack import servers
from relay.ops.stack.layout import STACK_VERSION, Layout
from relay.sandbox.caps import cgroups
from relay.sandbox.caps.values import Caps
from relay.store.database import CONNECTIONS, Database
from relay.store.redaction import Redactor
from relay.store.registry import Entry, Kind, listed
from relay.transports import registry
from relay.triggers import views as trigger_views
from relay.workflows.deciders.choice import choose_decider
from relay.workflows.intake import submission
from relay.workspace.git import repository

WORKER_CONNECTIONS = CONNECTIONS + 1  # its heartbeat has one of its own
OTHER_CONNECTIONS = 20
"""For beat, Watch, commands and those that Postgres reserves."""


@dataclass(frozen=True)
class Finding:
    name: str
    status: str
    """`ok`; `warn` where some work can still be done; `FAIL` where none can."""
    detail: str


def examine(settings: Settings, folder: Path) -> list[Finding]:
    def finding(name: str, check: Callable[[], str], otherwise: str = "FAIL") -> Finding:
        try:
            return Finding(name, "ok", check())
        except (RelayError, OSError) as error:
            return Finding(name, otherwise, str(error))

    agents = [e for e in EXECUTORS.values() if is_agent(e.name) and e.is_enabled(settings)]
    transports = [t.name for t in registry.TRANSPORTS.values() if t.in_doctor]
    return [
        finding("home", lambda: _home(settings)),
        finding("disk", lambda: _disk(settings.current())),
        finding("git", lambda: repository(Path("/")).text("version")),
        finding("postgres", lambda: _postgres(_with_stack(settings))),
        finding("redis", lambda: _redis(_with_stack(settings))),
        finding("runners", lambda: _runners(_with_stack(settings)), "warn"),
        finding("service", lambda: autostart.describe(settings), "warn"),
        finding("sandbox", lambda: working_sandbox(settings).name, "warn"),
        finding("caps", lambda: _caps(settings.current())),
        *(finding(e.name, partial(_executor, e, settings), "warn") for e in agents),
        *(finding(t, partial(_transport, t, settings), "warn") for t in transports),
        finding("decider", lambda: _decider(settings)),
        finding(CONFIG_FILE, lambda: _config(folder)),
        *of_github_sources(settings),
    ]


def _with_stack(settings: Settings) -> Settings:
    """The settings with the URLs of the local stack's servers, if it is up."""
    if (ready := Layout(settings.home).ready()) and ready.serves(settings):
        return ready.applied_to(settings)
    return settings


def _home(settings: Settings) -> str:
    layout = Layout(settings.home)
    if loops := layout.crash_loops():
        raise Unavailable(" ".join(map(str, loops)))
    running = layout.is_running()
    return f"{settings.home.path} (the stack is {'up' if running else 'down'})"


def _disk(settings: Settings) -> str:
    if problem := settings.disk.problem():
        raise Unavailable(problem)
    return f"{limits.spell(settings.disk.free())} free"


def _caps(settings: Settings) -> str:
    """What one run may use here, and what enforces that in a run that this command would start."""
    return f"{Caps.of(settings)}; enforced by {cgroups.enforcer()}"


def _postgres(settings: Settings) -> str:
    """The server that answers or, while the stack is down, the programs that can open its data."""
    layout = Layout(settings.home)
    if (ready := layout.ready()) and ready.serves(settings) and ready.version != STACK_VERSION:
        return f"used by a stack of another Relay ({ready.version}); run `relay up`"
    if settings.database_url is None:
        major = servers.major_of_data(layout)
        return str(servers.find_postgres(major, wheels_only=settings.servers == "wheels"))
    with closing(Database(settings.database_url)) as database:
        database.check_schema()
        return database.name


def _redis(settings: Settings) -> str:
    if settings.redis_url is None:
        return str(servers.find_redis(wheels_only=settings.servers == "wheels"))
    try:
        with leases.connect(settings.redis_url) as redis:
            redis.ping()
    except RedisError as error:
        raise Unavailable(f"Redis does not answer ({error}). Check RELAY_REDIS_URL.") from None
    return Redactor().text(settings.redis_url)


def _runners(settings: Settings) -> str:
    if settings.database_url is None:
        return "one starts with the stack"
    with closing(Database(settings.database_url)) as database:
        database.check_schema()
        with database.begin() as connection:
            live = runners.live(connection, settings.lease_seconds)
            workers = len(live) + sum(machine.is_up for machine in machines.known(connection))
            allowed = int(connection.exec_driver_sql("SHOW max_connections").scalar_one())
    if not live:
        raise Unavailable("None is up. Start one with `relay up`.")
    if full := [f"{runner.name}: {runner.disk_problem}" for runner in live if runner.disk_problem]:
        raise Unavailable(" ".join(full))
    if (needed := workers * WORKER_CONNECTIONS + OTHER_CONNECTIONS) > allowed:
        raise Unavailable(
            f"{workers} workers can need {needed} connections, and Postgres allows {allowed}. "
            "Raise its max_connections, or work stalls when they are all busy."
        )
    return ", ".join(f"{runner.name} (caps by {runner.caps_enforcer})" for runner in live)


def _executor(executor: ExecutorDescriptor, settings: Settings) -> str:
    settings = settings.current()
    offer = executor.offer(settings)
    if offer.problem:
        raise Unavailable(offer.problem)
    working_sandbox(settings)
    try:
        problem = executor.probe(settings) if executor.probe else None
    except Exception as error:  # noqa: BLE001 - a plugin must not hide the other findings
        problem = executor.explain(error)
    if problem:
        raise Unavailable(problem)
    return offer.version


def _transport(transport: Transport, settings: Settings) -> str:
    return registry.client(transport, settings.current()).version()


def _decider(settings: Settings) -> str:
    decider = choose_decider(settings)
    if decider == "openai" and not settings.current().openai_api_key:
        raise Unavailable("RELAY_DECIDER=openai needs a key. Set OPENAI_API_KEY.")
    if settings.decider and is_agent_decider(decider):
        _transport(Transport(decider), settings)
    return decider


def of_github_sources(settings: Settings) -> list[Finding]:
    """How each enabled one is fed, or what its workers find wrong. None while the stack is down."""
    findings: list[Finding] = []
    if (url := _with_stack(settings).database_url) is None:
        return findings
    with suppress(RelayError), closing(Database(url)) as database:
        database.check_schema()  # the finding for Postgres names a failure
        with database.begin() as connection:
            for entry in listed(connection, Kind.SOURCE):
                if entry.enabled and entry.config_type == "github":
                    problem = trigger_views.document(connection, entry)["problem"]
                    found = ("warn", problem) if problem else _fed(entry, settings)
                    findings.append(Finding(f"source {entry.name}", *found))
    return findings


def _fed(entry: Entry, settings: Settings) -> tuple[str, str]:
    source, is_local = entry.read(GitHubSource), Layout(settings.home).ready()
    if is_local and source.secret_env and not settings.environment().get(source.secret_env):
        return "warn", f"{source.secret_env} is not set, so webhooks are refused."
    return "ok", f"{source.when}, with {source.access.token_name}" if source.access else source.when


def _config(folder: Path) -> str:
    root = submission.find_workspace(folder)
    if not (root / CONFIG_FILE).exists():
        return "none here; `relay init` writes one"
    return f"checks: {', '.join(load_config(root).checks) or 'none'}"
