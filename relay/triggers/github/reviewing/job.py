"""Reviews a pull request's newest commit, posts each finding once, and keeps one summary."""

from functools import cache

from sqlalchemy import Connection

from relay.base.errors import Refused
from relay.contracts.conversation import ConversationSpec
from relay.contracts.github import Pull
from relay.contracts.review import Finding
from relay.contracts.sources import Rules
from relay.contracts.waivers import Waiver, waivable
from relay.reviews import diffs, evidence, history, runs
from relay.reviews import store as review_store
from relay.reviews.service import ReviewService
from relay.reviews.views import Run
from relay.store import registry
from relay.triggers import subject
from relay.triggers.context import SystemJob
from relay.triggers.github import api, posting
from relay.triggers.github.reviewing import packing, posted, state, text
from relay.triggers.github.reviewing.state import COMMANDS, Commands, Input, Progress
from relay.triggers.github.source import source_or_finish
from relay.triggers.machine import ProblemReported
from relay.workspace import patches
from relay.workspace.git import store_of

KIND = state.REVIEW
ACTIONS = ("opened", "reopened", "synchronize", "ready_for_review", "converted_to_draft", "closed")
SUMMARY = "review"
FINDINGS = "findings"
"""One key for every run: a lost post may hold the findings of the next commit's review too."""
DAY = 24 * 3600
MOST_REMEMBERED = 50


def enqueue(delivery: SystemJob, source: str, rules: Rules, pull: Pull) -> str:
    """Start or restart the pull request's system job. Return the outcome as a sentence."""
    spec = Input(source=source, rules=rules, number=pull.number).spec(KIND)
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
        if ended.result is None:
            return _report_failed_review(job, ended)
        if _has_new_waivers(job, ended):
            progress = job.notes(Progress)
            job.save_notes(progress.but(run_id=None, round=progress.round + 1))
            return job.sleep(0)
        return _post(job, github, pull, ended)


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
        progress.but(
            commit=wanted, run_id=known, round=progress.round + 1, failed=False, reviewed=reviewed
        )
    )


def _submit(job: SystemJob, rules: Rules, pull: Pull) -> str:
    assert rules.review_pulls
    progress, settings = job.notes(Progress), job.settings
    key = f"{job.spec.id}:{pull.head.sha}:{progress.round}"
    if found := job.query(lambda connection: review_store.run_with_key(connection, key)):
        run_id = found.progress.id
    else:
        name, machine = job.input(Input).source, settings.home.machine_id
        source = job.query(lambda connection: registry.get(connection, registry.Kind.SOURCE, name))
        packed = _pack(job, pull, source.project or "")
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
                claim=job.claim,
            )
        )
    job.save_notes(progress.but(run_id=run_id))
    return run_id


def _pack(job: SystemJob, pull: Pull, project: str) -> runs.PackedPrompt:
    given, store = job.input(Input), store_of(job.settings.home)
    packed, tree = packing.pack(job, given.rules, pull, _waivers(job))
    work = history.Work.in_tree(given.work, project, store, tree)
    return job.query(
        lambda connection: history.attached(
            connection, store, packed, work, state.reviews(connection, given)
        )
    )


def _waivers(job: SystemJob) -> tuple[Waiver, ...]:
    given = job.input(Input)
    notes = job.query(lambda connection: state.notes(connection, given, COMMANDS, Commands))
    return notes.waivers


def _has_new_waivers(job: SystemJob, ended: Run) -> bool:
    """A waiver is an input of a review, so one that came later takes another."""
    unread = waivable(ended.report.unread)
    return bool(unread) and any(w.covers(file) for w in _waivers(job) for file in unread)


def _post(job: SystemJob, github: api.GitHub, pull: Pull, ended: Run) -> None:
    _take_over_request(job)
    unposted = cache(lambda: _unposted(job, github, pull, ended))
    if any(finding.counts for finding in ended.report.findings):
        posting.once(
            job,
            FINDINGS,
            lambda: None if unposted() else True,
            lambda: _post_findings(job, github, pull, ended, unposted()),
        )
    mention = job.input(Input).rules.mention
    said = text.summary(ended.report, ended.id, pull.head.sha, mention)
    summary = posting.comment(job, github, pull.number, SUMMARY, said)
    if summary and (progress := job.notes(Progress)).shown != ended.id:
        job.save_notes(progress.but(shown=ended.id, shown_at=summary.updated_at))
    return job.finish(f"Posted {ended.id}.")


def _take_over_request(job: SystemJob) -> None:
    """A review that the first release sent may still take effect."""
    if since := job.notes(Progress).posting_since:
        job.save_notes(job.notes(posting.Writes).but(unanswered={FINDINGS: since}))
        job.save_notes(job.notes(Progress).but(posting_since=None))


def _unposted(job: SystemJob, github: api.GitHub, pull: Pull, ended: Run) -> list[Finding]:
    """GitHub is asked, since a finding may be old and yet never have been posted."""
    on_github = posted.read(job, github, pull.number)
    return [f for f in ended.report.findings if f.counts and f not in on_github]


def _post_findings(
    job: SystemJob, github: api.GitHub, pull: Pull, ended: Run, findings: list[Finding]
) -> bool:
    path = f"pulls/{pull.number}/reviews"
    in_hunks = job.query(lambda connection: _in_hunks(connection, ended))
    try:
        github.call("POST", path, text.review(findings, ended.id, pull.head.sha, in_hunks))
    except api.Unprocessable:  # GitHub's hunks can differ from Git's, and one miss voids them all
        github.call("POST", path, text.review(findings, ended.id, pull.head.sha, ()))
    return True


def _report_failed_review(job: SystemJob, ended: Run) -> None:
    """Open an Attention.

    The review may have been billed, so only a person or a new event resends it.
    """
    reason = f"{ended.id} gave no review, so nothing is posted. {ended.error or ''}".strip()
    job.report(ProblemReported(reason=reason))
    job.save_notes(job.notes(Progress).but(failed=True))
    job.sleep(DAY, problem=reason)


def _in_hunks(connection: Connection, ended: Run) -> set[text.Line]:
    diff = runs.files(connection, ended.conversation_id, ended.attachment_manifest)[diffs.DIFF_NAME]
    lines = patches.read(evidence.lines_of(diff))
    return {(line.file, line.line) for line in lines if line.marker in (" ", "+")}
