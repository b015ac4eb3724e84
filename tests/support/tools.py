"""Calls an MCP tool, in this process."""

import anyio
import mcp

from relay.mcp.server import create_server


def call(bench, root, tool, **arguments):
    async def called():
        async with mcp.Client(create_server(bench.settings, [root])) as client:
            return await client.call_tool(tool, arguments)

    answer = anyio.run(called)
    return answer.content[0].text if answer.is_error else answer.structured_content
