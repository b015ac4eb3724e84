"""The page of one workflow, and that of one review."""

import zlib
from contextlib import suppress

from flask import Response, render_template
from sqlalchemy import Connection, select

from relay.base.errors import NotFound
from relay.contracts.proof import Proof
from relay.contracts.review import Report, tally
from relay.contracts.wait import Wait
from relay.proof import display
from relay.reviews import dismissals, runs
from relay.reviews import store as review_store
from relay.reviews import waits as review_waits
from relay.reviews.views import show
from relay.store.tables import owners
from relay.workflows import store as workflow_store
from relay.workflows import views, waits
from relay_web.watch import citations, drawing, proof, timeline, versions
from relay_web.watch.change import index
from relay_web.watch.change.pages import section
from relay_web.watch.context import engine, reading, redacted


def workflow(run_id: str) -> Response:
    redactor, change = engine().redactor, None
    with reading() as connection:
        nodes = workflow_store.load(connection, run_id).state.open_nodes
        wait = waits.of_one(connection, run_id, engine().settings.lease_seconds)
        version = _version(connection, wait, run_id, *nodes)
        found = workflow_store.load(connection, run_id)
        view = views.workflow(connection, run_id, redactor, 0, wait)
        view["timeline"] = timeline.document(connection, found)
        if work := found.state.work:
            with suppress(NotFound):  # pruned
                change = index.load(connection, work.patch, redactor)
    shown = change if change and change.files else None
    diff = {
        "change": shown,
        "section": shown and section(shown, run_id),
        "pruned": work and not change,
    }
    drawn = drawing.draw(view["nodes"]) if view["nodes"] else None
    view = redacted(view)
    proved = Proof.model_validate(view["result"]["proof"])
    for entry in view["attention"]:
        entry["message"] = display.question(entry["message"], proved)
    page = render_template(
        "workflow.html", **view, proof=proof.document(proved), diff=diff, drawing=drawn
    )
    return versions.response(page, version)


def review(run_id: str) -> Response:
    files: dict[str, bytes] = {}
    with reading() as connection:
        stored = review_store.load_run(connection, run_id)
        wait = review_waits.of_one(connection, run_id, engine().settings.lease_seconds)
        asked = review_store.load(connection, stored.conversation_id).spec
        dismissed = dismissals.version(connection, asked.project or "")
        version = _version(connection, wait, stored.conversation_id, more=dismissed)
        run = show(connection, run_id, engine().redactor, wait)
        if run.result and run.result.findings:
            with suppress(NotFound):  # pruned
                files = runs.citable_files(connection, stored)
    page = render_template(
        "review.html",
        run=redacted(run.model_dump(mode="json")),
        places=redacted([finding.place for finding in run.report.findings]),
        standings=[finding.standing for finding in run.report.findings],
        progress=run.report.progress,
        earlier=redacted(_earlier(run.report)),
        tally=tally(run.report.findings),
        asked=redacted({"person": asked.person, "project": asked.project}),
        cited=citations.of(run.report, files, engine().redactor),
        tests=citations.tests(run.report, engine().redactor),
        can_be_fixed=run.status.final and run.report.has_confirmed,
        workflow_id=stored.workflow_id,
    )
    return versions.response(page, version)


def _earlier(report: Report) -> dict[str, list[dict[str, object]]]:
    groups = report.since.groups if report.since else {}
    return {
        title: [finding.model_dump(mode="json") | {"place": finding.place} for finding in findings]
        for title, findings in groups.items()
    }


def _version(connection: Connection, wait: Wait | None, *shown: str, more: str = "") -> str:
    """Return the page's ETag, made of event cursors, or abort with 304 if the reader has it.

    Only what the subject waits for, and what `more` stands for, changes without an event.
    """
    query = select(owners.c.cursor).where(owners.c.id.in_(shown)).order_by(owners.c.id)
    version = "-".join(map(str, connection.scalars(query)))
    version += f"-{zlib.crc32(wait.text.encode()):x}" if wait else ""
    return versions.unless_known(version + more)
