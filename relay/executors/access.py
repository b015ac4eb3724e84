"""How an agent program reaches its model: by the user's subscription login, or by a key."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from relay.base.errors import Unavailable
from relay.base.settings import Settings, secret_variable
from relay.executors.login import Login
from relay.gateway.model_api import Api, Credential, checked_key

if TYPE_CHECKING:
    from relay.executors.base import Assignment
    from relay.gateway.server import Gateway

HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:[ -~\t]*", re.ASCII)


@dataclass(frozen=True)
class Access:
    """The API that an agent calls, and with what."""

    api: Api
    base_url: str
    api_key: str | None = field(default=None, repr=False)
    """None with a login, and for a server that needs none."""
    login: Login | None = None
    problem: str | None = None
    """Why no call may be made, with the fix."""
    key_source: str | None = None
    """Where the user sets the key, if not in the API's own variable."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The user's own, for every call."""
    query: Mapping[str, str] = field(default_factory=dict, repr=False)
    variables: Mapping[str, str] = field(default_factory=dict)
    """Those that commands pass on to a running stack, each with the name that it has there."""

    def reading(self, names: Iterable[str]) -> "Access":
        """With variables whose values, like a key, are meant only for this server."""
        stored = {name: secret_variable(self.base_url.rstrip("/"), name) for name in names}
        return replace(self, variables={**self.variables, **stored})

    def value_of(self, name: str, settings: Settings) -> str | None:
        """One of `variables`: as a command passed it on, or else as this process has it."""
        own_url = os.environ.get(self.api.url_variable) or self.api.default_url
        fits = own_url == getattr(settings, f"{self.api.vendor}_base_url")
        own = os.environ.get(name) if fits else None
        return settings.home.variables().get(self.variables[name], own)

    def or_login(self, login: Login, prefer_keys: bool, elsewhere: str = "") -> "Access":
        """Use the login, unless the user prefers this key or names another server.

        `elsewhere` is for a user whose login may be in a place where Relay cannot use it.
        """
        if self.is_vendors and not (prefer_keys and self.api_key) and login.tokens():
            return replace(self, api_key=None, login=login, problem=login.problem())
        if self.api_key:
            return self
        form, key = login.form, self.api.key_variable
        problem = (
            f"{form.program} needs a login or a key. "
            + (elsewhere or f"Run `{form.sign_in}`")
            + f", or set {key}."
            if self.is_vendors
            else f"{form.program} needs a key, since a login goes to no other server. Set {key}, "
            f"or use a login by setting {self.api.url_variable} to {self.api.default_url}."
        )
        return replace(self, problem=problem)

    @property
    def kind(self) -> str:
        return "login" if self.login else "key"

    @property
    def is_vendors(self) -> bool:
        """Whether calls go to the vendor's own server."""
        return self.is_at(self.api.default_url)

    def is_at(self, url: str) -> bool:
        return self.base_url.rstrip("/") == url.rstrip("/")

    def gateway(self, assignment: "Assignment") -> "Gateway":
        """A gateway with the key, not yet serving. Raises Unavailable if no call could succeed."""
        from relay.gateway.server import Gateway  # loads the HTTP client

        if self.problem:
            raise Unavailable(self.problem)
        api, key, source = self.api, self.api_key, self.key_source or self.api.key_variable
        headers = {name.lower(): value for name, value in self.headers.items()}
        if key:
            headers[api.key_header] = api.key_format.format(checked_key(key, source))
        credential = Credential(headers, key, f"Set a valid {source}.")
        return Gateway(api, self.base_url, credential, assignment.budget, assignment.watchdog.feed)


def checked_headers(headers: Mapping[str, object], source: str) -> dict[str, str]:
    """Without those that are empty. Raises Unavailable for one that HTTP cannot carry."""
    given = {name.strip(): str(value).strip() for name, value in headers.items() if value}
    if not all(HEADER.fullmatch(f"{name}:{value}") for name, value in given.items()):
        raise Unavailable(f"{source} has a header whose name or value HTTP does not allow.")
    return given


def unsupported(program: str, what: str, source: object, fix: str) -> Unavailable:
    return Unavailable(
        f"{source} has {program} use {what}, which Relay cannot do. "
        f"So that your code goes nowhere else, the agent does not start. {fix}"
    )
