"""The lists that the API and the pages share, a page at a time. All are redacted."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any

from flask import request
from sqlalchemy import Connection, RowMapping, Select, cast, func, select
from sqlalchemy.dialects.postgresql import JSONB, JSONPATH

from relay.base import limits
from relay.contracts.values import timestamp
from relay.contracts.wait import Wait
from relay.engine import runners
from relay.engine import views as engine_views
from relay.engine.views import Document
from relay.reviews import reports
from relay.reviews import waits as review_waits
from relay.store.artifacts import named
from relay.store.paging import BadCursor, Order, Page
from relay.store.tables import artifacts, attention, conversations, runs, workflows
from relay.workflows import listing
from relay.workflows.listing import Filter
from relay_web.watch.context import BadArgument, engine, redacted

SUPPORTED = cast('$[*] ? (@.evidence_status != "unsupported")', JSONPATH)


def asked_filter(*, children: bool) -> Filter:
    """Read the filter in the request's query."""
    query = request.args
    for name, known in (("state", listing.STATES), ("grade", listing.GRADES)):
        for value in query.getlist(name):
            if value and value.lower() not in known:
                raise BadArgument(name, value, f"Give one of {', '.join(known)}.")
    if len(search := query.get("search", "")) > limits.SEARCH_CHARACTERS:
        raise BadArgument("search", search, f"Give at most {limits.SEARCH_CHARACTERS} characters.")
    return Filter.of(
        project=query.get("project"),
        person=query.get("person"),
        state=query.getlist("state"),
        grade=query.getlist("grade"),
        search=search,
        children=children,
    )


def document(name: str, page: Page[Document]) -> Document:
    return {name: page.entries, "next_cursor": page.next_cursor}


def of_workflows(
    connection: Connection, wanted: Filter, after: str | None, limit: int
) -> Page[Document]:
    with _checked_cursor():
        page = listing.page(connection, engine(), wanted, after, limit)
    return page.map(lambda each: each.model_dump(mode="json"))


def of_runs(connection: Connection, after: str | None, limit: int) -> Page[Document]:
    report, terms = runs.c.progress["outcome"]["report"], conversations.c.terms
    supported = func.jsonb_path_query_array(report["findings"], SUPPORTED, type_=JSONB)
    query = select(
        runs.c.id.label("run_id"),
        runs.c.conversation_id,
        runs.c.workflow_id.label("workflow_run_id"),
        runs.c.request["kind"].astext.label("kind"),
        *(terms[name].astext.label(name) for name in ("transport", "project", "person")),
        runs.c.progress["status"].astext.label("status"),
        runs.c.progress["trouble"]["message"].astext.label("error"),
        report["verdict"].astext.label("verdict"),
        report["summary"].astext.label("summary"),
        listing.length(report["findings"]).label("finding_count"),
        listing.length(supported).label("supported_finding_count"),
        runs.c.created_at,
        runs.c.updated_at,
    ).join(conversations, conversations.c.id == runs.c.conversation_id)
    page = _page(connection, Order(runs.c.created_at, runs.c.id), query, after, limit)
    page = replace(page, entries=reports.with_present_verdicts(connection, page.entries))
    ids = [entry["run_id"] for entry in page.entries]
    return _with_waits(page, review_waits.of(connection, ids, engine().settings.lease_seconds))


def of_attention(connection: Connection, after: str | None, limit: int) -> Page[Document]:
    """Return a page of open Attention, longest waiting first."""
    table = attention.c
    title = select(workflows.c.title).where(workflows.c.run_id == table.run_id)
    query = select(table.attention_id, title.scalar_subquery().label("objective"))
    order = Order(table.created_at, table.attention_id, newest_first=False)
    page = _page(connection, order, query.where(table.resolved_at.is_(None)), after, limit)
    listed = {entry["attention_id"]: entry for entry in page.entries}
    found = redacted(engine_views.attention(connection, table.attention_id.in_(listed)))
    return Page([entry | listed[entry["attention_id"]] for entry in found], page.next_cursor)


def of_artifacts(
    connection: Connection, owner: str, after: str | None, limit: int
) -> Page[Document]:
    table = artifacts.c
    query = select(
        func.concat(named(owner, ""), table.sha256).label("artifact_ref"),
        table.kind,
        func.octet_length(table.data).label("size"),
        table.created_at,
    ).where(table.owner == owner, ~table.private)
    order = Order(table.created_at, table.sha256, newest_first=False)
    return _page(connection, order, query, after, limit)


def of_runners(connection: Connection) -> list[Document]:
    fleet = runners.fleet(connection, engine().settings.lease_seconds)
    return [redacted(member.document()) for member in fleet]


@contextmanager
def _checked_cursor() -> Iterator[None]:
    try:
        yield
    except BadCursor as error:
        advice = "Give the `next_cursor` of the page before."
        raise BadArgument("cursor", error.cursor, advice) from None


def _page(
    connection: Connection,
    order: Order,
    query: Select[*tuple[Any, ...]],
    after: str | None,
    limit: int,
) -> Page[Document]:
    with _checked_cursor():
        return order.page(connection, [query], after, limit).map(_entry)


def _entry(row: RowMapping) -> Document:
    shown: Document = redacted(
        {
            str(name): timestamp(value) if isinstance(value, datetime) else value
            for name, value in row.items()
            if not name.startswith("_")
        }
    )
    return shown


def _with_waits(page: Page[Document], found: Mapping[str, Wait]) -> Page[Document]:
    shown = {run_id: redacted(wait.document()) for run_id, wait in found.items()}
    return page.map(lambda entry: entry | {"waiting_for": shown.get(entry["run_id"])})
