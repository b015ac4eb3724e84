"""The tool that turns a review's findings into a task."""

from collections.abc import Callable
from typing import Annotated, Literal

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult
from pydantic import Field

from relay.base import documents
from relay.client import Client
from relay.contracts.spec import Options
from relay.mcp.calls import Backend, DeclaredRoots
from relay.mcp.task_tools import answer
from relay.workflows.intake import fixing


def register(server: MCPServer, backend: Backend) -> None:
    @server.tool()
    async def relay_fix(
        run_id: Annotated[str, Field(description="That of a review by gpt_consult.")],
        context: Context,
        declared: DeclaredRoots,
        findings: Annotated[
            tuple[str, ...], Field(description="Their ids. Default: the serious ones.")
        ] = (),
        allow: tuple[str, ...] = (),
        forbid: tuple[str, ...] = (),
        checks: tuple[str, ...] = (),
        max_tokens: int | None = None,
        max_cost: float | str | None = None,
        deliver: Literal["apply", "patch"] = "apply",
        idempotency_key: str | None = None,
        wait: bool = True,
    ) -> CallToolResult:
        """Have a sandboxed agent fix a review's findings, in the workspace that was reviewed.

        The tests that confirmed them must pass unchanged. Other options are relay_delegate's.
        """
        given = {"allow": allow, "forbid": forbid, "check": checks, "deliver": deliver}
        budget = {"tokens": max_tokens, "cost": max_cost}

        def action(client: Client, left: Callable[..., float]) -> CallToolResult:
            fields = {**given, "budget": budget, "idempotency_key": idempotency_key}
            options = documents.validate(Options, fields, "the call")
            backend.confine(folder := client.reviews.workspace_of(run_id), declared)
            roots = backend.allowed_roots(declared)
            draft = fixing.prepare(client.engine, run_id, findings, folder, options, roots)
            ended = client.wait(client.submit(draft), left() if wait else 0)
            return answer(ended, notices=draft.notices)

        return await backend.call(context, action)
