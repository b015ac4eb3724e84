"""The JSON API."""

from flask import Blueprint, Response, request

from relay.engine.views import Document, event
from relay.reviews import views as review_views
from relay.reviews import waits as review_waits
from relay.store import artifacts, events
from relay.workflows import store as workflow_store
from relay.workflows import views, waits
from relay_web.watch import artifact_text, lists
from relay_web.watch.context import engine, event_cursor, limit, reading, redacted

blueprint = Blueprint("api", __name__)


@blueprint.get("/health")
def health() -> Document:
    """Report that the server is up. Postgres is not checked: its outage is no reason to restart."""
    return {"ok": True, "service": "gpt-relay-watch"}


@blueprint.get("/workflows")
def list_workflows() -> Document:
    wanted = lists.asked_filter(children=True)
    with reading() as connection:
        page = lists.of_workflows(connection, wanted, request.args.get("after"), limit())
    return lists.document("workflows", page)


@blueprint.get("/workflows/<run_id>")
def workflow(run_id: str) -> Document:
    with reading() as connection:
        wait = waits.of_one(connection, run_id, engine().settings.lease_seconds)
        view = views.workflow(connection, run_id, engine().redactor, limit(), wait)
        envelope = view["receipt"] and workflow_store.load(connection, run_id).envelope
    shown = dict(redacted(view))
    # An envelope holds the receipt in base64, where no secret can be redacted.
    return shown | {"envelope": envelope if shown["receipt"] == view["receipt"] else None}


@blueprint.get("/workflows/<run_id>/events")
def list_events(run_id: str) -> Document:
    cursor = event_cursor(request.args.get("after"))
    with reading() as connection:
        task_id = workflow_store.load(connection, run_id).spec.task_id
        rows = events.after(connection, run_id, cursor, limit())
    return {
        "events": redacted([event(row, task_id) for row in rows]),
        "next_cursor": str(rows[-1].cursor if rows else cursor),
    }


@blueprint.get("/workflows/<run_id>/artifacts")
def list_artifacts(run_id: str) -> Document:
    with reading() as connection:
        workflow_store.load(connection, run_id)
        page = lists.of_artifacts(connection, run_id, request.args.get("after"), limit())
    return lists.document("artifacts", page)


@blueprint.get("/artifacts/<owner>/<sha256>")
def artifact(owner: str, sha256: str) -> Response:
    reference = artifacts.named(owner, sha256)
    with reading() as connection:
        text, is_whole = artifact_text.of(connection, reference, engine().redactor)
    headers = {"Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox"}
    if not is_whole:
        headers["Relay-Truncated"] = "true"
    return Response(text, mimetype="text/plain", headers=headers)


@blueprint.get("/attention")
def list_attention() -> Document:
    with reading() as connection:
        page = lists.of_attention(connection, request.args.get("after"), limit())
    return lists.document("attention", page)


@blueprint.get("/runs")
def list_runs() -> Document:
    with reading() as connection:
        page = lists.of_runs(connection, request.args.get("after"), limit())
    return lists.document("runs", page)


@blueprint.get("/runs/<run_id>")
def run(run_id: str) -> Document:
    with reading() as connection:
        wait = review_waits.of_one(connection, run_id, engine().settings.lease_seconds)
        found = review_views.show(connection, run_id, engine().redactor, wait)
    return {"run": redacted(found.document())}


@blueprint.get("/runners")
def list_runners() -> Document:
    with reading() as connection:
        return {"runners": lists.of_runners(connection)}
