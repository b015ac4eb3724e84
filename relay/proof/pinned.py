"""Pinned tests: a review's confirmed tests, which a change must bring unchanged, and pass.

The base that the change is graded against has them too. They then count as old tests, so a
change that skips them, or gets round them by configuration, is `altered`.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from relay.base.files import printable
from relay.contracts.result import Dropped
from relay.contracts.values import listing
from relay.environment.context import Environment
from relay.proof.report import Outcome
from relay.proof.reproducing import NewTestFile
from relay.proof.runs import Run, Runs
from relay.workspace import changes
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.git import Entry, Store

PINNED = "is a test of the review, which must pass unchanged"


@dataclass(frozen=True)
class PinnedTests:
    store: Store
    tree: str | None
    """A tree of the pinned files alone, or None if there are none."""

    @classmethod
    def of(cls, environment: Environment) -> "PinnedTests":
        return cls(environment.store, environment.origin.pinned_tree)

    @cached_property
    def paths(self) -> dict[str, Entry]:
        return self.store.entries(self.tree) if self.tree else {}

    def added_to(self, tree: str) -> str:
        edits = [Change(path, NO_ENTRY, entry) for path, entry in self.paths.items()]
        return changes.applied(self.store, tree, edits) if edits else tree

    def put_back(self, tree: str) -> tuple[str, list[Dropped]]:
        """Undo what an agent did to the pinned files, and list those."""
        restored = self.added_to(tree)
        edited = self.store.differing(tree, restored) if restored != tree else []
        return restored, [Dropped(path=printable(path), reason=PINNED) for path in edited]

    def noted_in(self, runs: Runs) -> Runs:
        """Say whether a pinned test fails, which is never a known failure, or did not run."""
        outcomes = self._outcomes(runs.after)
        lacking = [path for path, seen in outcomes.items() if seen != {Outcome.PASSED}]
        if lacking and runs.after.passed and not runs.problem:
            runs = replace(
                runs,
                problem=f"The checks did not run and pass the review's {listing(lacking)}.",
            )
        return replace(runs, pinned_fails=bool(lacking))

    def pass_already(self, before: Run) -> str | None:
        """A sentence, if there are pinned tests and none of them needs a change."""
        outcomes = self._outcomes(before)
        if outcomes and all(seen == {Outcome.PASSED} for seen in outcomes.values()):
            return (
                f"The review's tests in {listing([*outcomes])} pass without any change, so the "
                "findings may have been fixed since."
            )
        return None

    def _outcomes(self, run: Run) -> dict[str, set[Outcome]]:
        """Over all tries: one that passes only at the second has not passed."""
        reports = (each.report for check in run.checks for each in check.tries)
        ran = [t for report in reports for t in report.tests if t.outcome is not Outcome.SKIPPED]
        return {f.path: {test.outcome for test in ran if f.holds(test)} for f in self._files}

    @cached_property
    def _files(self) -> list[NewTestFile]:
        read = self.store.read
        return [NewTestFile(path, read(entry.blob).decode()) for path, entry in self.paths.items()]
