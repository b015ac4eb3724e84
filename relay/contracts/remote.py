"""A Git repository that Relay mirrors, so that a server needs no checkout."""

import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, model_validator

from relay.contracts.config import Config, Variable
from relay.contracts.values import Stored, Text, Value, clip

PROTOCOLS = ("https", "http", "ssh", "git", "file")
LOOPBACK = ("localhost", "127.0.0.1", "::1")
SCP_LIKE = re.compile(r"(\w[\w.-]*@)?\w[\w.-]*:(?![:-])[^\s@]+")
NOT_IN_A_REF = re.compile(
    r"^[-+/]|[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|[/.]$|^@?$"
)


def _url(url: str) -> str:
    """Validate a Git URL. Errors never quote it, since it may hold a secret."""
    if "://" in url:
        parts = urlsplit(url)
        if parts.password is not None or (parts.scheme.startswith("http") and parts.username):
            raise ValueError("holds a login; leave it out, and name a token with --token-env")
        has_host = parts.scheme == "file" or re.match(r"\w|\[", parts.netloc)
        fits = has_host and url.partition("://")[0] in PROTOCOLS and not parts.query
    else:
        fits = url.startswith("/") or bool(SCP_LIKE.fullmatch(url))
    if not (fits and url.isprintable()):
        raise ValueError(
            "must be a repository's folder, or a URL such as https://host/team/project.git "
            "or git@host:team/project.git"
        )
    return url


def check_ref(ref: str) -> str:
    if NOT_IN_A_REF.search(ref) or len(ref) > 1000:
        raise ValueError(f"{clip(ref, 80)!r} is no name of a branch, tag or commit, such as main")
    return ref


class Remote(Value):
    name: str
    git: Annotated[Text, AfterValidator(_url)]
    ref: Annotated[Text, AfterValidator(check_ref)] = "HEAD"
    token_env: Variable | None = None
    """The name of the variable that holds the token, which itself is never stored."""
    gh_token: bool = False
    """Whether the token is that of `gh`'s login to the URL's host."""

    @model_validator(mode="after")
    def _guards_its_token(self) -> Self:
        parts = urlsplit(self.git)
        private = parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK)
        if (self.token_env or self.gh_token) and not private:
            raise ValueError(
                f"{'gh_token' if self.gh_token else 'token_env'} needs an https:// URL"
            )
        if self.token_env and self.gh_token:
            raise ValueError("gh_token cannot go with --token-env")
        return self

    @property
    def host(self) -> str:
        """Empty for a folder, and for SSH's short form."""
        return urlsplit(self.git).hostname or ""

    @property
    def root(self) -> str:
        """The path at which a copy of this workspace appears in the sandbox."""
        return f"/workspace/{self.name}"


class Workspace(Stored):
    """A registered workspace. Its `config` comes from the operator, never from a commit."""

    remote: Remote
    config: Config = Config()
