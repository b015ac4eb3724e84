"""The parts of GitHub's payloads that Relay reads. Anyone who can push controls their text."""

from datetime import datetime
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator, Field

from relay.contracts.sources import GitHubSource
from relay.contracts.values import Value

FAILURES = ("failure", "timed_out")
OWN_BRANCHES = "relay/"
Commit = Annotated[str, Field(pattern="^[0-9a-f]{40}$")]


class Repository(Value):
    id: int
    full_name: str = ""


class User(Value):
    login: str
    type: str = "User"


class Label(Value):
    name: str


class Issue(Value):
    """An issue, or a pull request as the routes for issues show it."""

    number: int
    state: str = "open"
    title: str = ""
    body: str | None = None
    html_url: str = ""
    user: User | None = None
    labels: tuple[Label, ...] = ()
    pull_request: object = None
    updated_at: datetime | None = None

    @property
    def is_pull(self) -> bool:
        return self.pull_request is not None


class Post(Value):
    """What someone wrote. `user` is null once the account is deleted."""

    id: int
    body: str | None = None
    user: User | None = None
    html_url: str = ""


class Comment(Post):
    """A comment on an issue or a pull request. One on a diff also has a `path`."""

    created_at: datetime | None = None
    updated_at: datetime | None = None
    path: str | None = None
    line: int | None = None
    original_line: int | None = None
    diff_hunk: str = ""
    commit_id: str | None = None
    in_reply_to_id: int | None = None
    pull_request_review_id: int | None = None


class Review(Post):
    state: Annotated[str, AfterValidator(str.lower)] = ""
    """The API spells it in upper case, and a webhook in lower case."""
    commit_id: str | None = None
    submitted_at: datetime | None = None


class CiRun(Value):
    """A workflow run of GitHub Actions."""

    id: int
    name: str | None = None
    path: str = ""
    conclusion: str | None = None
    head_branch: str | None = None
    head_sha: Commit
    head_repository: Repository | None = None
    html_url: str = ""
    run_attempt: int = 1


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
    title: str = ""
    body: str | None = None
    html_url: str = ""
    user: User | None = None
    updated_at: datetime | None = None
    closed_at: datetime | None = None
    merged_at: datetime | None = None

    @property
    def merged(self) -> bool:
        return self.merged_at is not None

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
    """A webhook's payload with the name of its event, or a polled event in that shape."""

    event: str
    action: str | None = None
    repository: Repository | None = None
    workflow_run: CiRun | None = None
    workflow: CiWorkflow | str | None = None
    pull_request: Pull | None = None
    changes: Changes | None = None
    check_run: Check | None = None
    check_suite: Suite | None = None
    issue: Issue | None = None
    label: Label | None = None
    comment: Comment | None = None
    review: Review | None = None
    sender: User | None = None

    @property
    def number(self) -> int | None:
        """The number of the issue or pull request that this is about."""
        about = self.pull_request or self.issue
        return about.number if about else None

    @property
    def on_pull(self) -> bool:
        return bool(self.pull_request or (self.issue and self.issue.is_pull))

    @property
    def post(self) -> Comment | Review | None:
        """The comment or review, if it is new. An edit asks for nothing."""
        return self.comment or self.review if self.action in ("created", "submitted") else None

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
        if self.pull_request:
            return self.pull_request.base.ref
        found = self.run or (self.check_run.check_suite if self.check_run else self.check_suite)
        return found.head_branch if found else None

    @property
    def from_fork(self) -> bool:
        if self.run:
            head, base = self.run.head_repository, self.repository
            return not (head and base and head.id == base.id)
        if self.pull_request:
            return self.pull_request.from_fork
        return self.issue is None and self.branch is None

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
        """Why `source` ignores this webhook, or None if it does not.

        An issue or a comment on one names no branch and no fork, so its job must check those.
        """
        named = self.repository.full_name if self.repository else ""
        if source.access and named.lower() != source.access.repo.lower():
            return f"It is not about {source.access.repo}."
        if self.issue:
            return None
        if self.from_fork and not source.allow_forks:
            return "It comes from a fork, and the source has no --allow-forks."
        if source.branch and not any(fnmatchcase(self.branch or "", b) for b in source.branch):
            return "Its branch matches no --branch."
        if source.ci_workflow and self.ci_failed and not self.ci_names & set(source.ci_workflow):
            return "It is of no --ci-workflow."
        return None
