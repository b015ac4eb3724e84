"""The server. None of its tools can grant an approval or answer an Attention."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from relay import __version__
from relay.base.settings import Settings
from relay.mcp import (
    amend_tools,
    fix_tools,
    list_tools,
    prove_tools,
    review_tools,
    steer_tools,
    task_tools,
)
from relay.mcp.calls import Backend

INSTRUCTIONS = """\
gpt_consult gets another model's review, with each finding's quote checked against the files. \
relay_delegate hands a task to a sandboxed agent, and verifies the result. relay_prove grades \
a change by the project's tests. A call waits for about 25 seconds; if the work is not finished, \
wait on its id with gpt_run, relay_workflow or relay_prove."""


class Server(MCPServer):
    async def call_tool(
        self, name: str, arguments: dict[str, Any], *more: Any, **options: Any
    ) -> Any:
        """Refuse unknown arguments. The SDK would drop a misspelt one, and so a scope or a file."""
        for tool in await self.list_tools():
            known = tool.input_schema["properties"]
            if tool.name == name and (unknown := sorted(arguments.keys() - known.keys())):
                raise ToolError(
                    f"{name} has no parameter {unknown[0]!r}. It has: {', '.join(known)}."
                )
        return await super().call_tool(name, arguments, *more, **options)


def create_server(settings: Settings, roots: Sequence[Path]) -> MCPServer:
    server = Server(
        "gpt-control", version=__version__, instructions=INSTRUCTIONS, log_level="WARNING"
    )
    for tools in (
        review_tools,
        task_tools,
        steer_tools,
        amend_tools,
        fix_tools,
        list_tools,
        prove_tools,
    ):
        tools.register(server, Backend(settings, roots))
    return server
