"""`relay doctor --live`: says what it will call, asks, calls, and writes the report."""

from collections.abc import Sequence
from pathlib import Path

import click

from relay.base.errors import InvalidInput, RelayError
from relay.cli import terminal
from relay.cli.approval_prompt import is_interactive
from relay.cli.common import Call
from relay.contracts.config import Config, load_config
from relay.contracts.cost import dollars
from relay.ops.doctor import Finding
from relay.ops.live import plan, report
from relay.store.redaction import Redactor
from relay.workflows.intake import submission

REPORT_NAME = "doctor-report.md"


def run(
    call: Call,
    findings: Sequence[Finding],
    only: Sequence[str],
    seconds: float,
    file: Path | None,
    yes: bool,
) -> tuple[list[plan.Result], Path]:
    """Return the results, and the report's file."""
    own, project = call.settings(), submission.find_workspace(Path.cwd())
    settings = own.current().with_base_urls(own.base_urls())  # as for a task that started now
    try:
        config = load_config(project)
    except RelayError:  # one of the findings says why
        config = Config()
    if file and not file.absolute().parent.is_dir():
        raise click.BadParameter(f"{file.parent} is no folder.", param_hint="--report")
    redactor = report.redactor_for(settings, config)
    planned = _chosen(plan.plan(settings, config, seconds), only)
    if billed := [each for each in planned if not each.offer.problem]:
        _announce(billed, redactor)
        _confirm(yes)
    results = []
    for each in planned:
        result = each.run()
        results.append(result := result.but(detail=redactor.text(result.detail)))
        if not call.json:
            said = f"{result.name} as {result.role}: {report.summary(result)}"
            terminal.table([(result.status.ljust(7), said)], coloured=0)
    file = file or settings.home.path / REPORT_NAME
    _write(file, report.render(findings, results, redactor, settings, project))
    terminal.say(f"\nThe redacted report is in {file}. Read it before you share it.", err=True)
    return results, file.absolute()


def _chosen(planned: list[plan.LiveCall], only: Sequence[str]) -> list[plan.LiveCall]:
    names = list(dict.fromkeys(each.offer.name for each in planned))
    if unknown := [name for name in only if name not in names]:
        problem = f"{unknown[0]!r} is not one of {', '.join(names)}."
        raise click.BadParameter(problem, param_hint="--only")
    return [each for each in planned if not only or each.offer.name in only]


def _announce(planned: Sequence[plan.LiveCall], redactor: Redactor) -> None:
    terminal.say("\nThis makes one small call through each of these:", err=True)
    rows = [
        (f"{each.offer.name} as {each.role}", _price(each), redactor.text(each.server or ""))
        for each in planned
    ]
    terminal.table(rows, err=True)
    if total := sum(each.estimate or 0 for each in planned):
        terminal.say(
            f"The amounts add up to {dollars(total)} at list price. "
            "Where the model is not known yet, they assume a costly one.",
            err=True,
        )


def _price(planned: plan.LiveCall) -> str:
    if planned.estimate:
        return f"about {dollars(planned.estimate)}"
    return "on your subscription" if planned.offer.access == "login" else "at its own price"


def _confirm(yes: bool) -> None:
    if not yes and not is_interactive():
        raise click.UsageError("Nothing was called. Add --yes to make these calls.")
    if not yes:
        click.confirm("Go ahead?", abort=True, err=True)
    terminal.say(err=True)


def _write(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(terminal.plain(text).encode())
    except OSError as error:
        raise InvalidInput(str(file), [f"cannot be written ({error.strerror})"]) from None
