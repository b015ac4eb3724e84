"""Stores what an attempt has made, at its end or for a checkpoint: its files and its session."""

from collections.abc import Collection
from dataclasses import dataclass

from relay.base.files import printable
from relay.contracts.result import Dropped, Work
from relay.executors.base import Transcript
from relay.proof.pinned import PinnedTests
from relay.store import artifacts
from relay.workflows.jobs.context import Job
from relay.workflows.jobs.steers import Steers
from relay.workflows.state import Session
from relay.workflows.work import in_scope
from relay.workspace import changes, merge
from relay.workspace.copies import Copy
from relay.workspace.hidden import HiddenTests

TAKEN = "has the name of a hidden test"


@dataclass
class AttemptFiles:
    job: Job
    copy: Copy
    provided: Collection[str]
    """The paths of dependencies, which are no part of the work."""
    _last: tuple[str, Work] | None = None

    def collect(self, *, live: bool = False) -> Work:
        """Store the work in the copy. `live` says that the agent is still running."""
        origin = self.job.spec.origin
        capture = self.copy.capture_live if live else self.copy.capture
        captured = capture(origin.tree, origin.ignore_rules, self.provided)
        if not (live and self._last and self._last[0] == captured):
            self._last = captured, keep_in_scope(self.job, captured)
        return self._last[1]


def keep_in_scope(job: Job, captured: str) -> Work:
    """Drop the changes in the `captured` tree that are out of scope, and store the rest."""
    spec, attempt, narrowed_out = job.spec, job.state.attempts[-1], list[Dropped]()
    hidden = HiddenTests(job.store, spec.origin.hidden_tree)
    tree, lost = hidden.put_back(captured, spec.origin.tree)
    pinned = PinnedTests(job.store, spec.origin.pinned_tree)
    tree, undone = pinned.put_back(tree)
    if attempt.narrowing:  # it binds this attempt alone, and takes nothing from earlier ones
        boundary, start = attempt.boundary(spec), pinned.added_to(attempt.start_tree)
        tree, _, narrowed_out = changes.confine(job.store, start, tree, boundary)
    earlier = attempt.work.dropped if attempt.work else ()  # before it was suspended
    taken = (Dropped(path=printable(path), reason=TAKEN) for path in lost)
    dropped = (*earlier, *taken, *undone, *narrowed_out)
    work = in_scope(job.store, spec, tree, job.engine.redactor, job.put, dropped)
    # A tree that is uploaded twice counts as shared, and is not discarded with its checkpoint.
    stored = (attempt.work, attempt.checkpoint.work if attempt.checkpoint else None)
    if work.tree not in [each.tree for each in stored if each]:
        job.upload(work.tree)
    if job.state.landing or spec.amends:  # its copy may have begun with conflict markers
        return work.but(unresolved=merge.with_markers(job.store, spec.origin.tree, work.tree))
    return work


def store_session(job: Job, transcript: Transcript | None, steers: Steers) -> Session | None:
    if transcript is None:
        return None
    checkpoint = job.state.attempts[-1].checkpoint
    file = artifacts.reference(job.spec.run_id, transcript.data)
    session = Session(id=transcript.session_id, file=file, heard=steers.held_by(transcript))
    if not (checkpoint and checkpoint.session == session):
        job.put("session", transcript.data)
    return session
