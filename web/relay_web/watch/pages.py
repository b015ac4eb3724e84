"""The dashboard. A page is a row of sections, which live.js swaps as they change."""

from flask import Blueprint, render_template, request

from relay.store.registry import Kind
from relay.triggers import views as trigger_views
from relay.workflows.state import Status
from relay_web.watch import detail_pages, lists
from relay_web.watch.change.pages import part
from relay_web.watch.context import BadArgument, reading, redacted

blueprint = Blueprint("pages", __name__)
blueprint.add_url_rule("/ui/workflows/<run_id>", view_func=detail_pages.workflow)
blueprint.add_url_rule("/ui/reviews/<run_id>", view_func=detail_pages.review)
blueprint.add_url_rule("/ui/changes/<owner>/<sha256>/<int:file>/<int:part>", view_func=part)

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
