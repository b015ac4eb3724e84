"""Filters, searches and lists workflows, for the dashboard, the command line and the API alike."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Self, TypeVar

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    FromClause,
    RowMapping,
    and_,
    case,
    cast,
    func,
    literal,
    literal_column,
    or_,
    select,
    true,
)
from sqlalchemy.dialects.postgresql import JSONB, JSONPATH

from relay.base import limits
from relay.base.errors import InvalidInput, LimitExceeded
from relay.contracts.cost import Cost, CostSummary
from relay.contracts.proof import Grade
from relay.contracts.values import Value, clip, timestamp
from relay.engine.steps import Engine
from relay.store.paging import Order, Page
from relay.store.redaction import Redactor
from relay.store.tables import workflows
from relay.workflows import waits
from relay.workflows.columns import folded
from relay.workflows.projects import Project
from relay.workflows.state import Status

T = TypeVar("T")
STATES: Mapping[str, tuple[Status, ...]] = {
    "working": tuple(status for status in Status if status.working),
    "waiting": tuple(status for status in Status if not (status.working or status.final)),
    **{status.lower(): (status,) for status in Status},
}
GRADES: Mapping[str, Grade | None] = {**{grade.value: grade for grade in Grade}, "none": None}
NAMED_FILE_COUNT = 5
_ORIGIN = workflows.c.terms["origin"]
NEWEST_FIRST = Order(workflows.c.created_at, workflows.c.run_id)


@dataclass(frozen=True)
class Filter:
    """A workflow must match every field that is set."""

    project: Project | str | None = None
    person: str | None = None
    states: tuple[Status, ...] = ()
    grades: tuple[Grade | None, ...] = ()
    search: str = ""
    """Each of its words must be in the objective, the id or the name of a changed file."""
    children: bool = False
    """Whether nodes and racers are listed too."""
    folder: str | None = None
    """Only what was started in this folder, or below it."""
    unowned: bool = False
    """With `person`, also what names nobody, as the first release's triggers start it."""

    def __post_init__(self) -> None:
        if len(self.search) > limits.SEARCH_CHARACTERS:
            raise LimitExceeded(
                f"The search is over {limits.SEARCH_CHARACTERS} characters. Shorten it."
            )

    @classmethod
    def of(
        cls,
        *,
        project: Project | str | None = None,
        person: str | None = None,
        state: Iterable[str] = (),
        grade: Iterable[str] = (),
        search: str = "",
        children: bool = False,
    ) -> Self:
        """Read a filter as people write it. A blank value filters nothing."""
        states = dict.fromkeys(s for group in _chosen("state", state, STATES) for s in group)
        grades = dict.fromkeys(_chosen("grade", grade, GRADES))
        return cls(project or None, person or None, (*states,), (*grades,), search, children)

    @property
    def project_name(self) -> str | None:
        return self.project.name if isinstance(self.project, Project) else self.project

    @property
    def words(self) -> list[str]:
        return list(dict.fromkeys(folded(self.search).split()))

    def condition(self) -> ColumnElement[bool]:
        table = workflows.c
        status = table.status.in_(self.states) if self.states else true()
        return and_(status, self.in_any_state())

    def in_any_state(self) -> ColumnElement[bool]:
        table, texts = workflows.c, (workflows.c.search_text, workflows.c.search_files)
        parts = [or_(*(func.strpos(text, word) > 0 for text in texts)) for word in self.words]
        if isinstance(self.project, Project):
            parts.append(self.project.condition)
        elif self.project is not None:
            parts.append(table.project == self.project)
        if self.person is not None:
            own = table.person == self.person
            parts.append(own | table.person.is_(None) if self.unowned else own)
        if self.grades:
            parts.append(or_(*(table.grade == grade for grade in self.grades)))
        if self.folder is not None:
            below = func.concat(_root(_ORIGIN), "/")
            parts.append(func.starts_with(below, f"{self.folder.rstrip('/')}/"))
        if not self.children:
            parts.append(table.parent.is_(None))
        return and_(true(), *parts)


class Summary(Value):
    """A workflow as a list shows it. Redacted."""

    run_id: str
    task_id: str
    state: Status
    waiting_for: dict[str, Any] | None = None
    """The slot, machine or other workflow that it lacks."""
    grade: Grade | None
    objective: str
    """Its first 500 characters."""
    project: str
    person: str | None
    workspace: str | None
    """The folder that it was started in. None for a registered workspace."""
    parent_id: str | None
    """For a node or a racer, the workflow that started it."""
    delivery: str | None
    """How the change was delivered, once it has been."""
    branch: str | None
    commit: str | None
    """The one that it put on that branch."""
    pull_request: str | None = None
    changed_files: tuple[str, ...]
    """The first few."""
    file_count: int
    attempt_count: int | None
    tokens: int | None
    cost: CostSummary | None
    cleared: str | None
    """What was last done with its result, such as `applied` or `dismissed`."""
    created_at: str
    updated_at: str


def _query(value: ColumnElement[Any], path: str) -> ColumnElement[Any]:
    return func.jsonb_path_query_array(value, cast(path, JSONPATH), type_=JSONB)


def length(array: ColumnElement[Any]) -> ColumnElement[Any]:
    """Return a JSON array's length, or null for anything else, so one damaged row fails no page."""
    return case((func.jsonb_typeof(array) == "array", func.jsonb_array_length(array)))


def _root(origin: ColumnElement[Any]) -> ColumnElement[Any]:
    """Null for a mirror."""
    return case((origin["mirror"].astext.is_(None), origin["root"].astext))


def _with_work(state: ColumnElement[Any]) -> ColumnElement[Any]:
    """The newest attempt that has any."""
    return _query(state, "$.attempts[*] ? (exists(@.work.tree))")[-1]


def _once(**values: ColumnElement[Any]) -> FromClause:
    """Postgres would compute a value, and decompress its JSON, again for each use of it."""
    named = (value.label(name) for name, value in values.items())
    return select(*named).correlate_except(None).offset(literal_column("0")).lateral()


PROOF = _with_work(workflows.c.state)["verification"]["proof"]
_stored = _once(
    state=workflows.c.state.op("#>", return_type=JSONB)(literal_column("'{}'")),
    origin=_ORIGIN,
)
_STATE, _newest = _stored.c.state, _once(work=_with_work(_stored.c.state)["work"])
_NULL = cast(literal("null"), JSONB)
_FILES = func.coalesce(
    *(func.nullif(_newest.c.work[name], _NULL) for name in ("listed", "redacted")),
    _newest.c.work["changed"],
)
SUMMARIES = select(
    *workflows.c["run_id", "task_id", "grade", "project", "person", "cleared", "pull_request"],
    *workflows.c["created_at", "updated_at"],
    workflows.c.status.label("state"),
    workflows.c.title.label("objective"),
    workflows.c.parent.label("parent_id"),
    _STATE["delivered"]["mode"].astext.label("delivery"),
    _STATE["delivered"]["commit"].astext.label("commit"),
    _stored.c.origin["branch"].astext.label("branch"),
    _root(_stored.c.origin).label("workspace"),
    _query(_FILES, f"$[0 to {NAMED_FILE_COUNT - 1}]").label("changed_files"),
    func.coalesce(length(_FILES), 0).label("file_count"),
    length(_STATE["attempts"]).label("attempt_count"),
    _STATE["tokens"].label("tokens"),
    _STATE["cost"].label("cost"),
).select_from(workflows.join(_stored, true()).join(_newest, true()))


def page(
    connection: Connection, engine: Engine, wanted: Filter, after: str | None, limit: int
) -> Page[Summary]:
    """The workflows that match, newest first."""
    ids = select(workflows.c.run_id).where(wanted.in_any_state())
    # A query for each state: one for several would have to sort every workflow in them.
    queries = [ids.where(workflows.c.status == state) for state in wanted.states] or [ids]
    found = NEWEST_FIRST.page(connection, queries, after, limit).map(lambda row: row["run_id"])
    return found.map(summaries(connection, engine, found.entries).__getitem__)


def summaries(connection: Connection, engine: Engine, ids: Iterable[str]) -> dict[str, Summary]:
    rows = connection.execute(SUMMARIES.where(workflows.c.run_id.in_(list(ids)))).mappings()
    redactor = engine.redactor
    redact = cache(redactor.text)  # most rows share their project, person and folder
    found = {row["run_id"]: _summary(row, redactor, redact) for row in rows}
    unended = [run_id for run_id, each in found.items() if not each.state.final]
    for run_id, wait in waits.of(connection, unended, engine.settings.lease_seconds).items():
        found[run_id] = found[run_id].but(waiting_for=redactor.json(wait.document()))
    return found


def projects(connection: Connection) -> list[str]:
    return _distinct(connection, workflows.c.project)


def people(connection: Connection) -> list[str]:
    return _distinct(connection, workflows.c.person)


def _distinct(connection: Connection, column: Column[str]) -> list[str]:
    """Step through the column's index from value to value, where DISTINCT would read all of it."""
    names = select(func.min(column).label("name")).where(column > "").cte(recursive=True)
    following = select(func.min(column)).where(column > names.c.name).scalar_subquery()
    names = names.union_all(select(following).where(names.c.name.is_not(None)))
    return [name for name in connection.scalars(select(names.c.name)) if name]


def _summary(row: RowMapping, redactor: Redactor, redact: Callable[[str], str]) -> Summary:
    """Relay's own words and numbers are not searched for secrets, which would double its cost."""
    texts = ("objective", "project", "person", "workspace", "branch")
    shown = {
        **row,
        **{name: redact(row[name]) for name in texts if row[name]},
        "changed_files": [redactor.known(name) for name in row["changed_files"] or ()],
        "cost": redactor.json(Cost.model_validate(row["cost"] or {}).document(row["tokens"] or 0)),
        "created_at": timestamp(row["created_at"]),
        "updated_at": timestamp(row["updated_at"]),
    }
    return Summary.model_validate(shown)


def _chosen(what: str, names: Iterable[str], known: Mapping[str, T]) -> list[T]:
    given = [name.strip() for name in ([names] if isinstance(names, str) else names)]
    for name in given:
        if name and name.lower() not in known:
            problem = f"{clip(name, 100)!r} is not known. Give one of {', '.join(known)}."
            raise InvalidInput(f"the {what}", [problem])
    return [known[name.lower()] for name in given if name]
