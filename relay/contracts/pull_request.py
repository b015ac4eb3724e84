"""Where a workflow's pull request goes, and what it answers."""

from relay.contracts.repository import Access
from relay.contracts.values import Value


class FailedRun(Value):
    """The CI run that a fix answers."""

    name: str
    commit: str
    url: str = ""


class PullTarget(Value):
    """A workflow that has one delivers a branch. Once that is pushed, a system job proposes it."""

    access: Access
    base: str = ""
    """The branch to merge into. If it is left empty, the snapshot settles it."""
    title: str | None = None
    """Default: the objective's first line."""
    source: str | None = None
    """The GitHub source that started the work. Nothing is posted while it is disabled."""
    issue: int | None = None
    failed_run: FailedRun | None = None
    follow: bool = True
    """Whether review comments and failed CI become amendments."""
