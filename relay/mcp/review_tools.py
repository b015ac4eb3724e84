"""The review, chat and image tools, under GPT-Control's names."""

import base64
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult, ImageContent, ToolAnnotations
from pydantic import Field

from relay.base import documents
from relay.client import Client
from relay.contracts.conversation import Kind, Transport
from relay.mcp.calls import Backend, DeclaredRoots, result
from relay.reviews import intake, service
from relay.reviews.views import Run

Milliseconds = Annotated[int, Field(gt=0)]
READ_ONLY = ToolAnnotations(read_only_hint=True)
DESTRUCTIVE = ToolAnnotations(destructive_hint=True)


def _common(
    *,
    conversation_id: Annotated[str | None, Field(description="Continue this conversation.")] = None,
    files: Annotated[tuple[str, ...], Field(description="At most 20, and 5 MiB in all.")] = (),
    transport: Transport | None = None,
    model: str | None = None,
    workspace_root: Annotated[str | None, Field(description="Relative paths start here.")] = None,
    allow_outside_workspace: bool = False,
    allow_sensitive_files: bool = False,
    api_confirmed: Annotated[
        bool, Field(description="The user accepts this request's bill.")
    ] = False,
    allow_focus_steal: bool = False,
    wait: bool = True,
    timeout_ms: Annotated[
        Milliseconds | None, Field(description="For the provider's answer.")
    ] = None,
    idempotency_key: Annotated[
        str | None, Field(description="A repeat returns the same run.")
    ] = None,
    call: Context,
    declared: DeclaredRoots,
) -> None:
    """The parameters of every tool that asks a model."""


def _with_common_parameters(tool: Callable[..., Any]) -> Callable[..., Any]:
    """Spell out the tool's `**common`, so that the SDK puts those parameters in its schema."""
    signature, common = inspect.signature(tool), inspect.signature(_common).parameters
    own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    tool.__signature__ = signature.replace(parameters=[*own, *common.values()])  # type: ignore[attr-defined]
    tool.__annotations__ |= {name: parameter.annotation for name, parameter in common.items()}
    return tool


def register(server: MCPServer, backend: Backend) -> None:
    async def ask(
        kind: Kind,
        text: str,
        call: Context,
        declared: Any,
        wait: bool,
        timeout_ms: int | None,
        **more: Any,
    ) -> CallToolResult:
        fields = {"kind": kind, "text": text, "timeout": timeout_ms and timeout_ms / 1000, **more}
        fields["workspace_root"] = backend.folder(more["workspace_root"])

        def action(client: Client, left: Callable[..., float]) -> Run:
            request = documents.validate(intake.Ask, fields, "the call")
            for name in filter(None, (request.conversation_id, request.since)):
                backend.confine(client.reviews.workspace_of(name), declared)
            packed = intake.pack(request, backend.allowed_roots(declared), client.settings)
            run = client.reviews.submit(request, packed)
            return client.reviews.wait(run.id, left()) if wait else run

        run = await backend.call(call, action)
        return _answer(run, run.brief())

    def reviews_of(client: Client, name: str, declared: DeclaredRoots) -> service.ReviewService:
        backend.confine(client.reviews.workspace_of(name), declared)
        return client.reviews

    @server.tool()
    @_with_common_parameters
    async def gpt_consult(
        question: str,
        diff: Annotated[
            str | None,
            Field(description="Review what has changed since this Git ref; or A..B, or COMMIT^!."),
        ] = None,
        staged: Annotated[bool, Field(description="Review what is staged.")] = False,
        context: Annotated[
            Literal["files", "repo"],
            Field(description="`repo` lets the reviewer read the whole workspace."),
        ] = "files",
        reproduce: Annotated[
            bool, Field(description="Have each serious finding's test run, in the sandbox.")
        ] = False,
        checks: Annotated[
            tuple[str, ...], Field(description="For `reproduce`. Default: those of relay.toml.")
        ] = (),
        since: Annotated[
            str | None, Field(description="The run to compare with. Default: this branch's last.")
        ] = None,
        fresh: Annotated[bool, Field(description="Compare with no earlier review.")] = False,
        **common: Any,
    ) -> CallToolResult:
        """Get another model's review. Trust no finding whose evidenceStatus is `unsupported`.

        A finding with a `dismissal` needs no fix. Only a person can dismiss one.
        """
        common |= {"reproduce": reproduce, "check": checks, "since": since, "fresh": fresh}
        return await ask("consult", question, diff=diff, staged=staged, context=context, **common)

    @server.tool()
    @_with_common_parameters
    async def gpt_chat(prompt: str, **common: Any) -> CallToolResult:
        """Ask another model anything."""
        return await ask("chat", prompt, **common)

    @server.tool()
    @_with_common_parameters
    async def gpt_image(
        prompt: str,
        output_dir: str | None = None,
        allow_external_output: bool = False,
        **common: Any,
    ) -> CallToolResult:
        """Have ChatGPT make an image, through the user's browser."""
        return await ask(
            "image",
            prompt,
            output_dir=output_dir,
            allow_external_output=allow_external_output,
            **common,
        )

    @server.tool(annotations=READ_ONLY)
    async def gpt_run(
        action: Literal["status", "wait", "result"],
        run_id: str,
        context: Context,
        declared: DeclaredRoots,
        timeout_ms: Milliseconds | None = None,
    ) -> CallToolResult:
        """Look at a run, or wait for it. A wait can return before the run has ended; wait again."""
        run = await backend.call(
            context,
            lambda client, left: reviews_of(client, run_id, declared).wait(
                run_id, left(timeout_ms) if action == "wait" else 0
            ),
        )
        return _answer(run, run.document())

    @server.tool(annotations=DESTRUCTIVE)
    async def gpt_run_cancel(
        run_id: str, context: Context, declared: DeclaredRoots
    ) -> CallToolResult:
        """Cancel a run for good."""

        def cancel(client: Client, _: object) -> CallToolResult:
            run = reviews_of(client, run_id, declared).cancel(run_id)
            return _answer(run, run.document())

        return await backend.call(context, cancel)

    @server.tool(annotations=DESTRUCTIVE)
    async def gpt_conversation_close(
        conversation_id: str, context: Context, declared: DeclaredRoots
    ) -> CallToolResult:
        """Close a conversation, and cancel its unfinished runs."""

        def close(client: Client, _: object) -> CallToolResult:
            closed = reviews_of(client, conversation_id, declared).close(conversation_id)
            return result(f"{closed.id} is closed. {closed.retention}", closed.document())

        return await backend.call(context, close)

    @server.tool(annotations=READ_ONLY)
    async def gpt_diagnose(context: Context) -> CallToolResult:
        """Say which transports are available, and how to set up the others."""
        found = await backend.call(context, lambda client, _: client.reviews.diagnose())
        return result(json.dumps(found), found)


def _answer(run: Run, structured: dict[str, Any]) -> CallToolResult:
    """Return a run's tool result.

    A review's text is its checked report, since some clients show a model nothing else.
    """
    if not run.status.final:
        why = f" {run.waiting_for.text}" if run.waiting_for else ""
        text = f"{run.id} is {run.status}.{why} Call gpt_run with action `wait` and this run_id."
    elif run.result:
        text = json.dumps(run.result.document(), ensure_ascii=False)
    else:
        text = (
            "\n\n".join(filter(None, (run.error, run.result_text))) or f"{run.id} is {run.status}."
        )
    answer = result(text, structured)
    for file in filter(Path.is_file, map(Path, run.artifact_paths or ())):
        data = base64.b64encode(file.read_bytes()).decode()
        answer.content.append(ImageContent(type="image", data=data, mime_type="image/png"))
    return answer
