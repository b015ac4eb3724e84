"""Prints a review or a chat's answer, and chooses the exit code."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import click

from relay.base.errors import RelayError
from relay.cli import terminal
from relay.cli.report import show_report
from relay.cli.sarif_output import SarifOutput
from relay.client import Client
from relay.contracts.cost import spending
from relay.contracts.review import Report, Severity
from relay.reviews import formats, outcome, panel
from relay.reviews.machine import RunStatus
from relay.reviews.outcome import Outcome
from relay.reviews.views import Run

CONFIRMED = "confirmed"
# Findings do not get 1, with which any crash exits too.
DETAILED_EXIT_CODES = {
    Outcome.PASSED: terminal.DONE,
    Outcome.FAILED: terminal.FAILED,
    Outcome.WAITING: terminal.WAITING,
    Outcome.FINDINGS: 4,
    Outcome.INCONCLUSIVE: 5,
    Outcome.EMPTY: 6,
}


@dataclass(frozen=True)
class Output:
    """What the flags of a `ReportingCommand` ask for."""

    sarif: SarifOutput
    style: str = "text"
    fail_on: Severity | None = None
    detailed_exit_codes: bool = False
    only_confirmed: bool = False

    @classmethod
    def plain(cls, *, as_json: bool) -> "Output":
        return cls(SarifOutput(), "json" if as_json else "text")

    @classmethod
    def take_from(cls, flags: dict[str, Any]) -> "Output":
        style, fail_on = flags.pop("style"), flags.pop("fail_on")
        style = "json" if flags["as_json"] else style
        sarif = SarifOutput(flags.pop("sarif"), on_stdout=style == "sarif")
        severity = Severity.HIGH if fail_on == CONFIRMED else fail_on and Severity(fail_on)
        return cls(sarif, style, severity, flags.pop("detailed_exit_codes"), fail_on == CONFIRMED)

    @property
    def flag_that_needs_the_result(self) -> str | None:
        given = {
            "--fail-on": self.fail_on,
            "--sarif": self.sarif.file,
            "--detailed-exit-codes": self.detailed_exit_codes,
        }
        return next((flag for flag, value in given.items() if value), None)

    def present(self, client: Client, runs: Sequence[Run]) -> None:
        """Print the runs, which are one review or a panel, and exit."""
        first, report, statuses = runs[0], _report(runs), {run.status for run in runs}
        judged = report.without_unconfirmed() if self.only_confirmed else report
        ended = outcome.of_review(judged, statuses, self.fail_on or Severity.HIGH)
        self.sarif.write(report, ended)
        if self.style == "json":
            of_review = {"outcome": ended} if first.kind == "consult" else {}
            terminal.print_json(document(runs) | of_review)
        elif self.style == "markdown":
            terminal.say(formats.markdown(report))
        elif self.style == "text" and (first.result or len(runs) > 1):
            show_report(report, client.reviews.cited_files(first.id))
        elif self.style == "text":
            terminal.say(first.result_text or "")
        for run in runs:
            self._tell_cost_and_trouble(run)
        if self.style == "text" and first.status.final and report.has_confirmed:
            terminal.say(f"To fix what is confirmed: relay run --fix {first.id}", err=True)
        if self.detailed_exit_codes:
            sys.exit(DETAILED_EXIT_CODES[ended])
        if statuses & {RunStatus.FAILED, RunStatus.CANCELLED} or (
            self.fail_on and judged.fails(self.fail_on)
        ):
            sys.exit(terminal.FAILED)
        sys.exit(terminal.WAITING if RunStatus.NEEDS_USER in statuses else terminal.DONE)

    def refuse(self, error: RelayError | OSError) -> NoReturn:
        ended = outcome.of_error(error)
        terminal.say(f"relay: {error}", err=True)
        if self.style == "json":
            terminal.print_json(terminal.error_document(error) | {"outcome": ended})
        sys.exit(DETAILED_EXIT_CODES[ended] if self.detailed_exit_codes else terminal.FAILED)

    def _tell_cost_and_trouble(self, run: Run) -> None:
        if run.receipt.tokens and self.style != "json":
            used = spending(run.receipt.tokens, run.receipt.cost)
            terminal.say(f"{run.id} used {used}", err=True, dim=True)
        if run.status is not RunStatus.COMPLETED:
            why = run.waiting_for.text if run.waiting_for else run.error or ""
            terminal.say(f"relay: {run.id}: {run.status}. {why}", err=True)


class ReportingCommand(click.Command):
    """A command that ends with a review. Its function is given an `Output`, as `output`.

    This is a class, and no decorator, so that it also sees errors in the command line itself.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        styles = click.Choice(["text", "markdown", "json", "sarif"])
        self.params += [
            click.Option(["--format", "style"], type=styles, default="text"),
            click.Option(["--sarif"], metavar="FILE", help="Write SARIF there, however it ends."),
            click.Option(
                ["--fail-on"],
                type=click.Choice([*(severity.value for severity in Severity), CONFIRMED]),
                help="Exit with 1 on a supported finding this grave, or on an inconclusive review.",
            ),
            click.Option(
                ["--detailed-exit-codes"],
                is_flag=True,
                help="Exit with 1 if no review was had, 4 on findings, 5 if inconclusive, "
                "6 if nothing has changed.",
            ),
        ]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except click.UsageError:
            lenient = click.Context(self, resilient_parsing=True, ignore_unknown_options=True)
            super().parse_args(lenient, args)
            with Output.take_from(lenient.params).sarif.whatever_happens():
                raise

    def invoke(self, ctx: click.Context) -> Any:
        ctx.params["output"] = output = Output.take_from(ctx.params)
        try:
            with output.sarif.whatever_happens():
                return super().invoke(ctx)
        except (RelayError, OSError) as error:
            output.refuse(error)


def document(runs: Sequence[Run]) -> dict[str, object]:
    if len(runs) == 1:
        return runs[0].brief()
    status = next(
        (run.status for run in runs if run.status is not RunStatus.COMPLETED), RunStatus.COMPLETED
    )
    return {
        "status": status,
        "report": _report(runs).document(),
        "manifest": runs[0].attachment_manifest.document(),
        "members": [run.brief() for run in runs],
    }


def _report(runs: Sequence[Run]) -> Report:
    return (
        panel.merge({run.receipt.provider: run.report for run in runs})
        if runs[1:]
        else runs[0].report
    )
