"""The parts of GitHub's payloads that Relay reads. Anyone who can push controls their text."""

from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import Field

from relay.contracts.sources import GitHubSource
from relay.contracts.values import Value

FAILURES = ("failure", "timed_out")
OWN_BRANCHES = "relay/"
Commit = Annotated[str, Field(pattern="^[0-9a-f]{40}$")]


class Repository(Value):
    id: int
    full_name: str = ""


class CiRun(Value):
    """A workflow run of GitHub Actions."""

    id: int
    name: str | None = None
    path: str = ""
    conclusion: str | None = None
    head_branch: str | None = None
    head_sha: Commit
    head_repository: Repository | None = None


class CiWorkflow(Value):
    """A GitHub Actions workflow. Its name differs from its runs' if it sets `run-name`."""

    name: str = ""


class Changes(Value):
    base: object = None


class Pointer(Value):
    ref: str
    sha: Commit
    repo: Repository | None = None


class Pull(Value):
    number: int
    state: str
    draft: bool = False
    head: Pointer
    base: Pointer

    @property
    def from_fork(self) -> bool:
        """Whether the head is in another repository, or in a deleted fork, whose `repo` is null."""
        return not (self.head.repo and self.base.repo and self.head.repo.id == self.base.repo.id)


class Suite(Value):
    conclusion: str | None = None
    head_branch: str | None = None
    """Null for a push to a fork."""


class Check(Value):
    name: str = ""
    conclusion: str | None = None
    check_suite: Suite = Suite()


class Hook(Value):
    """A webhook's payload, with the name of its event."""

    event: str
    action: str | None = None
    repository: Repository | None = None
    workflow_run: CiRun | None = None
    workflow: CiWorkflow | str | None = None
    pull_request: Pull | None = None
    changes: Changes | None = None
    check_run: Check | None = None
    check_suite: Suite | None = None

    @property
    def run(self) -> CiRun | None:
        return self.workflow_run if self.event == "workflow_run" else None

    @property
    def pull(self) -> Pull | None:
        return self.pull_request if self.event == "pull_request" else None

    @property
    def ci_failed(self) -> bool:
        check = self.check_run or self.check_suite if self.event.startswith("check_") else None
        outcome = self.run or check
        return self.action == "completed" and outcome is not None and outcome.conclusion in FAILURES

    @property
    def branch(self) -> str | None:
        """The branch that CI ran on, or that a pull request would be merged into."""
        if self.pull:
            return self.pull.base.ref
        found = self.run or (self.check_run.check_suite if self.check_run else self.check_suite)
        return found.head_branch if found else None

    @property
    def from_fork(self) -> bool:
        if self.run:
            head, base = self.run.head_repository, self.repository
            return not (head and base and head.id == base.id)
        return self.pull.from_fork if self.pull else self.branch is None

    @property
    def retargeted(self) -> bool:
        return self.action == "edited" and bool(self.changes and self.changes.base)

    @property
    def ci_names(self) -> set[str | None]:
        if self.run is None:
            return set()
        declared = self.workflow.name if isinstance(self.workflow, CiWorkflow) else None
        return {declared, self.run.name, self.run.path.partition("@")[0].rpartition("/")[2]}

    def objection(self, source: GitHubSource) -> str | None:
        """Why `source` ignores this webhook, or None if it does not."""
        named = self.repository.full_name if self.repository else ""
        if source.rules and named.lower() != source.rules.repo.lower():
            return f"It is not about {source.rules.repo}."
        if self.from_fork and not source.allow_forks:
            return "It comes from a fork, and the source has no --allow-forks."
        if source.branch and not any(fnmatchcase(self.branch or "", b) for b in source.branch):
            return "Its branch matches no --branch."
        if source.ci_workflow and self.ci_failed and not self.ci_names & set(source.ci_workflow):
            return "It is of no --ci-workflow."
        return None
