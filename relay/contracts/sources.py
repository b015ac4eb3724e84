"""What a source watches, and what it starts."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator

from relay.contracts.config import shaped
from relay.contracts.conversation import Transport
from relay.contracts.launch import Launch, Placement
from relay.contracts.remote import LOOPBACK
from relay.contracts.spec import Folder
from relay.contracts.values import Stored, Text, Value

GITHUB_API = "https://api.github.com"
REPOSITORY = r"(?!\.+/)[\w.-]+/(?!\.+$)[\w.-]+"


def _api_url(url: str) -> str:
    parts = urlsplit(url)
    private = parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK)
    if not (private and parts.hostname and url.isprintable()) or parts.username or parts.query:
        raise ValueError("must be an https:// URL with no login, such as https://host/api/v3")
    return url.rstrip("/")


def repository_of(url: str) -> str | None:
    """The owner and name in a clone URL."""
    found = re.search(
        rf"^(?:\w+://[^/]+/|[^/]+:)({REPOSITORY})$", url.rstrip("/").removesuffix(".git")
    )
    return found[1] if found else None


Variable = Annotated[Text, shaped(r"[A-Za-z_]\w*", "the name of a variable, not its value")]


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


class Rules(Value):
    """What a GitHub source starts, and how it reaches the repository."""

    workspace: str
    repo: Annotated[Text, shaped(REPOSITORY, "an owner and a name, such as acme/shop")]
    token_env: Variable
    api_url: Annotated[Text, AfterValidator(_api_url)] = GITHUB_API
    fix: Launch | None = None
    review_pulls: Transport | None = None
    api_confirmed: bool = False


class GitHubSource(Stored):
    type: Literal["github"] = "github"
    secret_env: Variable
    workflow: str | None = None
    branch: tuple[Text, ...] = ()
    ci_workflow: tuple[Text, ...] = ()
    allow_forks: bool = False
    rules: Rules | None = None

    @property
    def when(self) -> str:
        return f"GitHub calls{f' about {self.rules.repo}' if self.rules else ''}"

    def shown(self) -> dict[str, Any]:
        own = self.model_dump(mode="json", exclude={"type", "rules"})
        if self.rules is None:
            return own
        task = self.rules.fix.title if self.rules.fix else None
        return own | self.rules.model_dump(mode="json", exclude={"fix"}) | {"task": task}
