"""Parses a submitted objective, contract or graph into a policy."""

import re
import secrets
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from relay.base import documents
from relay.base.errors import InvalidInput, Refused
from relay.contracts import draft
from relay.contracts.authorization import UNREPEATABLE_FLAGS
from relay.contracts.config import CONFIG_FILE, Budget, Config
from relay.contracts.graph import Graph, is_graph, of_the_whole
from relay.contracts.launch import TaskFile
from relay.contracts.spec import COMMAND, Node, Objective, Options, Policy, is_agent, resolve
from relay.contracts.task import Task
from relay.executors.registry import EXECUTORS


@dataclass(frozen=True)
class ParsedTask:
    contract: bytes
    options: Options
    policy: Policy
    task: Task | None = None
    nodes: tuple[Node, ...] = ()


def parse(task: TaskFile | str, config: Config, options: Options, name: str) -> ParsedTask:
    """Parse a contract's file or an objective. `name` is the task id for an objective."""
    agents = list(filter(is_agent, EXECUTORS))
    if unknown := sorted(config.agents.keys() - agents):
        raise InvalidInput(
            CONFIG_FILE, [f"agents.{unknown[0]} is no agent; write one of {', '.join(agents)}"]
        )
    if isinstance(task, str):
        parsed = _objective(task, config, options, name)
    else:
        parsed = _file(task, config, options)
    if options.race > 1 and (problem := _race_problem(parsed)):
        raise Refused(f"{problem} Leave out --race.")
    return parsed


def _race_problem(parsed: ParsedTask) -> str | None:
    policy, options = parsed.policy, parsed.options
    if parsed.nodes:
        return "A graph cannot be raced, only a single task."
    if not policy.gap or (options.executor == COMMAND and not options.command):
        return "The task has no work for an agent or a command, so there is nothing to race."
    if risky := (policy.flags | policy.needed_flags) & UNREPEATABLE_FLAGS:
        return f"A task with `{min(risky)}` acts outside its copy, and every racer would do so."
    return None


def _file(task: TaskFile, config: Config, options: Options) -> ParsedTask:
    document = documents.parse_json(task.data, task.name)
    parsed = (_graph if is_graph(document) else _contract)(task, document, config, options)
    return _as_drafted(parsed, config, options) if draft.is_draft(document) else parsed


def _contract(file: TaskFile, document: Any, config: Config, options: Options) -> ParsedTask:
    task = documents.validate(Task, document, file.name)
    options = _with_executor(options, task, file.name)
    return ParsedTask(file.data, options, resolve(config, options, task, file.name), task)


def _as_drafted(parsed: ParsedTask, config: Config, options: Options) -> ParsedTask:
    """A model's checks add to the project's, which run on the whole, and replace none."""
    return replace(
        parsed,
        policy=draft.with_project_checks(draft.distrusted(parsed.policy, options), config),
        nodes=tuple(n.but(policy=draft.distrusted(n.policy, options)) for n in parsed.nodes),
    )


def _objective(text: str, config: Config, options: Options, name: str) -> ParsedTask:
    """Parse a bare objective. It and its options are stored in place of a contract."""
    document = {"id": name or secrets.token_hex(4), "objective": text}
    task = documents.validate(Objective, document, "the task")
    contract = f'{{"task":{task.model_dump_json()},"options":{options.model_dump_json()}}}'
    options = _with_executor(options, None, "the task")
    return ParsedTask(contract.encode(), options, resolve(config, options, task, "the task"))


def read_graph(document: Any, source: str) -> Graph:
    nodes = {"nodes": document} if isinstance(document, list) else document
    return documents.validate(Graph, nodes, source)


def _graph(file: TaskFile, document: Any, config: Config, options: Options) -> ParsedTask:
    """Parse a graph.

    Checks, criteria, `prove` and delivery apply to the merged work; other options to each node too.
    """
    graph = read_graph(document, file.name)
    shared, nodes = options.but(check=(), accept=(), prove=False, deliver="patch"), []
    for written in graph.in_order():
        source = f"{file.name}, node {written.node_id}"
        own = _with_executor(shared, written.task, source)
        policy = resolve(config, own, written.task, source).but(result_path=None, handoff=None)
        nodes.append(
            Node(
                node_id=written.node_id,
                depends_on=written.depends_on,
                policy=policy,
                executor=own.executor,
                command=own.command,
            )
        )
    caps = {k: (getattr(options.budget, k), getattr(graph.budget, k)) for k in Budget.model_fields}
    named = {node.executor for node in nodes if node.policy.gap}
    agents = named - {COMMAND}  # one of them follows up on the merged work
    options = options.but(
        check=(*graph.validation, *options.check),
        accept=(*graph.acceptance_criteria, *options.accept),
        prove=graph.prove or options.prove,
        budget=Budget(**{k: min({*both} - {None}, default=None) for k, both in caps.items()}),
        executor=None if None in agents else min(filter(None, agents), default=COMMAND),
        command=None,
    )
    objective = graph.objective or f"Do {', '.join(node.node_id for node in nodes)}."
    task = Objective(id=graph.id or Path(file.name).stem, objective=objective)
    policy = resolve(config, options, task, file.name)
    whole = of_the_whole(policy, tuple(nodes), has_checks=bool(options.check))
    return ParsedTask(file.data, options, whole, nodes=tuple(nodes))


def _with_executor(options: Options, task: Task | None, source: str) -> Options:
    executor, command = options.executor, options.command
    if task:
        named = (task.metadata.executor or "any").lower()
        if named != "any" and named not in EXECUTORS:
            named = re.sub(r"[ _-]code$", "", named)
        executor = executor or (None if command or named == "any" else named)
        command = command or (task.metadata.command if executor in (None, COMMAND) else None)
    if executor is not None and executor not in EXECUTORS:
        problem = f"metadata.executor {executor!r} is unknown; write ANY, {', '.join(EXECUTORS)}"
        raise InvalidInput(source, [problem])
    return options.but(executor=COMMAND if command else executor, command=command)
