"""Tools to go on from a workflow's work: with its agent, or in a worktree."""

from collections.abc import Callable
from typing import Annotated

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult
from pydantic import Field

from relay.client import Client
from relay.mcp.calls import Backend, DeclaredRoots, result
from relay.mcp.task_tools import answer


def register(server: MCPServer, backend: Backend) -> None:
    @server.tool()
    async def relay_amend(
        run_id: str,
        text: Annotated[str, Field(description="What else to change.")],
        context: Context,
        declared: DeclaredRoots,
        idempotency_key: Annotated[
            str | None, Field(description="A repeat returns the same amendment.")
        ] = None,
        wait: bool = True,
    ) -> CallToolResult:
        """Continue a finished task in its agent's session, on top of its change.

        Returns a new task, which has the first one's scope and checks, and its own proof.
        """

        def action(client: Client, left: Callable[..., float]) -> CallToolResult:
            backend.confine_workflow(client, run_id, declared)
            notices = list[str]()
            new_id = client.amend(
                run_id, text, idempotency_key, trusted=False, notify=notices.append
            )
            return answer(client.wait(new_id, left() if wait else 0), notices=notices)

        return await backend.call(context, action)

    @server.tool()
    async def relay_checkout(
        run_id: str,
        context: Context,
        declared: DeclaredRoots,
        attempt: Annotated[int | None, Field(description="Default: the last with work.")] = None,
    ) -> CallToolResult:
        """Put a task's work, accepted or not, in a Git worktree in Relay's home.

        Give its `workspace` to relay_prove as `workspace_root`, to grade it with your own edits.
        """

        def action(client: Client, left: Callable[..., float]) -> CallToolResult:
            backend.confine_workflow(client, run_id, declared)
            worktree = client.checkout(run_id, attempt=attempt)
            return result(worktree.model_dump_json(), worktree.model_dump())

        return await backend.call(context, action)
