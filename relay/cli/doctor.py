"""`relay doctor`."""

import dataclasses
import sys
from pathlib import Path

import click

from relay.cli import terminal
from relay.cli.common import Call, with_call
from relay.executors import codex
from relay.executors.codex.probe import find_problem
from relay.ops.doctor import examine


@click.group(invoke_without_command=True)
@with_call
def doctor(call: Call) -> None:
    """Check this machine and this project, and name each fix. Starts nothing."""
    if click.get_current_context().invoked_subcommand:
        return
    findings = examine(call.settings(), Path.cwd())
    ok = all(finding.status != "FAIL" for finding in findings)
    if call.json:
        terminal.print_json({"ok": ok, "checks": [dataclasses.asdict(f) for f in findings]})
    else:
        terminal.table([(f.status, f.name, f.detail) for f in findings], coloured=0)
    sys.exit(terminal.DONE if ok else terminal.FAILED)


@doctor.command("codex")
@click.option("--live", is_flag=True, help="Also run one small turn, which is billed.")
@click.option("--cli", metavar="FILE", help="The Codex program.")
@click.option("--cli-arg", multiple=True, metavar="VALUE", help="Put before its own arguments.")
@click.option(
    "--timeout", type=click.IntRange(min=1), default=120_000, metavar="MS", help="For --live."
)
@with_call
def doctor_codex(
    call: Call, live: bool, cli: str | None, cli_arg: tuple[str, ...], timeout: int
) -> None:
    """Say whether Codex can take work here."""
    settings = call.settings(RELAY_CODEX_BIN=cli)
    executor = dataclasses.replace(codex.create(settings), arguments=cli_arg)
    offer = dataclasses.replace(codex.EXECUTOR, create=lambda _: executor).offer(settings)
    version = offer.version or None
    reason = offer.problem or find_problem(executor, settings, timeout / 1000 if live else None)
    document = {"ready": reason is None, "version": version, "reason": reason, "live": live}
    call.reply(document, f"Not ready. {reason}" if reason else f"Codex {version} is ready.")
    sys.exit(terminal.FAILED if reason else terminal.DONE)
