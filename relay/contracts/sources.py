"""What a source watches, and what it starts."""

from typing import Annotated, Any, Literal

from relay.contracts.config import shaped
from relay.contracts.conversation import Context, Transport
from relay.contracts.launch import Launch, Placement
from relay.contracts.repository import Access, Variable
from relay.contracts.spec import Folder
from relay.contracts.values import Stored, Text

POLL_SECONDS = 30
MENTION = "/relay"  # an @name would notify whoever has that account


class FileSource(Stored):
    type: Literal["file"] = "file"
    path: str
    placement: Placement

    @property
    def when(self) -> str:
        return f"{self.path} changes"

    def shown(self) -> dict[str, Any]:
        return {"path": self.path, "workspace": self.placement.workspace}


class GitSource(Stored):
    type: Literal["git"] = "git"
    place: Folder | str
    launch: Launch | None = None

    @property
    def when(self) -> str:
        return "a new commit"

    def shown(self) -> dict[str, Any]:
        path = self.place.root if isinstance(self.place, Folder) else None
        task = self.launch.title if self.launch else None
        return {"path": path, "workspace": path or self.place, "task": task}


class Rules(Access):
    """What a GitHub source starts."""

    workspace: str
    mention: Annotated[Text, shaped(r"[@/]\w[\w-]{0,38}", "a word such as /relay or @a-bot")] = (
        MENTION
    )
    fix: Launch | None = None
    issue_task: Launch | None = None
    labels: tuple[Text, ...] = ()
    """Each asks for `issue_task`, as a mention does."""
    review_pulls: Transport | None = None
    pull_context: Context = "files"
    api_confirmed: bool = False
    prove_pulls: bool = False

    @property
    def access(self) -> Access:
        return Access(repo=self.repo, token_env=self.token_env, api_url=self.api_url)


class Poll(Access):
    seconds: float = POLL_SECONDS


class GitHubSource(Stored):
    type: Literal["github"] = "github"
    secret_env: Variable | None = None
    """Without it, the source takes no webhooks."""
    poll: Poll | None = None
    workflow: str | None = None
    branch: tuple[Text, ...] = ()
    ci_workflow: tuple[Text, ...] = ()
    allow_forks: bool = False
    rules: Rules | None = None

    @property
    def access(self) -> Access | None:
        return self.poll or self.rules

    @property
    def when(self) -> str:
        if self.poll is None:
            return f"GitHub calls{f' about {self.rules.repo}' if self.rules else ''}"
        polled = f"{self.poll.repo} is polled every {self.poll.seconds:g} s"
        return f"{polled}, and GitHub calls" if self.secret_env else polled

    def shown(self) -> dict[str, Any]:
        own = self.model_dump(mode="json", exclude={"type", "rules"})
        if self.rules is None:
            return own
        launches = {"task": self.rules.fix, "issue_task": self.rules.issue_task}
        titles = {name: launch and launch.title for name, launch in launches.items()}
        return own | self.rules.model_dump(mode="json", exclude={"fix"}) | titles
