"""Writes the changes of a step in one round trip, through the database function `relay_commit`.

That function holds no rule. It checks each change's conditions, and then writes all or nothing.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from operator import attrgetter
from typing import Any, Literal

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, Table

from relay.base import limits
from relay.base.errors import Fenced
from relay.contracts.events import CONTROL
from relay.contracts.receipt import digest_of
from relay.store import artifacts, direct, totals
from relay.store.database import NewerSchema
from relay.store.events import Entry
from relay.store.tables import REVISION

NOW = "now"
"""As the value of a timestamp column, Postgres reads this as the time of the commit."""
COMMIT = "SELECT relay_commit($1, $2, $3, $4)"
EVENT_COLUMNS = attrgetter(*(column.name for column in fields(Entry)))
"""An event travels as an array, which Postgres reads faster than an object."""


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
                row = Row(row.table, row.id, {**earlier.values, **row.values}, earlier.new)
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
    """Of a few runners that can take each job that was started or made due."""


def commit(
    connection: Connection, changes: Sequence[Change], runners_within: float | None = None
) -> Commit:
    """Write all changes or none. Raises Fenced if a job has been ended or taken away.

    With `runners_within`, also fetch announcements that are at most that many seconds old.
    """
    blobs = bytearray()
    documents = to_json([_document(change, blobs) for change in changes]).decode()
    within = str(runners_within) if runners_within else None
    answer = direct.value(connection, COMMIT, REVISION, documents, bytes(blobs), within)
    assert answer
    result = from_json(answer)
    if result["status"] == "newer_schema":
        raise NewerSchema
    if result["status"] == "fenced":
        raise Fenced("The job has ended, or has gone to another worker.")
    return Commit(**result)


def _document(change: Change, blobs: bytearray) -> dict[str, Any]:
    """The change as JSON, without its empty parts. Bytes travel beside it, in `blobs`."""
    attached = []
    for reference, (kind, data) in change.artifacts.items():
        place = {"start": len(blobs) + 1, "length": len(data)}
        blobs += data
        private = kind in artifacts.PRIVATE_KINDS
        attached.append({"sha256": digest_of(reference), "kind": kind, "private": private, **place})
    control = [n for n, entry in enumerate(change.events, start=1) if entry.lane == CONTROL]
    parts = {
        **vars(change),
        "fence": change.fence and vars(change.fence),
        "rows": [_row_document(row) for row in change.rows.values()],
        "artifacts": attached,
        "events": list(map(EVENT_COLUMNS, change.events)),
        "last_control": control and control[-1],
    }
    return {name: part for name, part in parts.items() if part} | {"version": change.version}


def _row_document(row: Row) -> dict[str, Any]:
    key = _primary_key(row.table)
    values = {key: row.id, **row.values} if row.new else row.values
    return {"table": row.table.name, "key": key, "id": row.id, "values": values, "new": row.new}


@cache
def _primary_key(table: Table) -> str:
    (key,) = table.primary_key.columns.keys()
    return key
