"""The dashboard. A page is a row of sections, which live.js swaps as they change."""

from contextlib import suppress

from flask import Blueprint, Response, abort, make_response, render_template, request
from sqlalchemy import Connection, select

from relay.base import limits
from relay.base.errors import NotFound
from relay.contracts.proof import Proof
from relay.contracts.review import Report
from relay.proof import display
from relay.reviews import runs
from relay.reviews import store as review_store
from relay.reviews.evidence import lines_of
from relay.reviews.views import show
from relay.store.registry import Kind
from relay.store.tables import owners
from relay.triggers import views as trigger_views
from relay.workflows import store as workflow_store
from relay.workflows import views
from relay.workflows.state import Status
from relay_web.watch import drawing, excerpts, lists, proof, timeline
from relay_web.watch.context import BadArgument, engine, reading, redacted

blueprint = Blueprint("pages", __name__)

OVERVIEW_ROWS, PAGE = 10, 50
FILTERS = {
    "all": [],
    "working": [status for status in Status if status.working],
    "waiting": [status for status in Status if not (status.working or status.final)],
    **{status.lower(): [status] for status in Status if status.final},
}


@blueprint.get("/")
def overview() -> str:
    with reading() as connection:
        found = {
            "attention": lists.of_attention(connection, None, OVERVIEW_ROWS // 2),
            "workflows": lists.of_workflows(connection, None, OVERVIEW_ROWS),
            "reviews": lists.of_runs(connection, None, OVERVIEW_ROWS // 2),
            "runners": lists.of_runners(connection),
            "schedules": redacted(trigger_views.documents(connection, Kind.SCHEDULE)),
            "sources": redacted(trigger_views.documents(connection, Kind.SOURCE)),
        }
    return render_template("overview.html", **found)


@blueprint.get("/ui/attention")
def list_attention() -> str:
    with reading() as connection:
        page = lists.of_attention(connection, request.args.get("after"), PAGE)
    return render_template("attention.html", attention=page)


@blueprint.get("/ui/workflows")
def list_workflows() -> str:
    if (shown := request.args.get("show", "all")) not in FILTERS:
        raise BadArgument("filter", shown, f"Give one of {', '.join(FILTERS)}.")
    with reading() as connection:
        page = lists.of_workflows(connection, request.args.get("after"), PAGE, FILTERS[shown])
    return render_template("workflows.html", workflows=page, filters=FILTERS, shown=shown)


@blueprint.get("/ui/reviews")
def list_reviews() -> str:
    with reading() as connection:
        page = lists.of_runs(connection, request.args.get("after"), PAGE)
    return render_template("reviews.html", reviews=page)


@blueprint.get("/ui/workflows/<run_id>")
def workflow(run_id: str) -> Response:
    redactor, patch = engine().redactor, None
    with reading() as connection:
        nodes = workflow_store.load(connection, run_id).state.open_nodes
        version = _version(connection, run_id, *nodes)
        found = workflow_store.load(connection, run_id)
        view = views.workflow(connection, run_id, redactor, 0)
        view["timeline"] = timeline.document(connection, found)
        if work := found.state.work:
            with suppress(NotFound):  # pruned
                patch = excerpts.read_head(connection, work.patch, limits.SHOWN_PATCH)
    files, cut = excerpts.diff(patch, redactor) if patch else ([], False)
    diff = {"files": files, "cut": cut, "patch": work.patch if work and patch else None}
    drawn = drawing.draw(view["nodes"]) if view["nodes"] else None
    view = redacted(view)
    proved = Proof.model_validate(view["result"]["proof"])
    for entry in view["attention"]:
        entry["message"] = display.question(entry["message"], proved)
    page = render_template(
        "workflow.html", **view, proof=proof.document(proved), diff=diff, drawing=drawn
    )
    return _versioned(page, version)


@blueprint.get("/ui/reviews/<run_id>")
def review(run_id: str) -> Response:
    files: dict[str, bytes] = {}
    with reading() as connection:
        stored = review_store.load_run(connection, run_id)
        version = _version(connection, stored.conversation_id)
        run = show(connection, run_id, engine().redactor)
        if run.result and run.result.findings:
            with suppress(NotFound):  # pruned
                files = runs.citable_files(connection, stored)
    page = render_template(
        "review.html",
        run=redacted(run.model_dump(mode="json")),
        places=redacted([finding.place for finding in run.report.findings]),
        cited=_cited(run.report, files),
        workflow_id=stored.workflow_id,
    )
    return _versioned(page, version)


def _cited(report: Report, files: dict[str, bytes]) -> list[list[excerpts.Line]]:
    """Return each finding's lines as they were sent; none for an unsupported finding."""
    names = {finding.evidence.file for finding in report.findings if finding.supported}
    lines = {n: list(excerpts.without_keys(lines_of(files[n]))) for n in names & files.keys()}
    return [
        excerpts.cited(lines.get(f.evidence.file, ()), f.evidence, engine().redactor)
        if f.supported
        else []
        for f in report.findings
    ]


def _version(connection: Connection, *shown: str) -> str:
    """Return the page's ETag, made of event cursors, or abort with 304 if the reader has it.

    Nothing changes without an event.
    """
    query = select(owners.c.cursor).where(owners.c.id.in_(shown)).order_by(owners.c.id)
    version = "-".join(map(str, connection.scalars(query)))
    if request.if_none_match.contains_weak(version):
        abort(_versioned("", version, 304))
    return version


def _versioned(page: str, version: str, status: int = 200) -> Response:
    response = make_response(page, status)
    response.set_etag(version, weak=True)
    return response
