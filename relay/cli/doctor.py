"""`relay doctor`."""

import dataclasses
import sys
from pathlib import Path

import click

from relay.cli import terminal
from relay.cli.common import Call, duration, with_call
from relay.contracts.config import Config
from relay.executors import codex
from relay.executors.codex.probe import find_problem
from relay.ops.doctor import examine
from relay.ops.stack import control
from relay.store.redaction import Redactor

LIVE_SECONDS = 120


@click.group(invoke_without_command=True)
@click.option("--live", is_flag=True, help="Also call each agent and transport, which is billed.")
@click.option("--yes", is_flag=True, help="Make those calls without asking.")
@click.option("--only", multiple=True, metavar="NAME", help="Call only this agent or transport.")
@click.option("--timeout", type=duration, metavar="TIME", help="For each call. Default: 2m.")
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Where the redacted report goes. Default: Relay's home.",
)
@with_call
def doctor(
    call: Call,
    live: bool,
    yes: bool,
    only: tuple[str, ...],
    timeout: float | None,
    report: Path | None,
) -> None:
    """Check this machine and this project, and name each fix. Starts nothing."""
    subcommand = click.get_current_context().invoked_subcommand
    if live and subcommand:
        raise click.UsageError(f"Write `relay doctor --live --only {subcommand}`.")
    if not live and (yes or only or timeout or report):
        raise click.UsageError("--yes, --only, --timeout and --report go with --live.")
    if subcommand:
        return
    if (settings := call.settings()).home.variables():
        control.hand_over(settings)  # as the next task would; else older values are checked
    findings = examine(settings, Path.cwd())
    ok = all(finding.status != "FAIL" for finding in findings)
    document: dict[str, object] = {"checks": [dataclasses.asdict(f) for f in findings]}
    if not call.json:
        terminal.table([(f.status, f.name, f.detail) for f in findings], coloured=0)
    if live:
        from relay.cli import live_check  # loads the table of prices

        results, report = live_check.run(call, findings, only, timeout or LIVE_SECONDS, report, yes)
        statuses = {result.status for result in results}
        ok = ok and "ok" in statuses and "FAIL" not in statuses
        document |= {"calls": [r.model_dump(mode="json") for r in results], "report": str(report)}
    if call.json:
        terminal.print_json({"ok": ok, **document})
    sys.exit(terminal.DONE if ok else terminal.FAILED)


@doctor.command("codex")
@click.option("--live", is_flag=True, help="Also run one small turn, which is billed.")
@click.option("--cli", metavar="FILE", help="The Codex program.")
@click.option("--cli-arg", multiple=True, metavar="VALUE", help="Put before its own arguments.")
@click.option(
    "--timeout",
    type=click.IntRange(min=1),
    default=LIVE_SECONDS * 1000,
    metavar="MS",
    help="For --live.",
)
@with_call
def doctor_codex(
    call: Call, live: bool, cli: str | None, cli_arg: tuple[str, ...], timeout: int
) -> None:
    """Say whether Codex can take work here."""
    settings = call.settings(RELAY_CODEX_BIN=cli)
    executor = dataclasses.replace(codex.create(settings), arguments=cli_arg)
    descriptor = dataclasses.replace(codex.EXECUTOR, create=lambda _: executor)
    offer = descriptor.offer(settings)
    version = offer.version or None
    reason = offer.problem or find_problem(executor, settings)
    if live and not reason:
        from relay.ops.live import plan  # loads the table of prices

        result = plan.of_agent(descriptor, settings, Config(), timeout / 1000).run()
        reason = Redactor().text(result.detail) if result.status != "ok" else None
    document = {"ready": reason is None, "version": version, "reason": reason, "live": live}
    call.reply(document, f"Not ready. {reason}" if reason else f"Codex {version} is ready.")
    sys.exit(terminal.FAILED if reason else terminal.DONE)
