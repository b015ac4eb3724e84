"""What a feature gives the engine: a kind of subject with its state machine, and its jobs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from sqlalchemy import Connection, text

from relay.contracts.attention import Attention
from relay.contracts.channel import News
from relay.contracts.events import Event, Note
from relay.contracts.values import Stored
from relay.engine.commits import Discard, EndJob, Row, StartJob
from relay.engine.retries import CountsLosses
from relay.engine.routing import Runner
from relay.store import formats
from relay.store.redaction import Redactor

if TYPE_CHECKING:
    from relay.engine.batch import Batch, Update
    from relay.engine.context import JobContext

Spec = TypeVar("Spec", bound=Stored)
State = TypeVar("State", bound=Stored)
LOAD = text("SELECT * FROM subjects WHERE id = :id")
VERSIONS = text("SELECT id, relay_version_of(id) FROM unnest(CAST(:ids AS text[])) AS id")


@dataclass(frozen=True)
class Forward:
    """An event for another subject, applied in the same commit if `only_if` holds for that."""

    subject_id: str
    event: Event
    only_if: Callable[[Any], bool]


@dataclass(frozen=True)
class Effects(Generic[State]):
    """The result of one step, for the engine to commit."""

    state: State
    rows: Sequence[Row]
    """The feature's own rows, which store the new state."""
    job: StartJob | EndJob | None = None
    notes: Sequence[Note] = ()
    wakes: bool = False
    """Make the jobs that wait for this subject due, so that they look at it again."""
    news: News | None = None
    """What a person should be told. The engine adds the news of a new Attention."""
    forwards: Sequence[Forward] = ()
    discards: Sequence[Discard] = ()
    spec: Stored | None = None
    """Replaces the subject's spec. `rows` must store it."""


@dataclass(frozen=True)
class Subject(ABC, Generic[Spec, State]):
    """One thing with a state machine, at one version: a workflow, conversation or system job."""

    kind: ClassVar[str]
    """Its name in the `subjects` view and in logs."""
    spec_type: ClassVar[type[Stored]]
    state_type: ClassVar[type[Stored]]

    id: str
    spec: Spec
    state: State
    version: int = 0
    created_at: datetime | None = None
    updated_at: datetime | None = None

    @abstractmethod
    def step(self, event: Event, redactor: Redactor) -> Effects[State]:
        """Run the state machine on a control event. This does no I/O."""

    def changed(self, spec: Spec, state: State, version: int) -> Self:
        return type(self)(self.id, spec, state, version, self.created_at, self.updated_at)

    def explain(self, runners: Sequence[Runner]) -> str:
        """Why none of these runners takes its job, and the fix."""
        return ""

    @property
    def attention(self) -> Attention | None:
        return None

    @property
    def has_ended(self) -> bool:
        """Whether its outcome is settled, so that work done for it can be given up."""
        return False

    @property
    def is_suspect(self) -> bool:
        """Whether its job has lost so many workers that it may be what kills them."""
        return isinstance(self.state, CountsLosses) and self.state.is_suspect

    @property
    def attempt_id(self) -> str | None:
        """The attempt that its next event belongs to."""
        return None

    @property
    def session_id(self) -> str | None:
        return None


AnySubject = Subject[Any, Any]


@dataclass(frozen=True)
class Feature:
    """All that the engine knows of a feature. `relay.worker.features` lists them."""

    subject_type: type[AnySubject]
    job_kinds: tuple[str, ...]
    run_job: "Callable[[JobContext[Any]], None]"
    logs_jobs: bool = True
    """Whether a worker logs the start and end of each job."""
    on_news: "Callable[[Batch, AnySubject, News], None] | None" = None
    """Called with the news of any subject, to add to the same commit."""
    on_step: "Callable[[Batch, AnySubject, Update], None] | None" = None
    """Called with one of its subjects before and after a step, to add what needs I/O."""


def find(
    connection: Connection, features: Mapping[str, Feature], subject_id: str
) -> AnySubject | None:
    row = connection.execute(LOAD, {"id": subject_id}).first()
    return None if row is None else from_row(features, row)


def from_row(features: Mapping[str, Feature], row: Any) -> AnySubject:
    """Read a row of the `subjects` view. Raises UnreadableRecord if this release cannot."""
    if (feature := features.get(row.kind)) is None:
        raise formats.unknown_kind(row.id)
    model = feature.subject_type
    spec = formats.load(model.spec_type, row.spec, row.id)
    state = formats.load(model.state_type, row.state, row.id)
    return model(row.id, spec, state, row.version, row.created_at, row.updated_at)


def versions(connection: Connection, subject_ids: Sequence[str]) -> dict[str, int]:
    return dict(connection.execute(VERSIONS, {"ids": list(subject_ids)}).all())
