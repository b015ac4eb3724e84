"""`relay review`, `relay chat` and `relay conversation`."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from relay.cli import ids, terminal
from relay.cli.common import Call, duration, parse_flags, text_argument, with_call
from relay.cli.report import show_manifest
from relay.cli.review_output import Output, ReportingCommand, document
from relay.client import Client
from relay.contracts.config import CONFIG_FILE
from relay.contracts.conversation import Transport
from relay.contracts.wait import Wait
from relay.engine.wait_changes import WaitChanges
from relay.reviews import diffs, intake
from relay.reviews.prompt import DEFAULT_QUESTION
from relay.reviews.views import Run
from relay.workspace.project import find_workspace

Command = Callable[..., Any]
TRANSPORTS = click.Choice([transport.value for transport in Transport])
conversation = click.Group(
    "conversation", help="Show, wait for or cancel a run; close a conversation."
)


def shared_flags(command: Command) -> Command:
    """The flags that a review and a chat share."""
    for option in reversed(
        [
            click.option("--model", help="Default: the transport's own."),
            click.option(
                "--conversation",
                "conversation_id",
                metavar="ID",
                type=ids.CONVERSATION,
                help="Continue this one.",
            ),
            click.option("--api-confirmed", is_flag=True, help="Accept this request's bill."),
            click.option(
                "--allow-outside-workspace",
                is_flag=True,
                help="Send files from outside this folder.",
            ),
            click.option(
                "--allow-sensitive-files", is_flag=True, help="Send what looks like credentials."
            ),
            click.option(
                "--allow-focus-steal", is_flag=True, help="Let oracle_browser open a window."
            ),
            click.option(
                "--timeout", type=duration, metavar="TIME", help="For the answer: 90, 30m."
            ),
            click.option("--idempotency-key", metavar="KEY", help="A repeat returns the same run."),
            click.option("--dry-run", is_flag=True, help="Show the manifest, and send nothing."),
            click.option("--detach", is_flag=True, help="Submit, and do not wait."),
        ]
    ):
        command = option(command)
    return command


@click.command(cls=ReportingCommand)
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option("--question", help="What to look at. - reads it from stdin.")
@click.option(
    "--diff",
    metavar="BASE|RANGE",
    help="What has changed since the branch left BASE; or A..B, A...B, COMMIT^!.",
)
@click.option("--staged", is_flag=True, help="What is staged.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Is no part of the diff. Repeats.")
@click.option(
    "--waive",
    multiple=True,
    metavar="GLOB|PATH@HASH",
    help="A binary, lock or generated file that may be approved unread. Repeats.",
)
@click.option(
    "--context",
    type=click.Choice(["files", "repo"]),
    default="files",
    help="repo lets the reviewer read the whole repository.",
)
@click.option(
    "--reproduce", is_flag=True, help="Ask for a test for each serious finding, and run it."
)
@click.option(
    "--check", multiple=True, metavar="CMD", help="Runs those tests. Default: as in relay.toml."
)
@click.option(
    "--since", metavar="RUN", type=ids.RUN, help="Compare with it. Default: this branch's last."
)
@click.option("--fresh", is_flag=True, help="Compare with no earlier review.")
@click.option(
    "--dismissals",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Also count these as dismissed: from `relay finding list --json`.",
)
@click.option(
    "--transport", "transports", multiple=True, type=TRANSPORTS, help="Repeat it for a panel."
)
@shared_flags
@with_call
def review(
    call: Call,
    question: str | None,
    transports: tuple[str, ...],
    output: Output,
    **flags: Any,
) -> None:
    """Have another model review files or a diff. Each finding's quote is checked against them."""
    if not (flags["files"] or flags["diff"] or flags["staged"] or question):
        raise click.UsageError("Name files, --diff BASE or --staged; or ask a --question.")
    if output.only_confirmed and not flags["reproduce"]:
        raise click.UsageError("--fail-on confirmed needs --reproduce.")
    if flags["diff"] or flags["staged"] or flags["context"] == "repo" or flags["reproduce"]:
        flags["files"] = [os.path.abspath(file) for file in flags["files"]]
        flags["workspace_root"] = _top(Path.cwd(), runs_tests=flags["reproduce"])
        flags["exclude"] += tuple(output.sarif.own_files(flags["workspace_root"]))
    text = DEFAULT_QUESTION if question is None else text_argument(question)
    _ask(call, {**flags, "text": text}, transports, output)


@click.command()
@click.argument("prompt")
@click.option("--file", "files", multiple=True, metavar="FILE", help="Attach it. Repeats.")
@click.option("--transport", type=TRANSPORTS)
@shared_flags
@with_call
def chat(call: Call, prompt: str, transport: str | None, **flags: Any) -> None:
    """Ask another model anything. PROMPT can be - for stdin."""
    _ask(
        call,
        {**flags, "kind": "chat", "text": text_argument(prompt)},
        [transport] if transport else [],
        Output.plain(as_json=call.json),
    )


@conversation.command(cls=ReportingCommand)
@click.argument("run_id", metavar="RUN", type=ids.RUN)
@click.option("--wait", is_flag=True, help="Until it has ended.")
@with_call
def show(call: Call, run_id: str, wait: bool, output: Output) -> None:
    """Show a run, as `review` or `chat` would have."""
    with call.connect() as client:
        output.present(client, _awaited(client, [run_id]) if wait else [client.reviews.get(run_id)])


@conversation.command()
@click.argument("run_id", metavar="RUN", type=ids.RUN)
@with_call
def cancel(call: Call, run_id: str) -> None:
    """Cancel a run for good."""
    with call.connect() as client:
        run = client.reviews.cancel(run_id)
    call.reply(run.document(), f"{run.id} is {run.status}.")


@conversation.command()
@click.argument("conversation_id", metavar="CONVERSATION", type=ids.CONVERSATION)
@with_call
def close(call: Call, conversation_id: str) -> None:
    """Close a conversation, and say what stays at the provider."""
    with call.connect() as client:
        closed = client.reviews.close(conversation_id)
    call.reply(closed.document(), f"{closed.id} is closed. {closed.retention}")


def _top(folder: Path, *, runs_tests: bool) -> Path:
    """The repository's top, unless tests are to run by the relay.toml of a folder in it."""
    workspace = find_workspace(folder)
    is_configured = (workspace / CONFIG_FILE).exists()
    return workspace if runs_tests and is_configured else diffs.repository_root(folder)


def _ask(call: Call, flags: dict[str, Any], transports: Sequence[str], output: Output) -> None:
    dry_run, detach = flags.pop("dry_run"), flags.pop("detach")
    if detach and (flag := output.flag_that_needs_the_result):
        raise click.UsageError(f"{flag} needs the result, so it cannot go with --detach.")
    if dry_run and output.sarif.file:
        raise click.UsageError("--sarif needs the result, so it cannot go with --dry-run.")
    ask = parse_flags(intake.Ask, {"workspace_root": Path.cwd(), **flags})
    packed = intake.pack(ask, settings=call.settings())
    members = [Transport(name) for name in dict.fromkeys(transports)]
    as_json = output.style == "json"
    if dry_run and as_json:
        bundle = packed.bundle
        return terminal.print_json(
            {
                "manifest": packed.manifest.document(),
                "omitted": bundle.omissions,
                "unread": [file.document() for file in bundle.unread],
                "snapshot": bundle.snapshot.document() if bundle.snapshot else None,
            }
        )
    if dry_run:
        return show_manifest(packed.manifest, packed.bundle)
    with call.connect() as client:
        if len(members) > 1:
            runs = client.reviews.submit_panel(ask, members, packed)
        else:
            runs = [
                client.reviews.submit(ask.but(transport=members[0] if members else None), packed)
            ]
        if detach and as_json:
            return terminal.print_json(document(runs))
        if detach:
            return terminal.say("\n".join(run.id for run in runs))
        for run in runs:
            terminal.say(
                f"{run.id} on {run.receipt.provider}, in {run.conversation_id}", err=True, dim=True
            )
        return output.present(client, _awaited(client, [run.id for run in runs]))


def _awaited(client: Client, run_ids: list[str]) -> list[Run]:
    def tell(wait: Wait) -> None:
        terminal.note(wait.text)

    try:
        return [client.reviews.wait(run_id, changes=WaitChanges(tell)) for run_id in run_ids]
    except KeyboardInterrupt:
        terminal.say("\nDetached. The work goes on.", err=True)
        for run_id in run_ids:
            terminal.say(
                f"  relay conversation show {run_id} --wait\n  relay conversation cancel {run_id}",
                err=True,
            )
        sys.exit(terminal.INTERRUPTED)
