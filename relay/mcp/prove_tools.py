"""The tool that grades a change. It needs no stack, and its checks are always sandboxed."""

import secrets
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Annotated, Literal

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult
from pydantic import Field

from relay.base import documents
from relay.base.errors import NotFound, TryLater
from relay.mcp.calls import Backend, DeclaredRoots, result
from relay.ops.prove import change, service
from relay.ops.prove.request import Request
from relay.proof.standalone import formats
from relay.proof.standalone.result import GradedChange

MOST_RUNNING, MOST_KEPT = 4, 50


class Gradings:
    """This server's gradings. Each runs in a thread, so that it outlasts the call that began it."""

    def __init__(self) -> None:
        self._futures: dict[str, Future[GradedChange]] = {}
        self._lock = threading.Lock()

    def start(self, work: Callable[[], GradedChange]) -> str:
        future, proof_id = Future[GradedChange](), f"P-{secrets.token_hex(8)}"
        with self._lock:
            ended = [key for key, each in self._futures.items() if each.done()]
            if len(self._futures) - len(ended) >= MOST_RUNNING:
                raise TryLater(f"{MOST_RUNNING} changes are being graded. Wait for one of them.")
            for key in ended[:-MOST_KEPT]:
                del self._futures[key]
            self._futures[proof_id] = future
        # Not an executor's thread, for which the server would wait when its client has gone.
        threading.Thread(target=_settle, args=(future, work), daemon=True).start()
        return proof_id

    def wait(self, proof_id: str, seconds: float) -> GradedChange | None:
        if (future := self._futures.get(proof_id)) is None:
            raise NotFound(f"This server has no {proof_id!r}. Call again without `proof_id`.")
        return future.result() if wait([future], seconds).done else None


def register(server: MCPServer, backend: Backend) -> None:
    gradings = Gradings()

    @server.tool()
    async def relay_prove(
        context: Context,
        declared: DeclaredRoots,
        diff: Annotated[
            str | None, Field(description="A Git ref: grade all since the branch left it. Or A..B.")
        ] = None,
        staged: bool = False,
        checks: Annotated[tuple[str, ...], Field(description="Default: those of relay.toml.")] = (),
        require: Literal["proven", "unproven", "altered"] | None = None,
        allow_known_failures: bool = False,
        coverage: Annotated[bool, Field(description="List changed lines that no test ran.")] = True,
        workspace_root: str | None = None,
        proof_id: Annotated[
            str | None, Field(description="Wait for the grading that returned this id.")
        ] = None,
    ) -> CallToolResult:
        """Grade the uncommitted change by the project's tests, in a sandbox. Changes no file.

        proven: a test fails without the change and passes with it. unproven: the tests pass
        either way. altered: an old test is gone, skipped or no longer holds.
        """
        fields = {
            "diff": diff,
            "staged": staged,
            "check": checks,
            "require": require,
            "allow_known_failures": allow_known_failures,
            "coverage": coverage,
        }

        def start() -> str:
            request, settings = documents.validate(Request, fields, "the call"), backend.settings
            base = _confined_base(backend, workspace_root, request, declared)
            return gradings.start(
                lambda: service.grade(change.read(base, request, settings), request, settings)
            )

        def action(left: Callable[..., float]) -> CallToolResult:
            known = proof_id or start()
            return _answer(known, gradings.wait(known, left()))

        return await backend.call_locally(context, action)


def _confined_base(
    backend: Backend, named: str | None, request: Request, declared: DeclaredRoots
) -> change.Base:
    """A worktree of relay_checkout lies outside the roots, and counts as its task's workspace."""
    folder = backend.folder(named).resolve()
    is_checkout = folder.is_relative_to(backend.settings.home.checkouts.resolve())
    if not is_checkout:
        backend.confine(folder, declared)
    base = change.find_base(folder, request)
    backend.confine(Path(base.task.workspace) if is_checkout and base.task else base.root, declared)
    return base


def _settle(future: Future[GradedChange], work: Callable[[], GradedChange]) -> None:
    try:
        future.set_result(work())
    except Exception as error:  # noqa: BLE001 - raised again in the call that waits
        future.set_exception(error)


def _answer(proof_id: str, graded: GradedChange | None) -> CallToolResult:
    if graded is None:
        advice = f'The checks are running. Call relay_prove with proof_id "{proof_id}" to wait.'
        return result(advice, {"proof_id": proof_id, "status": "running"})
    document = {"proof_id": proof_id, "status": "completed", **graded.document()}
    return result(formats.text(graded), document)
