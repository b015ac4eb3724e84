"""Writes the changes of a step in one round trip, through the database function `relay_commit`.

That function holds no rule. It checks each change's conditions, and then writes all or nothing.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic_core import to_json
from sqlalchemy import Connection, Table

from relay.base import limits
from relay.base.errors import Fenced
from relay.contracts.receipt import digest_of
from relay.store import artifacts, totals
from relay.store.database import NewerSchema
from relay.store.events import Entry
from relay.store.tables import REVISION

NOW = "now"
"""As the value of a timestamp column, Postgres reads this as the time of the commit."""
COMMIT = """
    SELECT relay_commit(%(revision)s, %(changes)s::jsonb, %(blobs)b::bytea[]), ARRAY(
        SELECT announcement::text FROM runners
        WHERE seen_at > now() - make_interval(secs => %(runners_within)s::float) ORDER BY name
    )
"""


@dataclass(frozen=True)
class Row:
    """Values for the row of `table` with this primary key. A `new` row is inserted."""

    table: Table
    id: str
    values: Mapping[str, Any]
    new: bool = False


@dataclass(frozen=True)
class Fence:
    """The job must still have this generation, and be claimed or unclaimed as given."""

    job_id: int
    generation: int
    claimed: bool = True


@dataclass(frozen=True)
class Share:
    """Whose turn a job uses. Groups take turns, and so do the shares of one group."""

    group: str
    name: str
    as_old_as: str | None = None
    """A subject, whose age gives the job its place within the share. Without one, it is last."""


@dataclass(frozen=True)
class StartJob:
    """Replaces the subject's job, which fences whoever is running that."""

    kind: str
    needs: tuple[str, ...]
    delay: float = 0
    share: Share | None = None
    """Without one, it goes before all jobs that have one. So does a job that is requeued."""
    action: Literal["start"] = "start"


@dataclass(frozen=True)
class EndJob:
    """Removes the subject's job, which fences whoever is running it."""

    action: Literal["end"] = "end"


@dataclass(frozen=True)
class RequeueJob:
    """Puts a claimed job back. Without a delay it keeps its place in the queue."""

    delay: float | None = None
    waits_for: tuple[str, ...] = ()
    """Subjects that make the job due early when they wake their waiters."""
    action: Literal["requeue"] = "requeue"


@dataclass(frozen=True)
class Discard:
    """Something stored that the subject no longer names.

    A tree stays if anything else has used it since it was stored.
    """

    kind: Literal["artifact", "tree"]
    id: str
    """The artifact's SHA-256, or the tree's id."""


@dataclass
class Change:
    """What to write for one subject. The first three fields after `owner` are conditions."""

    owner: str
    key: str | None = None
    """If an event with this idempotency key is stored, the whole commit is a duplicate."""
    fence: Fence | None = None
    version: int | None = None
    """The version that the subject must still have: the cursor of its newest control event."""
    rows: dict[tuple[str, str], Row] = field(default_factory=dict)
    artifacts: dict[str, tuple[str, bytes]] = field(default_factory=dict)
    discards: list[Discard] = field(default_factory=list)
    events: list[Entry] = field(default_factory=list)
    totals: Counter[str] = field(default_factory=Counter)
    job: StartJob | EndJob | RequeueJob | None = None
    wakes: bool = False
    """Make the jobs that wait for this subject due."""

    def write(self, *rows: Row) -> None:
        """Add rows. Two writes to one row become one."""
        for row in rows:
            if earlier := self.rows.get((row.table.name, row.id)):
                row = replace(earlier, values={**earlier.values, **row.values})
            self.rows[row.table.name, row.id] = row

    def attach(self, kind: str, data: bytes) -> str:
        """Add an artifact, and return its reference."""
        reference = artifacts.reference(self.owner, data)
        self.artifacts.setdefault(reference, (kind, data))
        return reference

    def append(self, entry: Entry) -> None:
        """Add an event. A large payload becomes an artifact, and the event holds its start."""
        for name, amount in totals.amounts(entry.type, entry.payload).items():
            self.totals[name] += amount
        if len(data := to_json(entry.payload)) > limits.EVENT_PAYLOAD:
            reference = self.attach("event_payload", data)
            stub = {"truncated": True, "artifact_ref": reference, "preview": data.decode()[:1000]}
            entry = replace(entry, payload=stub | totals.spent(entry.type, entry.payload))
        self.events.append(entry)

    def conditions(self) -> "Change":
        """A change that writes nothing, and fails whenever this one would."""
        return Change(self.owner, self.key, self.fence, self.version)


@dataclass(frozen=True)
class Commit:
    status: Literal["committed", "duplicate", "conflict"]
    detail: str = ""
    """What a conflict was about."""
    written: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For each subject, its new `version` and the `job_id` of any job that was started."""
    woken: Sequence[Mapping[str, Any]] = ()
    """The `kind` and `needs` of each job that was made due."""
    announcements: Sequence[str] = ()


def commit(
    connection: Connection, changes: Sequence[Change], runners_within: float | None = None
) -> Commit:
    """Write all changes or none. Raises Fenced if a job has been ended or taken away.

    With `runners_within`, also fetch the announcements that are at most that many seconds old.
    """
    blobs: list[bytes] = []
    documents = to_json([_document(change, blobs) for change in changes]).decode()
    values = {"revision": REVISION, "changes": documents, "blobs": blobs}
    result, announcements = connection.exec_driver_sql(
        COMMIT, {**values, "runners_within": runners_within}
    ).one()
    if result["status"] == "newer_schema":
        raise NewerSchema
    if result["status"] == "fenced":
        raise Fenced("The job has ended, or has gone to another worker.")
    return Commit(**result, announcements=announcements)


def _document(change: Change, blobs: list[bytes]) -> dict[str, Any]:
    """The change as JSON. Bytes travel beside it in `blobs`, numbered from 1."""
    attached = []
    for reference, (kind, data) in change.artifacts.items():
        blobs.append(data)
        private = kind in artifacts.PRIVATE_KINDS
        attached.append(
            {"sha256": digest_of(reference), "kind": kind, "private": private, "blob": len(blobs)}
        )
    return {
        **vars(change),
        "rows": [_row_document(row) for row in change.rows.values()],
        "artifacts": attached,
        "events": [vars(entry) for entry in change.events],
    }


def _row_document(row: Row) -> dict[str, Any]:
    (key,) = row.table.primary_key.columns.keys()
    values = {key: row.id, **row.values} if row.new else row.values
    return {"table": row.table.name, "key": key, "id": row.id, "values": values, "new": row.new}
