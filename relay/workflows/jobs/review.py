"""The review gate. The review is a run of its own; this job starts it, and sleeps until it ends."""

from dataclasses import replace
from pathlib import Path

from relay.contracts.conversation import ConversationSpec
from relay.contracts.review import Review
from relay.contracts.values import clip, tail
from relay.reviews import history, runs, selection, snapshots
from relay.reviews import store as review_store
from relay.reviews.attachments import Bundle, Guards
from relay.workflows import events
from relay.workflows.jobs.context import Job
from relay.workflows.rules import steering
from relay.workspace.hidden import HiddenTests

STEERED = "The agent was then sent these messages, which change the objective where they differ:"


def run(job: Job) -> None:
    asked = (
        job.spec.run_id,
        job.created_at.timestamp(),
        len(job.state.attempts),
        job.state.reviews,
    )
    key = ":".join(map(str, asked))
    found = job.query(lambda connection: review_store.run_with_key(connection, key))
    run_id = found.progress.id if found else _submit(job, key)

    if ended := runs.wait_for(job, run_id):
        report = ended.report
        review = Review(
            run_id=run_id,
            transport=job.state.reviewer(job.spec),
            summary=report.summary,
            findings=report.findings,
            doubt=report.doubt,
            unread=report.unread or (),
        )
        spent = job.query(lambda connection: review_store.load_run(connection, run_id)).progress
        job.report(events.Reviewed(review=review, tokens=spent.tokens, cost=spent.cost))


def _bundle(job: Job, tree: str) -> Bundle:
    """Its rules come from the snapshot that no agent has changed."""
    spec, origin, root = job.spec, job.spec.origin, Path(job.spec.origin.root)
    job.fetch(*filter(None, (origin.trusted_tree, origin.tree, tree, origin.hidden_tree)))
    waivers = (*spec.config.review.waivers, *spec.waivers, *job.state.waivers)
    bundle = selection.of_trees(
        job.store, origin.tree, tree, root=root, base=origin.trusted_tree, waivers=waivers
    )
    if spec.review_context != "repo":
        return bundle
    hidden = HiddenTests(job.store, origin.hidden_tree).paths
    taken = snapshots.describe(job.store, tree, "repo", Guards(root), hidden=hidden)
    return replace(bundle, snapshot=taken)


def _submit(job: Job, key: str) -> str:
    spec, origin, work = job.spec, job.spec.origin, job.state.work
    assert work
    bundle = _bundle(job, work.tree)
    criteria = "".join(f"\n- {criterion}" for criterion in spec.criteria)
    question = (
        "An agent made this change, and the project's checks pass. Does it meet the objective, "
        f"without defects and without weakening the checks?\n\n"
        f"Objective: {clip(spec.objective, 20_000)}{criteria}"
    )
    if later := "\n\n".join(steering.listed(job.state)):
        question += f"\n\n{STEERED}\n\n{tail(later, 20_000)}"
    if spec.amendment and not spec.amendment.includes_earlier:
        question += f"\n\nIt amends accepted work for: {spec.amendment.earlier_objective}"
    packed = runs.PackedPrompt.of("consult", job.engine.redactor.text(question), bundle)
    packed = _with_history(job, packed)
    conversation = ConversationSpec(
        id=runs.new_id("conv"),
        transport=job.state.reviewer(spec),
        workspace_root=origin.root,
        machine=origin.machine,
        person=spec.person,
        project=spec.project,
        single_run=True,
    )
    request = packed.request(origin.machine, origin.base_urls)
    run_id = job.retry_on_outage(
        lambda: runs.submit(
            job.engine,
            conversation,
            packed,
            request,
            api_confirmed=spec.api_confirmed,
            key=key,
            workflow_id=spec.run_id,
            claim=job.claim,
        )
    )
    job.report(events.ReviewRequested(run_id=run_id, transport=conversation.transport))
    return run_id


def _with_history(job: Job, packed: runs.PackedPrompt) -> runs.PackedPrompt:
    assert job.state.work
    name = f"task {job.spec.run_id} {job.created_at.timestamp()}"
    work = history.Work.in_tree(name, job.spec.project, job.store, job.state.work.tree)
    return job.query(
        lambda connection: history.attached(
            connection, job.store, packed, work, history.of_work(connection, work)
        )
    )
