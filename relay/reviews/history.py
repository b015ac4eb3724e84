"""Finds the earlier review of the same work, and packs its findings with the next one."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import Connection

from relay.base import limits
from relay.base.errors import Refused
from relay.contracts.history import History
from relay.contracts.review import Finding
from relay.reviews import dismissals, reports, runs, snapshots
from relay.reviews import store as review_store
from relay.reviews.anchors import Code, digest
from relay.reviews.attachments import Bundle
from relay.reviews.diffs import DIFF_NAME
from relay.reviews.intake import Ask
from relay.reviews.runs import PackedPrompt
from relay.reviews.store import StoredRun
from relay.workspace import patches, project, ranges
from relay.workspace.git import Store
from relay.workspace.snapshot import repository_at

REMEMBERED_RUNS = 20
MOST_SHOWN = 100
FROM_HEAD = re.compile(r"HEAD|@|^\.\.|\.\.$")
"""A range that means other commits on another branch."""


@dataclass(frozen=True)
class Work:
    """What successive reviews are of: a branch, a pull request or a task."""

    name: str | None
    project: str
    has_file: Callable[[str], bool]

    @classmethod
    def in_tree(cls, name: str, project: str, store: Store, tree: str) -> "Work":
        return cls(name, project, store.git.listing(tree).__contains__)

    @classmethod
    def in_folder(cls, root: Path, diff: str | None, project: str, person: str) -> "Work":
        """A person's branch of a project, or a range of its commits."""
        if (git := repository_at(root)) is None:
            where = f"folder {root}"
        else:
            branch = git.text("symbolic-ref", "-q", "HEAD", allow=(0, 1))
            prefix = git.text("rev-parse", "--show-prefix")
            where = f"{branch or git.text('rev-parse', 'HEAD')} {prefix}"
            if diff and ranges.parse(git, diff):
                name = digest(
                    person, project, "range", diff, where if FROM_HEAD.search(diff) else ""
                )
                return cls(name, project, lambda _: True)
        name = digest(person, project, where)
        return cls(name, project, lambda file: os.path.lexists(root / file))


def of_work(connection: Connection, work: Work) -> list[StoredRun]:
    """The latest runs that gave a review of this work, newest first."""
    return review_store.reviews_of(connection, work.name, REMEMBERED_RUNS) if work.name else []


def for_ask(
    connection: Connection, store: Store, packed: PackedPrompt, ask: Ask, person: str
) -> PackedPrompt:
    """Attach the history of a review that a person or an agent asks for."""
    if ask.kind != "consult" or packed.history is not None:
        return packed
    if ask.since and ask.fresh:
        raise Refused("A review cannot both start afresh and be compared with a run. Choose one.")
    root, earlier = packed.bundle.root, []
    work = Work.in_folder(root, ask.diff, project.at(root), person)
    if ask.conversation_id:
        earlier = review_store.reviews_within(connection, ask.conversation_id, REMEMBERED_RUNS)
    follows = next(iter(earlier), None)
    if not (packed.manifest.files or packed.bundle.snapshot):
        work = replace(
            work, name=follows.request.work if follows else None, has_file=lambda _: True
        )
    earlier = [] if ask.fresh else earlier or of_work(connection, work)
    if ask.since:
        earlier.insert(0, _named(connection, ask.since))
    given = dismissals.in_file(ask.dismissals) if ask.dismissals else ()
    return attached(connection, store, packed, work, earlier, given, follows)


def _named(connection: Connection, run_id: str) -> StoredRun:
    stored = review_store.load_run(connection, run_id)
    if stored.progress.outcome.report is None:
        raise Refused(f"{run_id} has given no review to compare with. Name one that has.")
    return stored


def attached(
    connection: Connection,
    store: Store,
    packed: PackedPrompt,
    work: Work,
    earlier: Sequence[StoredRun],
    given: Sequence[Finding] = (),
    follows: StoredRun | None = None,
) -> PackedPrompt:
    """Add what the review is compared with: the first of `earlier`, and the dismissals.

    A follow-up without files of its own is about those of the run that it `follows`.
    """
    dismissed = [*dismissals.of_project(connection, work.project), *given]
    members = review_store.panel_of(connection, earlier[0]) if earlier else []
    left_open = reports.of_review(connection, members, dismissed).left_open if members else ()
    still_open = [_as_dismissed(f, dismissed) for f in left_open[: limits.FINDING_COUNT]]
    older = [
        finding
        for run in earlier[1:]
        if (report := reports.of_run(connection, run, dismissed))
        for finding in report.findings
        if finding.supported
    ]
    known = _others([*dismissed, *older[: limits.FINDING_COUNT]], still_open)

    files = {attachment.name: attachment.data for attachment in packed.bundle.attachments}
    files = files or (runs.citable_files(connection, follows) if follows else {})
    names = {finding.file for finding in (*still_open, *known)}
    if packed.bundle.snapshot and (tree := packed.bundle.snapshot.readable):
        files = snapshots.read(store, tree, sorted(names)) | files
    removed = _removed(files.get(DIFF_NAME, b""))
    gone = {name for name in names - files.keys() if name in removed or not work.has_file(name)}

    # The reviewer learns nothing of a file that it is not sent.
    code, shows_moves = Code(files), _shows_every_move(files, packed.bundle)
    open_ids = {finding.id for finding in still_open}
    also_shown = {f.id: f for f in reversed(known) if f.dismissal and f.id not in open_ids}
    shown = [
        here or finding
        for finding in (*still_open, *also_shown.values())
        if (here := code.follow(finding, finding.file in gone))
        or finding.file in code.names
        or (finding.file in gone and shows_moves and finding.id in open_ids)
    ][:MOST_SHOWN]
    history = History(
        run_ids=tuple(run.progress.id for run in members),
        open=tuple(still_open),
        known=tuple(known),
        gone=tuple(sorted(gone)),
        shown=tuple(finding.id for finding in shown),
        files=tuple(sorted({finding.file for finding in shown})),
        given=tuple(given),
    )
    return packed.after(work.name, history, shown)


def _removed(diff: bytes) -> set[str]:
    """The names that the diff deletes or renames. A file that is only summarised has no modes."""
    return {
        file.old_path or file.path
        for file in patches.files(diff)
        if file.old_path or (file.old_mode and not file.new_mode)
    }


def _shows_every_move(files: Mapping[str, bytes], bundle: Bundle) -> bool:
    """Whether each file is sent whole to which the code of a missing one may have gone."""
    arrivals = (
        file.path
        for file in patches.files(files.get(DIFF_NAME, b""))
        if file.old_path or (file.new_mode and not file.old_mode)
    )
    return (
        DIFF_NAME in files
        and not bundle.omissions
        and not any(file.moved_from or file.change == "added" for file in bundle.unread)
        and all(name in files for name in arrivals)
    )


def _as_dismissed(finding: Finding, dismissed: Sequence[Finding]) -> Finding:
    """Tie a finding to its dismissal, so that no later wording can part them."""
    match = dismissals.covering(finding, dismissed)
    return finding.bare().but(
        lineage=(match or finding).lineage, dismissal=match and match.dismissal
    )


def _others(findings: Iterable[Finding], besides: Sequence[Finding]) -> list[Finding]:
    """Each further wording of a finding, under the one id that its lineage has here."""
    ids = {finding.lineage: finding.id for finding in besides}
    taken, seen, others = set(ids.values()), {(f.id, f.claim) for f in besides}, []
    for finding in findings:
        if finding.lineage not in ids and finding.id in taken:
            continue  # another defect had this id on another branch
        taken.add(name := ids.setdefault(finding.lineage, finding.id))
        if (name, finding.claim) not in seen:
            seen.add((name, finding.claim))
            others.append(finding.bare().but(id=name, dismissal=finding.dismissal))
    return others
