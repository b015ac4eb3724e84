"""Finds what a person means by an id, the start of one, or `last`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, and_, exists, func, or_, select, true

from relay.base.errors import InvalidInput, NotFound, Refused
from relay.base.files import printable
from relay.contracts.values import clip
from relay.store.tables import attention, conversations, owners, runs, workflows
from relay.workflows import projects
from relay.workflows.projects import Project

LAST = "last"
LISTED_COUNT = 10
Condition = ColumnElement[bool]


@dataclass(frozen=True)
class Match:
    id: str
    about: str = ""
    """A line by which a person knows it."""


@dataclass(frozen=True)
class Kind:
    """One kind of id."""

    name: str
    prefix: str
    """How its ids begin, which may be left out."""
    id: ColumnElement[str]
    query: Select[*tuple[Any, ...]]
    """Selects the id and a description, newest first."""
    is_own: Callable[[str, Project], Condition]
    """Selects what a person has started in a project."""

    def matches(self, connection: Connection, condition: Condition, limit: int) -> list[Match]:
        rows = connection.execute(self.query.where(condition).limit(limit))
        return [Match(row[0], clip(" ".join(row[1].split()), 60)) for row in rows]

    def beginning(self, text: str) -> Condition:
        """A node's or a racer's id begins with its parent's, which is then the one meant."""
        own = _begins(self.id, self.prefix, text)
        if self.id is workflows.c.run_id:
            return own & ~_begins(func.coalesce(workflows.c.parent, ""), self.prefix, text)
        if self.id is attention.c.attention_id:
            return own | _begins(attention.c.run_id, WORKFLOW.prefix, text)
        return own


def _begins(column: ColumnElement[str], prefix: str, text: str) -> Condition:
    return or_(*(column.startswith(each, autoescape=True) for each in (text, prefix + text)))


def _own_workflow(person: str, project: Project) -> Condition:
    """The first release recorded no person."""
    return project.condition & (func.coalesce(workflows.c.person, person) == person)


def _own_conversation(person: str, project: Project) -> Condition:
    terms = conversations.c.terms
    here = terms["workspace_root"].astext == printable(str(project.root))
    is_gate = exists().where(
        _gates.c.conversation_id == conversations.c.id, _gates.c.workflow_id.is_not(None)
    )
    is_own = func.coalesce(terms["person"].astext, person) == person
    return and_(is_own, or_(here, terms["project"].astext == project.name), ~is_gate)


_gates, _transport = runs.alias("gates"), conversations.c.terms["transport"].astext
WORKFLOW = Kind(
    "workflow",
    "W-",
    workflows.c.run_id,
    select(workflows.c.run_id, workflows.c.title).order_by(workflows.c.created_at.desc()),
    lambda person, project: _own_workflow(person, project) & workflows.c.parent.is_(None),
)
ATTENTION = Kind(
    "open Attention",
    "ATT-",
    attention.c.attention_id,
    select(attention.c.attention_id, func.coalesce(workflows.c.title, attention.c.message))
    .outerjoin(workflows, workflows.c.run_id == attention.c.run_id)
    .where(attention.c.resolved_at.is_(None))
    .order_by(attention.c.created_at.desc()),
    _own_workflow,
)
RUN = Kind(
    "run",
    "run_",
    runs.c.id,
    select(runs.c.id, func.concat_ws(", ", _transport, runs.c.progress["status"].astext))
    .join(conversations, conversations.c.id == runs.c.conversation_id)
    .order_by(runs.c.created_at.desc()),
    _own_conversation,
)
CONVERSATION = Kind(
    "conversation",
    "conv_",
    conversations.c.id,
    select(conversations.c.id, func.concat(_transport)).order_by(conversations.c.updated_at.desc()),
    _own_conversation,
)
KINDS = {"workflow": WORKFLOW, "attention": ATTENTION, "run": RUN, "conversation": CONVERSATION}


def resolve(
    connection: Connection, kinds: Sequence[Kind], text: str, person: str, folder: Path
) -> Match:
    """Return the one thing of these kinds that `text` names. `last` is of the first kind.

    A whole id comes back as it is, and so does text that matches nothing, for its user to refuse.
    """
    if not text or _is_whole(connection, kinds, text):
        return Match(text)
    if text == LAST:
        return _last(connection, kinds[0], person, projects.at(folder))
    if ATTENTION in kinds and (asked := _asked_by(connection, text)):
        return _only(asked, text)
    for kind in kinds:
        for found in kind.matches(connection, kind.id == kind.prefix + text, 1):
            return found
    # `ATT-$UNSET` is no prefix, even while only one Attention is open.
    kinds = [
        k for k in kinds if not (k.prefix.startswith(text) or WORKFLOW.prefix.startswith(text))
    ]
    begun = [m for k in kinds for m in k.matches(connection, k.beginning(text), LISTED_COUNT + 1)]
    if all(_is_another_number(match.id, text) for match in begun):
        return Match(text)
    return _only(begun, text)


def suggest(
    connection: Connection, kind: Kind, text: str, person: str, folder: Path, limit: int
) -> list[Match]:
    """What `text` could go on to be. With none, the person's own in the folder's project."""
    if text:
        return kind.matches(connection, kind.beginning(text), limit)
    own = kind.matches(connection, kind.is_own(person, projects.at(folder)), limit)
    return own or kind.matches(connection, true(), limit)


def _is_another_number(found: str, text: str) -> bool:
    """`BILL-21` is a task of its own, and not the start of `BILL-212`."""
    ends_in_number = re.search(r"(?<!^W)(?<!^ATT)-\d+$", text)
    return bool(ends_in_number and re.search(rf"{re.escape(text)}\d+\b", found))


def _is_whole(connection: Connection, kinds: Sequence[Kind], text: str) -> bool:
    """An Attention that is answered counts, since the same answer may be given twice."""
    columns = [kind.id for kind in kinds]
    if ATTENTION not in kinds:  # also a system job's, which has events
        columns.append(owners.c.id)
    return bool(connection.scalar(select(or_(*(exists().where(c == text) for c in columns)))))


def _last(connection: Connection, kind: Kind, person: str, project: Project) -> Match:
    """It is the same workflow in every command, so an answer goes to the one that was just read."""
    if kind is ATTENTION:
        return _only(_asked_by(connection, _last(connection, WORKFLOW, person, project).id), LAST)
    is_own = kind.is_own(person, project)
    if not (found := kind.matches(connection, is_own, 1)):
        raise NotFound(
            f"`{LAST}` names nothing: {person} has no {kind.name} in the project {project.name}. "
            "`relay list --all` shows every project."
        )
    if kind is WORKFLOW:  # a trigger may have started one without the person's knowing
        by_hand = is_own & workflows.c.terms["trigger"].astext.is_(None)
        found += [each for each in kind.matches(connection, by_hand, 1) if each not in found]
    return _only(found, LAST)


def _asked_by(connection: Connection, text: str) -> list[Match]:
    """The open Attention of the workflow with this whole id, or of its nodes."""
    named = select(workflows.c.run_id, workflows.c.status).where(
        workflows.c.run_id.in_([text, WORKFLOW.prefix + text])
    )
    if (row := connection.execute(named.order_by(workflows.c.run_id != text)).first()) is None:
        return []
    asks = or_(workflows.c.run_id == row.run_id, workflows.c.parent == row.run_id)
    if found := ATTENTION.matches(connection, asks, LISTED_COUNT + 1):
        return found
    raise Refused(f"{row.run_id} is {row.status}, and has no open Attention.")


def _only(found: Sequence[Match], text: str) -> Match:
    if len(found) == 1:
        return found[0]
    lines = [f"{match.id}  {match.about}" for match in found[:LISTED_COUNT]]
    more = ["and more"] if len(found) > LISTED_COUNT else []
    raise InvalidInput(f"{text!r} could be any of these", [*lines, *more])
