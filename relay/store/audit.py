"""The findings of `relay verify`, and the check of stored artifacts against their hashes."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from relay.base.errors import NotFound
from relay.store import artifacts
from relay.store.database import Database


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool


@dataclass(frozen=True)
class Audit:
    run_id: str
    findings: list[Finding]
    changed_since: list[str] | None
    """Delivered files that differ now. None where nothing was applied to a workspace here."""

    @property
    def ok(self) -> bool:
        return all(finding.ok for finding in self.findings)


def is_pruned(database: Database, owner: str, record_holds: bool) -> bool:
    """Whether the owner's files were pruned.

    If so and the record itself is valid (`record_holds`), raise Pruned: it can be neither passed
    nor failed.
    """
    try:
        with database.begin() as connection:
            artifacts.check_kept(connection, owner)
    except artifacts.Pruned as error:
        if record_holds:
            raise artifacts.Pruned(
                f"The record is in order, but its hashes cannot be recomputed. {error}"
            ) from None
        return True
    return False


def check_artifacts(
    database: Database, owner: str, hashes: Sequence[tuple[str, str | None]]
) -> Iterator[Finding]:
    for name, sha256 in hashes:
        if sha256:
            data = read_artifact(database, artifacts.named(owner, sha256))
            yield Finding(name, data is not None and hashlib.sha256(data).hexdigest() == sha256)


def read_artifact(database: Database, reference: str) -> bytes | None:
    try:
        with database.begin() as connection:
            return artifacts.get(connection, reference, private=True)
    except NotFound:
        return None
