"""`relay prune`."""

import re
from datetime import timedelta

import click

from relay.base import limits
from relay.base.errors import Refused
from relay.cli.common import SECONDS_IN, Call, with_call
from relay.ops.retention import caches, records
from relay.ops.retention.report import PruneReport


def age(text: str) -> timedelta:
    """Parse an age such as 30d. The unit is required, so that 30 days is not read as 30 seconds."""
    if not (found := re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?([smhd])", text)):
        raise ValueError(f"{text!r} is no age. Write it with a unit, like 30d, 12h or 0s.")
    return timedelta(seconds=float(found[1]) * SECONDS_IN[found[2]])


@click.command()
@click.option("--older-than", type=age, metavar="TIME", help="Default: RELAY_KEEP_DAYS.")
@click.option("--dry-run", is_flag=True, help="Count, and remove nothing.")
@with_call
def prune(call: Call, older_than: timedelta | None, dry_run: bool) -> None:
    """Remove the traces, artifacts and trees of what has ended, and this machine's unused caches.

    A workflow keeps its result and receipt, but can no longer be applied or verified.
    """
    settings, report = call.settings(), PruneReport()
    if older_than is None:
        if not settings.keep_days:
            raise Refused("RELAY_KEEP_DAYS is 0, which keeps everything. Give --older-than.")
        older_than = timedelta(days=settings.keep_days)
    with call.connect(settings) as client:
        records.prune(client.database, older_than, report, dry_run=dry_run)
        caches.prune(client.database, settings.home, older_than, report, dry_run=dry_run)
    call.reply({"ok": True, "dry_run": dry_run, **vars(report)}, _summary(report, dry_run))


def _summary(report: PruneReport, dry_run: bool) -> str:
    lines = [
        f"  {name.replace('_', ' '):<15}{count:,}"
        for name, count in vars(report).items()
        if count and name != "database_bytes"
    ]
    if report.database_bytes:
        lines.append(f"  {'database space':<15}{limits.spell(report.database_bytes)}")
    heading = "Would prune:" if dry_run else "Pruned:"
    return "\n".join([heading, *lines]) if lines else "Nothing is old enough to prune."
