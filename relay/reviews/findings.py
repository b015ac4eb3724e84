"""What a person does with a finding: dismisses it, lists the dismissed, or restores one."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection

from relay.base import documents, limits
from relay.base.errors import InvalidInput, LimitExceeded, NotFound, Refused
from relay.contracts.review import Finding, Reason
from relay.contracts.values import clip
from relay.engine.steps import Engine
from relay.reviews import dismissals, identity, reports
from relay.reviews import store as review_store
from relay.reviews.store import StoredRun
from relay.workspace import project

SEARCHED_RUNS = 200
TYPED_ID = re.compile(f"(?:{identity.PREFIX})?([0-9a-f]{{4,12}})")


@dataclass
class FindingService:
    """Each method takes a finding's id or its start, and acts in the project of `folder`."""

    engine: Engine
    person: str

    def dismiss(
        self, finding_id: str, reason: str, *, run_id: str | None = None, folder: Path = Path()
    ) -> Finding:
        """Dismiss a finding of the project's latest reviews, or of the run that is named."""
        with self.engine.database.begin() as connection:
            name, searched = _scope(connection, run_id, folder)
            finding = _required(connection, searched, finding_id)
            reason = self.engine.redactor.text(reason)
            return dismiss(connection, name, finding, self.person, reason)

    def dismissed(self, *, run_id: str | None = None, folder: Path = Path()) -> list[Finding]:
        with self.engine.database.begin() as connection:
            return dismissals.of_project(connection, _project(connection, run_id, folder))

    def restore(
        self, finding_id: str, *, run_id: str | None = None, folder: Path = Path()
    ) -> Finding:
        """Undo a dismissal."""
        with self.engine.database.begin() as connection:
            name, searched = _scope(connection, run_id, folder)
            dismissed = dismissals.of_project(connection, name)
            finding = _among(dismissed, finding_id) or _required(connection, searched, finding_id)
            matches = [other for other in dismissed if identity.is_covered(finding, other)]
            if not matches:
                raise Refused(f"{finding.id} is not dismissed. `relay finding list` shows what is.")
            dismissals.restore(connection, name, matches, self.person)
        return finding.but(dismissal=None)


def dismiss(connection: Connection, name: str, finding: Finding, by: str, reason: str) -> Finding:
    """Dismiss a finding in the project `name`. If it is dismissed already, that stands."""
    reason = documents.validate(Reason, {"reason": reason.strip()}, "the dismissal").reason
    if not finding.supported:
        raise Refused(f"{finding.id} is unsupported, so it blocks nothing and needs no dismissal.")
    dismissed = dismissals.of_project(connection, name)
    if earlier := dismissals.covering(finding, dismissed):
        return finding.but(dismissal=earlier.dismissal)
    if len(dismissed) >= limits.DISMISSAL_COUNT:
        raise LimitExceeded(
            f"{name} has {limits.DISMISSAL_COUNT:,} dismissed findings. Restore some first."
        )
    dismissals.add(connection, name, finding, by, reason)
    return next(f for f in dismissals.of_project(connection, name) if f.lineage == finding.lineage)


def find(connection: Connection, searched: Iterable[StoredRun], typed: str) -> Finding | None:
    """The finding with this id in the first of these runs that has one."""
    matches = (_among(findings, typed) for findings in _findings(connection, searched))
    return next(filter(None, matches), None)


def _required(connection: Connection, searched: Iterable[StoredRun], typed: str) -> Finding:
    if found := find(connection, searched, typed):
        return found
    raise NotFound(
        f"No recent review has the finding {clip(typed, 40)}. "
        "Run this in its project, or name its review with --run."
    )


def _findings(connection: Connection, searched: Iterable[StoredRun]) -> Iterator[list[Finding]]:
    for run in searched:
        members = review_store.panel_of(connection, run)
        for shown in (members, [run]) if members[1:] else (members,):
            report = reports.of_review(connection, shown, ())
            yield [*report.findings, *(report.since.unchecked if report.since else ())]


def _among(findings: Sequence[Finding], typed: str) -> Finding | None:
    if not (start := TYPED_ID.fullmatch(typed.lower())):
        raise InvalidInput(clip(typed, 40), ["is no finding's id, such as f_3fa9c2d41b07"])
    found = {f.id: f for f in reversed(findings) if f.id.startswith(identity.PREFIX + start[1])}
    if len(found) > 1:
        raise Refused(f"{typed} may be {' or '.join(found)}. Type more of it.")
    return next(iter(found.values()), None)


def _project(connection: Connection, run_id: str | None, folder: Path) -> str:
    if run_id is None:
        return project.at(folder)
    stored = review_store.load_run(connection, run_id)
    return review_store.load(connection, stored.conversation_id).spec.project or ""


def _scope(connection: Connection, run_id: str | None, folder: Path) -> tuple[str, list[StoredRun]]:
    name = _project(connection, run_id, folder)
    if run_id:
        return name, [review_store.load_run(connection, run_id)]
    return name, review_store.reviews_in(connection, name, SEARCHED_RUNS)
