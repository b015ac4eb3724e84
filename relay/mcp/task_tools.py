"""Tools to delegate a task and follow it. Such a task is sandboxed, with only the `shell` flag."""

import json
from collections.abc import Callable
from typing import Annotated, Literal

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult
from pydantic import Field
from pydantic_core import to_jsonable_python

from relay.base import documents
from relay.base.errors import Refused
from relay.client import Client, Workflow
from relay.contracts.config import Effort
from relay.contracts.spec import Options, is_agent
from relay.contracts.values import clip
from relay.executors.registry import BUILT_IN, EXECUTORS
from relay.mcp.calls import Backend, DeclaredRoots, result
from relay.mcp.review_tools import DESTRUCTIVE, READ_ONLY
from relay.workflows import logs
from relay.workflows import store as workflow_store
from relay.workflows.intake import submission

LONGEST_TEXT = 200_000
AGENT_NAMES = ", ".join(each.name for each in BUILT_IN if is_agent(each.name))


def register(server: MCPServer, backend: Backend) -> None:
    @server.tool()
    async def relay_delegate(
        objective: str,
        context: Context,
        declared: DeclaredRoots,
        allow: Annotated[
            tuple[str, ...], Field(description="Globs that may change. Default: all.")
        ] = (),
        forbid: tuple[str, ...] = (),
        checks: Annotated[tuple[str, ...], Field(description="Default: those of relay.toml.")] = (),
        acceptance_criteria: tuple[str, ...] = (),
        review: Annotated[bool, Field(description="Have another model review the change.")] = False,
        review_context: Annotated[
            Literal["files", "repo"] | None,
            Field(description="With `repo`, the reviewer can read the whole workspace."),
        ] = None,
        prove: Annotated[
            bool, Field(description="Complete only if a test fails without the change.")
        ] = False,
        allow_known_failures: Annotated[
            bool, Field(description="Tests that failed before may still fail.")
        ] = False,
        hidden: Annotated[
            tuple[str, ...], Field(description="Paths of tests that the agent never sees.")
        ] = (),
        race: Annotated[int, Field(description="Attempts to make at once; the best wins.")] = 1,
        agent: Annotated[
            str | None, Field(description=f"Who does the work: {AGENT_NAMES}. Default: any.")
        ] = None,
        model: Annotated[
            str | None, Field(description="A model of that agent's. Default: the user's own.")
        ] = None,
        effort: Annotated[
            Effort | None, Field(description="How hard the model reasons. Default: the user's own.")
        ] = None,
        max_tokens: Annotated[int | None, Field(description="Stop past this many tokens.")] = None,
        max_cost: Annotated[
            float | str | None, Field(description="Stop past this many US dollars, at list price.")
        ] = None,
        deliver: Annotated[
            Literal["apply", "patch", "pr"],
            Field(description="`pr` opens a pull request, once a person grants commit and push."),
        ] = "apply",
        workspace_root: str | None = None,
        idempotency_key: Annotated[
            str | None, Field(description="A repeat returns the same task.")
        ] = None,
        wait: bool = True,
    ) -> CallToolResult:
        """Have a sandboxed agent do a task. Relay runs the checks itself before it delivers."""
        fields = {"allow": allow, "forbid": forbid, "check": checks, "accept": acceptance_criteria}

        def action(client: Client, left: Callable[..., float]) -> Workflow:
            agents = list(filter(is_agent, EXECUTORS))
            if agent not in (None, *agents):
                raise Refused(f"{agent!r} is no agent. Write one of {', '.join(agents)}.")
            options = documents.validate(
                Options,
                {
                    **fields,
                    "review": review,
                    "review_context": review_context,
                    "prove": prove or None,  # a caller cannot turn off what relay.toml asks for
                    "allow_known_failures": allow_known_failures,
                    "hidden": hidden,
                    "race": race,
                    "executor": agent,
                    "model": model,
                    "effort": effort,
                    "budget": {"tokens": max_tokens, "cost": max_cost},
                    "deliver": deliver,
                    "idempotency_key": idempotency_key,
                },
                "the call",
            )
            root = submission.find_workspace(backend.folder(workspace_root))
            backend.confine(root, declared)
            if not root.is_dir():
                raise Refused(f"The workspace root {root} is no folder.")
            return client.wait(client.delegate(objective, root, options), left() if wait else 0)

        return answer(await backend.call(context, action))

    @server.tool(annotations=READ_ONLY)
    async def relay_workflow(
        action: Literal["status", "wait", "diff", "logs"],
        run_id: str,
        context: Context,
        declared: DeclaredRoots,
        log: Annotated[
            str, Field(description="For `logs`: agent, setup, check-1, or a check's command.")
        ] = logs.AGENT,
        attempt: Annotated[int | None, Field(description="For `logs`. Default: the last.")] = None,
    ) -> CallToolResult:
        """Look at a delegated task, wait for it, or get its patch or a log.

        Attention is for a person.
        """

        def look(client: Client, left: Callable[..., float]) -> CallToolResult:
            backend.confine_workflow(client, run_id, declared)
            if action == "logs":
                return _log(client, run_id, log, attempt)
            if action != "diff":
                return answer(client.wait(run_id, left() if action == "wait" else 0))
            patch = clip(
                client.engine.redactor.text(client.patch(run_id).decode(errors="replace")),
                LONGEST_TEXT,
            )
            return result(patch or "No changes.", {"run_id": run_id, "patch": patch})

        return await backend.call(context, look)

    @server.tool(annotations=DESTRUCTIVE)
    async def relay_workflow_cancel(
        run_id: str, context: Context, declared: DeclaredRoots
    ) -> CallToolResult:
        """Cancel a delegated task for good."""

        def cancel(client: Client, left: Callable[..., float]) -> CallToolResult:
            backend.confine_workflow(client, run_id, declared)
            client.cancel(run_id)
            return answer(client.wait(run_id, 0))

        return await backend.call(context, cancel)


def _log(client: Client, run_id: str, name: str, attempt: int | None) -> CallToolResult:
    """The caller is an agent too, and a check's output can quote a hidden test."""
    with client.database.autocommit() as connection:
        has_hidden_tests = workflow_store.load(connection, run_id).spec.origin.hidden_tree
    [log] = client.logs(run_id, name, attempt=attempt)
    if has_hidden_tests and log.name not in (logs.AGENT, logs.SETUP):
        raise Refused("The task has hidden tests, so only a person may read its checks' output.")
    if omitted := log.text[:-LONGEST_TEXT]:
        notice = f"[The start is left out. `relay logs {run_id} {log.name}` prints it.]\n"
        left_out = log.left_out + len(omitted.encode())
        log = log.but(text=notice + log.text[-LONGEST_TEXT:], left_out=left_out)
    return result(log.text or "No output.", {"run_id": run_id, **log.model_dump()})


def answer(workflow: Workflow, **more: object) -> CallToolResult:
    document = to_jsonable_python(workflow, by_alias=False) | more
    return result(json.dumps(document, ensure_ascii=False), document)
