"""A stored run's report as it stands now: with ids, dismissals and the rest of its panel."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from sqlalchemy import Connection

from relay.base.errors import NotFound
from relay.contracts.review import NO_REVIEW, Finding, Report
from relay.reviews import dismissals, identity, panel
from relay.reviews import store as review_store
from relay.reviews.store import StoredRun
from relay.store import artifacts

FAILED = Report(verdict="inconclusive", summary=NO_REVIEW)


def of_run(
    connection: Connection, stored: StoredRun, dismissed: Sequence[Finding]
) -> Report | None:
    if (report := stored.progress.outcome.report) is None:
        return None
    if not all(finding.id for finding in report.findings):  # the first release stored none
        report = report.but(
            findings=identity.identified(report.findings, _sent(connection, stored))
        )
    return dismissals.applied(report, dismissed).despite_dismissed()


def of_review(
    connection: Connection, members: Sequence[StoredRun], dismissed: Sequence[Finding]
) -> Report:
    """The report of a run, or the merged one of a panel's runs."""
    reports = [of_run(connection, run, dismissed) or FAILED for run in members]
    if not members[1:]:
        return reports[0]
    names = (review_store.load(connection, run.conversation_id).spec.transport for run in members)
    return panel.merge(dict(zip(map(str, names), reports, strict=True)))


def with_present_verdicts(
    connection: Connection, listed: Sequence[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Correct the stored `verdict` in a list of runs, where a dismissal has changed it."""
    dismissed = cache(partial(dismissals.of_project, connection))

    def corrected(entry: dict[str, Any]) -> dict[str, Any]:
        if entry["verdict"] != "request_changes" or not dismissed(entry["project"] or ""):
            return entry
        run = review_store.load_run(connection, entry["run_id"])
        report = of_review(connection, [run], dismissed(entry["project"] or ""))
        return entry | {"verdict": report.verdict}

    return list(map(corrected, listed))


def _sent(connection: Connection, stored: StoredRun) -> dict[str, bytes]:
    runs = review_store.runs_until(connection, stored)
    hashes = {
        file.relative_path: file.sha256 for run in runs for file in run.request.manifest.files
    }
    with suppress(NotFound):  # pruned
        return {
            name: artifacts.get(
                connection, artifacts.named(stored.conversation_id, sha256), private=True
            )
            for name, sha256 in hashes.items()
        }
    return {}
