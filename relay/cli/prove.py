"""`relay prove`."""

import sys
from pathlib import Path
from typing import Any

import click

from relay.base import limits
from relay.base.settings import Settings
from relay.cli import terminal
from relay.cli.common import Call, parse_flags, with_call
from relay.contracts.proof import Grade
from relay.ops.prove import change, service, stop_hook
from relay.ops.prove.request import Request
from relay.proof.standalone import formats
from relay.proof.standalone.result import GradedChange


@click.command()
@click.option(
    "--diff",
    metavar="BASE|RANGE",
    help="What has changed since the branch left BASE; or A..B, A...B, COMMIT^!.",
)
@click.option("--staged", is_flag=True, help="What is staged.")
@click.option("--pr", type=int, metavar="N", help="That pull request of `origin`.")
@click.option("--check", multiple=True, metavar="CMD", help="A command that must pass. Repeats.")
@click.option(
    "--require",
    type=click.Choice([grade.value for grade in reversed(Grade)]),
    help="Exit with 1 below this grade. Default: unproven, or proven if relay.toml has `prove`.",
)
@click.option(
    "--allow-known-failures", is_flag=True, help="Tests that failed before may still fail."
)
@click.option("--hidden", multiple=True, metavar="PATH", help="Tests that are only counted.")
@click.option("--grant", type=click.Choice(["network"]), help="Give the checks the network.")
@click.option("--no-sandbox", is_flag=True, help="Run without the sandbox.")
@click.option("--no-coverage", is_flag=True, help="Skip the run that finds untested lines.")
@click.option("--format", "style", type=click.Choice(["text", "markdown", "json"]), default="text")
@click.option("--stop-hook", "as_hook", is_flag=True, help="Answer an agent's Stop hook.")
@with_call
def prove(
    call: Call,
    grant: str | None,
    no_sandbox: bool,
    no_coverage: bool,
    style: str,
    as_hook: bool,
    **flags: Any,
) -> None:
    """Grade a change by the project's tests, with no agent and no key.

    The change is the working tree against HEAD, unless --diff, --staged or --pr says otherwise.
    It is proven if a test fails without it and passes with it, altered if an old test is gone or
    no longer holds, and otherwise unproven.
    """
    switches = {"network": bool(grant), "sandbox": not no_sandbox, "coverage": not no_coverage}
    request, settings = parse_flags(Request, flags | switches), call.settings()
    try:
        if as_hook:
            return _answer_hook(request.but(coverage=False), settings)
        graded = service.grade(_read(request, settings), request, settings, show_progress)
    except KeyboardInterrupt:
        sys.exit(terminal.INTERRUPTED)
    _show(graded, "json" if call.json else style)
    sys.exit(terminal.DONE if graded.ok else terminal.FAILED)


def show_progress(kind: str, text: str) -> None:
    terminal.say(f"$ {text}" if kind == "command" else text, err=True, dim=True)


def _read(request: Request, settings: Settings) -> change.LocalChange:
    return change.read(change.find_base(Path.cwd(), request), request, settings)


def _show(graded: GradedChange, style: str) -> None:
    if style == "json":
        terminal.print_json(graded.document())
    elif style == "markdown":
        terminal.say(formats.markdown(graded))
    else:
        sentence, _, rest = formats.text(graded).partition("\n")
        terminal.say(sentence, bold=True, fg="green" if graded.ok else "red")
        terminal.say(rest)


def _answer_hook(request: Request, settings: Settings) -> None:
    event = stop_hook.parse(sys.stdin.buffer.read(limits.PROTOCOL_LINE))
    if not (found := _read(request, settings)).paths:
        return terminal.print_json({})
    answer = stop_hook.answer(event, service.grade(found, request, settings))
    return terminal.print_json({key: terminal.plain(text) for key, text in answer.items()})
