"""The server. None of its tools can grant an approval or answer an Attention."""

from collections.abc import Sequence
from pathlib import Path

from mcp.server.mcpserver import MCPServer

from relay import __version__
from relay.mcp import review_tools, task_tools
from relay.mcp.calls import Host
from relay.settings import Settings

INSTRUCTIONS = """\
gpt_consult gets another model's review, with each finding's quote checked against the files. \
relay_delegate hands a task to a sandboxed agent, and verifies the result. A call returns within \
25 seconds; if the work is not finished, wait on its id with gpt_run or relay_workflow."""


def create_server(settings: Settings, roots: Sequence[Path]) -> MCPServer:
    server = MCPServer(
        "gpt-control", version=__version__, instructions=INSTRUCTIONS, log_level="WARNING"
    )
    for tools in (review_tools, task_tools):
        tools.register(server, Host(settings, roots))
    return server
