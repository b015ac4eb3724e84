"""Reviews a pull request's newest commit, and posts that review once."""

from datetime import datetime

from pydantic import Field
from sqlalchemy import Connection

from relay.base.errors import Refused
from relay.contracts.conversation import ConversationSpec
from relay.contracts.github import Pull
from relay.contracts.sources import Rules
from relay.contracts.values import Stored
from relay.engine.routing import CONTROL
from relay.reviews import diffs, evidence, runs
from relay.reviews import store as review_store
from relay.reviews.service import ReviewService
from relay.reviews.views import Run
from relay.store import database, formats, registry
from relay.triggers import subject
from relay.triggers.context import SystemJob
from relay.triggers.github import api, comments, pull_packing
from relay.triggers.github.source import source_or_finish
from relay.triggers.machine import ProblemReported, SystemJobSpec, system_job_id
from relay.workspace import patches

KIND = "pull"
ACTIONS = ("opened", "reopened", "synchronize", "ready_for_review", "converted_to_draft", "closed")
SETTLE_SECONDS = 3 * api.SECONDS
DAY = 24 * 3600
MOST_REMEMBERED = 50


class Input(Stored):
    source: str
    rules: Rules
    number: int


class Progress(Stored):
    commit: str | None = None
    run_id: str | None = None
    round: int = 0
    failed: bool = False
    posting_since: datetime | None = None
    reviewed: dict[str, str] = Field(default_factory=dict)
    """The runs of earlier commits, to which a force-push may return."""


def enqueue(delivery: SystemJob, source: str, rules: Rules, pull: Pull) -> str:
    """Start or restart the pull request's system job. Return the outcome as a sentence."""
    spec = SystemJobSpec(
        id=system_job_id(KIND, f"{source}:{pull.number}"),
        title=f"The review of pull request {pull.number} of {rules.repo}",
        queue=CONTROL,
        order=formats.dump(Input(source=source, rules=rules, number=pull.number)),
    )
    delivery.commit(lambda batch: subject.put(batch, spec))
    return f"{spec.id} takes it up."


def run(job: SystemJob) -> None:
    """Review the newest commit. Deliveries come in any order, so the API is asked which that is."""
    given = job.input(Input)
    if source_or_finish(job, given.source) is None:
        return None
    with api.connect(job, given.rules) as github:
        pull = Pull.model_validate(github.call("GET", f"pulls/{given.number}"))
        _supersede(job, pull)
        if pull.state != "open" or pull.draft:
            return job.finish("It is closed, or a draft.")
        try:
            run_id = job.notes(Progress).run_id or _submit(job, given.rules, pull)
        except Refused as error:
            return job.finish(str(error))
        if (ended := runs.wait_for(job, run_id)) is None:
            return None
        return (
            _post(job, github, pull, ended) if ended.result else _report_failed_review(job, ended)
        )


def _supersede(job: SystemJob, pull: Pull) -> None:
    """Give up the review of an older commit, and a failed one once a person says to try again."""
    progress = job.notes(Progress)
    wanted = pull.head.sha if pull.state == "open" and not pull.draft else None
    if progress.commit == wanted and not (progress.failed and job.state.attention is None):
        return
    reviewed = dict(list(progress.reviewed.items())[-MOST_REMEMBERED:])
    if run_id := progress.run_id:
        reviews = ReviewService(job.engine, "relay", await_runner=lambda: None)
        if job.retry_on_outage(lambda: reviews.cancel(run_id)).result:
            if wanted is None:
                return  # if it is reopened as it is, this review stands
            reviewed[str(progress.commit)] = run_id
    known = reviewed.get(wanted or "")
    job.save_notes(
        Progress(commit=wanted, run_id=known, round=progress.round + 1, reviewed=reviewed)
    )


def _submit(job: SystemJob, rules: Rules, pull: Pull) -> str:
    assert rules.review_pulls
    progress, settings = job.notes(Progress), job.settings
    key = f"{job.spec.id}:{pull.head.sha}:{progress.round}"
    if found := job.query(lambda connection: review_store.run_with_key(connection, key)):
        run_id = found.progress.id
    else:
        packed, machine = pull_packing.pack(job, rules, pull), settings.home.machine_id
        name = job.input(Input).source
        source = job.query(lambda connection: registry.get(connection, registry.Kind.SOURCE, name))
        conversation = ConversationSpec(
            id=runs.new_id("conv"),
            transport=rules.review_pulls,
            workspace_root=packed.manifest.workspace_root,
            machine=machine,
            person=source.person,
            project=source.project,
            single_run=True,
        )
        request = packed.request(machine, settings.base_urls())
        run_id = job.retry_on_outage(
            lambda: runs.submit(
                job.engine,
                conversation,
                packed,
                request,
                api_confirmed=rules.api_confirmed,
                key=key,
            )
        )
    job.save_notes(progress.but(run_id=run_id))
    return run_id


def _post(job: SystemJob, github: api.GitHub, pull: Pull, ended: Run) -> None:
    progress, path = job.notes(Progress), f"pulls/{pull.number}/reviews"
    now = job.query(database.now)
    if any(comments.marker(ended.id) in (posted["body"] or "") for posted in github.each(path)):
        return job.finish(f"Posted {ended.id}.")
    since = progress.posting_since
    if since and (left := SETTLE_SECONDS - (now - since).total_seconds()) > 0:
        return job.sleep(left)  # a request that got no answer may still take effect
    in_hunks = job.query(lambda connection: _in_hunks(connection, ended))
    job.save_notes(progress.but(posting_since=job.query(database.now)))
    try:
        github.call("POST", path, comments.review(ended.report, ended.id, pull.head.sha, in_hunks))
    except api.Unprocessable:  # GitHub's hunks can differ from Git's, and one miss voids them all
        github.call("POST", path, comments.review(ended.report, ended.id, pull.head.sha, ()))
    return job.finish(f"Posted {ended.id}.")


def _report_failed_review(job: SystemJob, ended: Run) -> None:
    """Open an Attention.

    The review may have been billed, so only a person or a new event resends it.
    """
    reason = f"{ended.id} gave no review, so nothing is posted. {ended.error or ''}".strip()
    job.report(ProblemReported(reason=reason))
    job.save_notes(job.notes(Progress).but(failed=True))
    job.sleep(DAY, problem=reason)


def _in_hunks(connection: Connection, ended: Run) -> set[comments.Line]:
    diff = runs.files(connection, ended.conversation_id, ended.attachment_manifest)[diffs.DIFF_NAME]
    lines = patches.read(evidence.lines_of(diff))
    return {(line.file, line.line) for line in lines if line.marker in (" ", "+")}
