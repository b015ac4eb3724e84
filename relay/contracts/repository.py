"""A repository on GitHub, and how to reach its API."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from relay.contracts.config import shaped
from relay.contracts.remote import LOOPBACK
from relay.contracts.values import Text, Value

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
        rf"^(?:\w+://[^/]+/|[^/]+:/?)({REPOSITORY})$", url.rstrip("/").removesuffix(".git")
    )
    return found[1] if found else None


Variable = Annotated[Text, shaped(r"[A-Za-z_]\w*", "the name of a variable, not its value")]


class Access(Value):
    """How to reach a repository through GitHub's API."""

    repo: Annotated[Text, shaped(REPOSITORY, "an owner and a name, such as acme/shop")]
    token_env: Variable | None = None
    """The variable that holds the token. Without one, `gh` is asked for its token."""
    api_url: Annotated[Text, AfterValidator(_api_url)] = GITHUB_API

    @property
    def token_name(self) -> str:
        return f"the token in {self.token_env}" if self.token_env else "the token of `gh`"

    @property
    def host(self) -> str:
        """The host as `gh` and a clone's URL name it."""
        host = urlsplit(self.api_url).hostname or ""
        hosted = host == "api.github.com" or host.endswith(".ghe.com")
        return host.removeprefix("api.") if hosted else host
