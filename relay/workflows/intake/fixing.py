"""Turns a review's findings into a task, which their confirmed tests must prove."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import Connection

from relay.base import limits
from relay.base.errors import LimitExceeded, Refused
from relay.contracts.config import CONFIG_FILE, load_config
from relay.contracts.fix import Fix
from relay.contracts.review import Finding, Severity
from relay.contracts.spec import Options
from relay.contracts.values import listing
from relay.engine.steps import Engine
from relay.proof import new_files
from relay.reviews import diffs, panel, snapshots
from relay.reviews import store as review_store
from relay.reviews.anchors import Code
from relay.reviews.attachments import Guards
from relay.reviews.reproduction import answer
from relay.reviews.store import StoredRun
from relay.reviews.views import show
from relay.store import artifacts
from relay.workflows.intake import fixing_text, submission
from relay.workflows.intake.submission import Draft
from relay.workspace import project
from relay.workspace.git import Store, store_of


@dataclass(frozen=True)
class _Review:
    """One run, or a panel's."""

    runs: Sequence[StoredRun]
    project: str | None
    findings: Sequence[Finding]
    files: dict[str, bytes]
    """The tests in its answers, by their hash."""

    @property
    def id(self) -> str:
        return self.runs[0].progress.id

    @property
    def root(self) -> Path:
        return Path(self.runs[0].request.manifest.workspace_root)


def prepare(
    engine: Engine,
    run_id: str,
    chosen: Sequence[str],
    folder: Path,
    options: Options,
    confines: Sequence[Path] | None = None,
) -> Draft:
    """Check the task and snapshot its workspace. `chosen` are ids of findings, or their starts."""
    with engine.database.begin() as connection:
        review = _load(engine, connection, run_id)
    root = _workspace(review, folder)
    Guards(root, confines=confines).confine(root)
    findings, notices = _select(_seen_from(root, review), chosen)
    place = submission.folder_at(root, engine.settings)
    objective = fixing_text.objective(review.id, findings)
    checked = submission.check(objective, place, _options(review, root, options), engine.settings)
    draft = submission.take_snapshot(checked, place, engine.settings)
    store = store_of(engine.settings.home)
    notices += _about_the_tree(store, draft, review, findings, were_chosen=bool(chosen))
    return _with_findings(store, draft, review, findings, notices)


def _load(engine: Engine, connection: Connection, run_id: str) -> _Review:
    named = review_store.load_run(connection, run_id)
    if named.request.kind != "consult":
        raise Refused(f"{run_id} is no review, so it has no findings.")
    if named.workflow_id:
        raise Refused(
            f"{run_id} reviewed the change of {named.workflow_id}. Reply to that task, or use "
            f"`relay amend {named.workflow_id}`."
        )
    members = review_store.panel_of(connection, named)
    shown = [show(connection, member.progress.id, engine.redactor) for member in members]
    for run in shown:
        if not run.status.final:
            raise Refused(
                f"{run.id} is {run.status}. `relay conversation show {run.id} --wait` waits."
            )
    if not any(run.result for run in shown):
        raise Refused(f"{run_id} gave no review. {shown[0].report.doubt}")
    files = dict[str, bytes]()
    for member in members:
        if member.request.reproduce and (outcome := member.progress.outcome).report:
            text = artifacts.get(connection, str(outcome.answer), private=True).decode()
            files |= answer.files(text)
    reports = {run.receipt.provider.value: run.report for run in shown}
    report = panel.merge(reports) if members[1:] else shown[0].report
    name = review_store.load(connection, named.conversation_id).spec.project
    return _Review(members, name, report.findings, files)


def _workspace(review: _Review, folder: Path) -> Path:
    """The one that was reviewed, another clone of its project, or a project in a folder of it."""
    reviewed, here = project.find_workspace(review.root), project.find_workspace(folder)
    is_part = _is_part(here, review) and not review.files  # tests need the checks that ran them
    if here != reviewed and not is_part and (name := project.at(here)) != review.project:
        raise Refused(
            f"{review.id} reviewed the project {review.project or review.root}, but this is the "
            f"project {name}. Run it there."
        )
    if (here / CONFIG_FILE).exists():
        return here
    top = diffs.repository_root(here)
    return reviewed if reviewed.is_dir() and diffs.repository_root(reviewed) == top else top


def _is_part(folder: Path, review: _Review) -> bool:
    top = diffs.repository_root
    return folder.is_relative_to(review.root) and top(folder) == top(review.root)


def _seen_from(root: Path, review: _Review) -> _Review:
    """With the findings' paths from the task's workspace, and without those that lie outside it."""
    start = root if _is_part(root, review) else project.find_workspace(review.root)

    def moved(finding: Finding) -> Finding:
        file = os.path.relpath(review.root / finding.file, start)
        if finding.changed_file:
            return finding.but(changed_file=file)
        return finding.but(evidence=finding.evidence.but(file=file))

    findings = (moved(f) if f.supported else f for f in review.findings)
    return replace(review, findings=[f for f in findings if not f.file.startswith("../")])


def _select(review: _Review, chosen: Sequence[str]) -> tuple[list[Finding], list[str]]:
    """The findings to fix, and a notice of the serious ones that are left out unasked."""
    serious = [finding for finding in review.findings if finding.blocks_at(Severity.HIGH)]
    if chosen:
        return list({f.id: f for f in (_named(review, typed) for typed in chosen)}.values()), []
    findings = [finding for finding in serious if not finding.is_unconfirmed]
    if not findings:
        others = [fixing_text.named(f) for f in review.findings if f.blocks_at(Severity.INFO)]
        why = "none of its serious findings was confirmed" if serious else "no finding is serious"
        hint = f" --finding takes any of these: {listing(others, 20)}." if others else ""
        raise Refused(f"{review.id} leaves nothing to fix: {why}.{hint}")
    left = [fixing_text.named(finding) for finding in serious if finding.is_unconfirmed]
    notice = f"Left out, as no test confirmed them: {listing(left, 20)}. --finding takes any."
    return findings, [notice] if left else []


def _named(review: _Review, typed: str) -> Finding:
    found = [f for f in review.findings if typed and f.id.startswith((typed, f"f_{typed}"))]
    if len(found) != 1:
        known = listing([fixing_text.named(finding) for finding in found or review.findings], 20)
        count = "several findings" if found else "no finding"
        raise Refused(f"{typed!r} names {count} of {review.id}. It has: {known or 'none'}.")
    if not found[0].blocks_at(Severity.INFO):
        why = "was dismissed" if found[0].supported else "is unsupported"
        raise Refused(f"The finding {found[0].id} {why}, so it cannot be fixed.")
    return found[0]


def _options(review: _Review, root: Path, given: Options) -> Options:
    """Unless checks are given, the project's run, and those by which the tests were confirmed."""
    plan = review.runs[0].request.reproduce
    own = plan.given_checks if plan else ()
    checks = given.check or ((*load_config(root).checks, *own) if own else ())
    return given.but(check=checks, prove=given.prove is not False)


def _with_findings(
    store: Store, draft: Draft, review: _Review, findings: Sequence[Finding], notices: list[str]
) -> Draft:
    if not draft.policy.checks:
        raise Refused(f"A fix is proven by checks. Pass --check, or put `checks` in {CONFIG_FILE}.")
    paths, files = dict[str, str](), dict[str, bytes]()
    entries = store.entries(draft.origin.tree)
    for finding in findings:
        if test := finding.reproduction and finding.reproduction.pinnable:
            data = review.files[test.sha256]
            blob = store.write(data)
            others = [path for path, entry in entries.items() if entry.blob != blob]
            others += [path for path, taken in files.items() if taken != data]
            path = new_files.free_path(test.path, others)
            is_misnamed = path != test.path and path.endswith(".java")  # it is its class's name
            if not (is_misnamed or new_files.clashes(path, data, files)):
                paths[finding.id], files[path] = path, data
    _check_scope(draft, [path for path in files if path not in entries])
    context = fixing_text.context(findings, paths)
    if len(context) > limits.PROMPT_CHARACTERS:
        raise LimitExceeded("The findings are too long for one task. Choose some with --finding.")
    fix = Fix(
        reviews=tuple(run.progress.id for run in review.runs),
        findings=tuple(finding.id for finding in findings),
        tests=tuple(files),
    )
    pinned = new_files.added(store, store.git.text("mktree"), files) if files else None
    return replace(
        draft,
        policy=draft.policy.but(context=context),
        fix=fix,
        origin=draft.origin.but(pinned_tree=pinned),
        notices=(*draft.notices, *notices, *fixing_text.notices(findings, paths)),
    )


def _check_scope(draft: Draft, tests: Sequence[str]) -> None:
    """A model named these files, so they never widen what the task may change."""
    for path in tests:
        if objection := draft.policy.boundary.objection(path):
            hint = f" Add --allow {path}." if draft.options.allow else ""
            raise Refused(f"The review's test {path} is part of the fix, but is {objection}.{hint}")


def _about_the_tree(
    store: Store, draft: Draft, review: _Review, findings: Sequence[Finding], *, were_chosen: bool
) -> Iterator[str]:
    """Raises Refused if the task would start from other code than the findings are about."""
    tree, reviewed = draft.origin.tree, review.runs[0].request.snapshot
    code = Code(snapshots.read(store, tree, (finding.file for finding in findings)))
    lacking = [
        fixing_text.named(finding)
        for finding in findings
        if finding.anchor and not (finding.anchor.removed or code.follow(finding, False))
    ]
    start = "the last commit" if draft.origin.commit else "the working tree"
    absent = f"The task starts from {start}, which lacks the code of {listing(lacking, 20)}."
    if len(lacking) == len(findings) and not were_chosen:
        remedy = "Commit it, check" if draft.origin.commit else "Check"
        raise Refused(
            f"{absent} {remedy} out the branch that was reviewed, or review again. "
            "--finding takes any all the same."
        )
    if lacking:
        yield absent
    if review.files and reviewed and reviewed.tree != tree:
        yield "The files have changed since the review. A test that passes by now proves nothing."
