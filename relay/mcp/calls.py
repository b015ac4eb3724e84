"""What every tool call shares: the folders that it may reach, its time, and its result."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

import anyio
from mcp.server.mcpserver import Context, ListRoots, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, ListRootsResult, TextContent

from relay.base.errors import RelayError
from relay.base.settings import Settings
from relay.client import Client
from relay.reviews.attachments import Guards

T = TypeVar("T")
PROGRESS_SECONDS = 2


def _declared_roots(context: Context) -> ListRoots | ListRootsResult:
    capabilities = context.client_capabilities
    return (
        ListRoots()
        if capabilities and capabilities.roots is not None
        else ListRootsResult(roots=[])
    )


# Filled in by the client program, never by the model that calls the tool.
DeclaredRoots = Annotated[ListRootsResult, Resolve(_declared_roots)]


@dataclass(frozen=True)
class Backend:
    """What the tools work through: the settings, and the root folders that the operator allows."""

    settings: Settings
    roots: Sequence[Path]

    def allowed_roots(self, declared: ListRootsResult) -> list[Path]:
        urls = [urlsplit(str(root.uri)) for root in declared.roots]
        return [*self.roots, *(Path(url2pathname(url.path)).resolve() for url in urls)]

    def confine(self, folder: Path, declared: ListRootsResult) -> None:
        """Raise Refused unless `folder` is inside the operator's or the client's roots."""
        Guards(folder, confines=self.allowed_roots(declared)).confine(folder)

    def confine_workflow(self, client: Client, run_id: str, declared: ListRootsResult) -> None:
        self.confine(Path(client.workflow(run_id, limit=1)["workflow"]["workspace"]), declared)

    def folder(self, named: str | None) -> Path:
        return self.roots[0] / (named or "")

    async def call(
        self, context: Context, action: Callable[[Client, Callable[..., float]], T]
    ) -> T:
        """As `call_locally`, with a client of the stack as the action's first argument.

        An action that returns a tool's result has it say if that was another person's work.
        """

        def connected(left: Callable[..., float]) -> T:
            notes: list[str] = []
            with Client.connect(self.settings, on_foreign=notes.append) as client:
                outcome = action(client, left)
            if notes and isinstance(outcome, CallToolResult):
                outcome.content.append(TextContent(type="text", text="\n".join(notes)))
                outcome.structured_content = {**(outcome.structured_content or {}), "notes": notes}
            return outcome

        return await self.call_locally(context, connected)

    async def call_locally(
        self, context: Context, action: Callable[[Callable[..., float]], T]
    ) -> T:
        """Run `action(left)` in a thread; `left()` gives the seconds it may still wait.

        Some clients give up after 30 s, so a wait ends sooner, with an id to ask again by.
        """
        started = time.monotonic()

        def left(milliseconds: int | None = None) -> float:
            allowed = min(self.settings.mcp_wait_seconds, (milliseconds or float("inf")) / 1000)
            return max(0, started + allowed - time.monotonic())

        def work() -> T | RelayError | OSError:
            try:
                return action(left)
            except (RelayError, OSError) as error:
                return error

        async def report_progress() -> None:
            while True:
                await anyio.sleep(PROGRESS_SECONDS)
                await context.report_progress(time.monotonic() - started, message="Waiting")

        async with anyio.create_task_group() as group:
            group.start_soon(report_progress)
            outcome = await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
            group.cancel_scope.cancel()
        if isinstance(outcome, RelayError | OSError):
            again = " (retryable: true)" if getattr(outcome, "retryable", False) else ""
            raise ToolError(f"{outcome}{again}")
        return outcome


def result(text: str, structured: dict[str, Any]) -> CallToolResult:
    return CallToolResult(
        content=[TextContent(type="text", text=text)], structured_content=structured
    )
