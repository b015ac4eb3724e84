"""The findings that people have dismissed in each project.

They are laid over a report when it is read, so a dismissal and its undoing apply to old runs too.
"""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated

from pydantic import Field
from sqlalchemy import Connection, exists, func, select, update
from sqlalchemy.dialects.postgresql import insert

from relay.base import documents, limits
from relay.contracts.review import Dismissal, Finding, Report
from relay.contracts.values import Record, timestamp
from relay.reviews import identity
from relay.store.tables import dismissals

IN_FORCE = dismissals.c.restored_at.is_(None)


class Dismissed(Finding):
    id: Annotated[str, Field(pattern=f"^{identity.ID}$")]
    lineage: Annotated[str, Field(min_length=1)]
    dismissal: Dismissal


class Listing(Record):
    """What `relay finding list --json` prints, and `--dismissals` reads."""

    dismissed: Annotated[tuple[Dismissed, ...], Field(max_length=limits.DISMISSAL_COUNT)]


def add(connection: Connection, project: str, finding: Finding, by: str, reason: str) -> None:
    """Record a dismissal. One that is in force already stays as it is."""
    document = finding.bare().document()
    row = insert(dismissals).values(
        project=project, lineage=finding.lineage, finding=document, by=by, reason=reason
    )
    connection.execute(row.on_conflict_do_nothing())


def restore(connection: Connection, project: str, findings: Sequence[Finding], by: str) -> None:
    """End these dismissals. Their rows stay, as a record."""
    named = dismissals.c.lineage.in_([finding.lineage for finding in findings])
    chosen = update(dismissals).where(dismissals.c.project == project, named, IN_FORCE)
    connection.execute(chosen.values(restored_by=by, restored_at=func.now()))


def was_made(connection: Connection, project: str, finding: Finding, since: datetime) -> bool:
    """Whether the finding was dismissed after that moment, even if it has been restored."""
    row = (dismissals.c.project == project) & (dismissals.c.lineage == finding.lineage)
    return bool(connection.scalar(select(exists().where(row, dismissals.c.created_at > since))))


def of_project(connection: Connection, project: str) -> list[Finding]:
    """The dismissed findings, newest first."""
    query = select(dismissals).where(dismissals.c.project == project, IN_FORCE)
    return [
        Finding.model_validate(row.finding).but(
            dismissal=Dismissal(by=row.by, reason=row.reason, at=timestamp(row.created_at))
        )
        for row in connection.execute(query.order_by(dismissals.c.id.desc()))
    ]


def version(connection: Connection, project: str) -> str:
    """A mark that changes with each dismissal and restoration. Empty before the first."""
    counts = select(func.count(), func.count(dismissals.c.restored_at))
    made, restored = connection.execute(counts.where(dismissals.c.project == project)).one()
    return f"-{made}.{restored}" if made else ""


def in_file(path: Path) -> tuple[Finding, ...]:
    document = documents.parse_json(documents.read(path, limits.DISMISSALS), str(path))
    listed = documents.validate(Listing, document, str(path)).dismissed
    return tuple(Finding(**dict(finding)) for finding in listed)


def covering(finding: Finding, dismissed: Sequence[Finding]) -> Finding | None:
    return next((other for other in dismissed if identity.is_covered(finding, other)), None)


def applied(report: Report, dismissed: Sequence[Finding]) -> Report:
    """Mark each finding that is one of `dismissed`. This leaves the verdict as it is."""

    def marked(findings: Sequence[Finding]) -> tuple[Finding, ...]:
        return tuple(
            finding.but(dismissal=match.dismissal)
            if (match := covering(finding, dismissed))
            else finding
            for finding in findings
        )

    since = report.since and report.since.but(unchecked=marked(report.since.unchecked))
    return report.but(findings=marked(report.findings), since=since)
