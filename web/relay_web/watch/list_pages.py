"""The inbox, and the pages that list workflows, reviews and Attention."""

from dataclasses import replace

from flask import render_template, request, url_for
from sqlalchemy import Connection

from relay.engine.views import Document
from relay.store.paging import Page
from relay.store.registry import Kind
from relay.triggers import inbox
from relay.triggers import views as trigger_views
from relay.triggers.github.following import service as following
from relay.workflows import listing
from relay.workflows.listing import Filter
from relay_web.watch import lists
from relay_web.watch.actions import offers
from relay_web.watch.context import LARGEST_PAGE, BadArgument, engine, limit, reading, redacted

PAGE = 50
STATES = ("working", "waiting", "paused", "completed", "failed", "cancelled")
FILTER_ARGUMENTS = ("search", "project", "person", "state", "grade")


def overview() -> str:
    wanted = lists.asked_filter(children=False)
    shown = limit() if request.args.get("limit") else PAGE
    found = inbox.read(engine(), wanted, shown)
    offers.expect(engine(), found.ids)
    with reading() as connection:
        rest = {
            "others": _other_matches(connection, wanted, found),
            "choices": _choices(connection),
            "runners": lists.of_runners(connection),
            "triggers": redacted(
                trigger_views.documents(connection, Kind.SCHEDULE)
                + trigger_views.documents(connection, Kind.SOURCE)
            ),
            "pulls": redacted(following.documents(connection)),
        }
    query = _query()
    longer = url_for("pages.overview", **query, limit=LARGEST_PAGE)
    return render_template(
        "inbox.html", inbox=found, query=query, longer=shown < LARGEST_PAGE and longer, **rest
    )


def list_attention() -> str:
    with reading() as connection:
        page = lists.of_attention(connection, request.args.get("after"), PAGE)
    return render_template("attention.html", attention=page)


def list_workflows() -> str:
    wanted, query = lists.asked_filter(children=True), _query()
    if (shown := request.args.get("show", "all")) not in ("all", *STATES):
        raise BadArgument("filter", shown, f"Give one of all, {', '.join(STATES)}.")
    if shown != "all" and not wanted.states:
        wanted, query = replace(wanted, states=listing.STATES[shown]), query | {"state": [shown]}
    with reading() as connection:
        page = lists.of_workflows(connection, wanted, request.args.get("after"), PAGE)
        choices = _choices(connection)
    return render_template("workflows.html", workflows=page, query=query, choices=choices)


def list_reviews() -> str:
    with reading() as connection:
        page = lists.of_runs(connection, request.args.get("after"), PAGE)
        people = listing.people(connection)
    return render_template("reviews.html", reviews=page, people=people)


def _query() -> Document:
    """The filter as it stands in the address, without its blank fields."""
    given = {name: [v for v in request.args.getlist(name) if v] for name in FILTER_ARGUMENTS}
    return {name: values for name, values in given.items() if values}


def _choices(connection: Connection) -> Document:
    return {
        "project": redacted(listing.projects(connection)),
        "person": redacted(listing.people(connection)),
        "state": STATES,
        "grade": ("proven", "unproven", "altered", "none"),
    }


def _other_matches(connection: Connection, wanted: Filter, found: inbox.Inbox) -> Page[Document]:
    """A search also finds what has left the inbox, so that nobody has to search twice."""
    if not wanted.words:
        return Page([], None)
    listed = found.ids
    page = lists.of_workflows(connection, replace(wanted, children=True), None, PAGE)
    return replace(page, entries=[each for each in page.entries if each["run_id"] not in listed])
