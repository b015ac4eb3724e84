"""A tool to find the workflows of a workspace, and to see what waits there."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult
from pydantic import Field

from relay.base.files import printable
from relay.client import Client
from relay.mcp.calls import Backend, DeclaredRoots, result
from relay.mcp.review_tools import READ_ONLY
from relay.workflows.intake import submission
from relay.workflows.listing import Filter

MOST_ENTRIES = 100


def register(server: MCPServer, backend: Backend) -> None:
    @server.tool(annotations=READ_ONLY)
    async def relay_list(
        context: Context,
        declared: DeclaredRoots,
        view: Annotated[
            Literal["workflows", "inbox"],
            Field(description="All, newest first; or what waits, is ready to merge or runs."),
        ] = "workflows",
        search: Annotated[
            str, Field(description="Words, each in the objective, the id or a changed file's name.")
        ] = "",
        state: Annotated[
            tuple[str, ...], Field(description="working, waiting, or a state such as FAILED.")
        ] = (),
        grade: tuple[Literal["proven", "unproven", "altered", "none"], ...] = (),
        person: str | None = None,
        limit: Annotated[int, Field(ge=1, le=MOST_ENTRIES)] = 20,
        after: Annotated[str | None, Field(description="The last page's `next_cursor`.")] = None,
        workspace_root: str | None = None,
    ) -> CallToolResult:
        """List or search the tasks that were started in a workspace, or show its inbox."""

        def look(client: Client, left: Callable[..., float]) -> dict[str, Any]:
            root = submission.find_workspace(backend.folder(workspace_root))
            backend.confine(root, declared)
            asked = Filter.of(person=person, state=state, grade=grade, search=search)
            wanted = replace(asked, folder=printable(str(root)))
            if view == "inbox":
                return client.inbox(wanted, limit).model_dump(mode="json")
            page = client.workflows(wanted, limit, after)
            found = [each.model_dump(mode="json") for each in page.entries]
            return {"workflows": found, "next_cursor": page.next_cursor}

        document = await backend.call(context, look)
        return result(json.dumps(document, ensure_ascii=False), document)
