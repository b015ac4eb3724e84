"""The executors of this installation: the built-in ones, and plugins that packages add."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout
from functools import cache, cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, NoReturn

from relay.base.errors import Unavailable
from relay.base.settings import Settings
from relay.contracts.spec import ANY_AGENT, GRAPH, RACE, is_agent
from relay.executors import acp, claude, codex, command
from relay.executors.descriptor import ExecutorDescriptor, Program

if TYPE_CHECKING:
    from relay.executors.access import Access

Registry = Mapping[str, ExecutorDescriptor]

BUILT_IN = (codex.EXECUTOR, claude.EXECUTOR, command.EXECUTOR, acp.EXECUTOR)
BUILT_IN_AGENTS = tuple(
    executor for executor in BUILT_IN if is_agent(executor.name) and not executor.enabled_by
)
"""Those that need no setting of Relay's."""
DEFAULT_AGENT = max(BUILT_IN_AGENTS, key=lambda agent: agent.priority)
AGENT_TITLES = " or ".join(agent.title for agent in BUILT_IN_AGENTS)

ENTRY_POINT_GROUP = "relay.executors"
PLUGIN_NAME = re.compile(r"[a-z][a-z0-9_-]{0,39}")
# `any` is a contract's word for no preference, and `transport:` begins a job's need of a transport.
RESERVED_NAMES = (ANY_AGENT, GRAPH, RACE, "any", "transport")


class _Installed(Registry):
    """Looks for plugins once, and only when a built-in name will not do."""

    def __init__(self) -> None:
        self._built_in = {executor.name: executor for executor in BUILT_IN}

    def __getitem__(self, name: str) -> ExecutorDescriptor:
        return self._built_in.get(name) or self._all[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    @cached_property
    def _all(self) -> Registry:
        return {**self._built_in, **{plugin.name: plugin for plugin in load_plugins()}}


EXECUTORS: Registry = _Installed()


def signed_in_agent(settings: Settings) -> str | None:
    """The first agent that can decide, being a transport, and has a subscription login here."""
    deciders = (agent for agent in BUILT_IN_AGENTS if agent.review_retention)
    return next((a.name for a in deciders if a.access and a.access(settings).login), None)


def agent_of(vendor: str, settings: Settings) -> tuple[ExecutorDescriptor, "Access"]:
    """The vendor's own agent, and where its settings send its calls."""
    agent = next(agent for agent in BUILT_IN_AGENTS if agent.vendor == vendor)
    assert agent.access
    return agent, agent.access(settings)


@cache
def plugin_entry_points() -> tuple[EntryPoint, ...]:
    """Cached, as it reads a file of every installed package. No plugin is loaded."""
    return tuple(entry_points(group=ENTRY_POINT_GROUP))


def load_plugins() -> list[ExecutorDescriptor]:
    """A plugin that cannot be used is listed too, as an executor whose offer says why."""
    by_name, plugins = defaultdict[str, list[EntryPoint]](list), []
    for entry in plugin_entry_points():
        if problem := _name_problem(entry.name):
            # The package is added to the name, so that it cannot replace the built-in executor.
            plugins.append(_unusable(f"{entry.name} ({_package(entry)})", problem, entry))
        else:
            by_name[entry.name].append(entry)
    for name, entries in by_name.items():
        clash = "more than one package gives that name"
        plugins.append(_load(entries[0]) if len(entries) == 1 else _unusable(name, clash, *entries))
    return sorted(plugins, key=lambda plugin: plugin.name)


def _name_problem(name: str) -> str | None:
    if name in RESERVED_NAMES or any(executor.name == name for executor in BUILT_IN):
        return "Relay itself uses that name"
    if not PLUGIN_NAME.fullmatch(name):
        return "a name is a small letter, then up to 39 small letters, digits, `-` or `_`"
    return None


def _load(entry: EntryPoint) -> ExecutorDescriptor:
    try:
        with redirect_stdout(sys.stderr):  # a command's stdout may be JSON
            plugin = entry.load()
    except (Exception, SystemExit) as error:  # noqa: BLE001 - it must stop nothing else
        return _unusable(entry.name, f"loading {entry.value} raised {error!r}", entry)
    if not isinstance(plugin, ExecutorDescriptor):
        return _unusable(entry.name, f"{entry.value} is not an ExecutorDescriptor", entry)
    if plugin.name != entry.name:
        return _unusable(entry.name, f"its descriptor has another name, {plugin.name!r}", entry)
    if problem := _type_problem(plugin):
        return _unusable(entry.name, problem, entry)
    return plugin


def _type_problem(plugin: ExecutorDescriptor) -> str | None:
    """Checks the fields that Relay reads outside a call to the plugin."""
    for field in ("capabilities", "variables"):
        value = getattr(plugin, field)
        if not (isinstance(value, tuple | list) and all(isinstance(v, str) for v in value)):
            return f"`{field}` must be a tuple of strings"
    if not isinstance(plugin.enabled_by, str | None):
        return "`enabled_by` must be a string"
    if not isinstance(plugin.priority, int):
        return "`priority` must be an integer"
    match plugin.program:
        case None | Program(variable=str(), default=str()):
            return None
    return "`program` must be a Program of two strings"


def _unusable(name: str, reason: str, *entries: EntryPoint) -> ExecutorDescriptor:
    packages = " or ".join(sorted(map(_package, entries)))
    fix = f"Correct or uninstall {packages}, then restart Relay."

    def refuse(settings: Settings) -> NoReturn:
        raise Unavailable(f"The executor plugin `{entries[0].name}` is not used: {reason}. {fix}")

    return ExecutorDescriptor(name=name, create=refuse, capabilities=())


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.value
