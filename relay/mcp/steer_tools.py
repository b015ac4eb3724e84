"""Tools to direct a delegated task. They reach only what the caller could have delegated."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult
from pydantic import Field

from relay.client import Client
from relay.mcp.calls import Backend, DeclaredRoots, result

Key = Annotated[str | None, Field(description="A repeat with this key does nothing.")]


def register(server: MCPServer, backend: Backend) -> None:
    @server.tool()
    async def relay_steer(
        run_id: str,
        text: str,
        context: Context,
        declared: DeclaredRoots,
        idempotency_key: Key = None,
    ) -> CallToolResult:
        """Send a message to the agent of a task under way. It keeps its session and its work."""

        def steer(client: Client, left: Callable[..., float]) -> CallToolResult:
            backend.confine_workflow(client, run_id, declared)
            sent = client.steer(run_id, text, idempotency_key, trusted=False)
            return result(f"{run_id} has the message. {sent.outlook}", asdict(sent))

        return await backend.call(context, steer)

    @server.tool()
    async def relay_rerun(
        run_id: str,
        context: Context,
        declared: DeclaredRoots,
        text: Annotated[str | None, Field(description="What its agent should change.")] = None,
        idempotency_key: Key = None,
    ) -> CallToolResult:
        """Run a graph's node again, with its dependents. Nodes that passed are reused.

        Returns the id of the graph to wait on, which is a new one if the graph had ended.
        """

        def rerun(client: Client, left: Callable[..., float]) -> CallToolResult:
            backend.confine_workflow(client, run_id, declared)
            said = list[str]()
            graph = client.rerun(run_id, text, idempotency_key, trusted=False, notify=said.append)
            return result(" ".join((f"Wait on {graph}.", *said)), {"run_id": graph})

        return await backend.call(context, rerun)
