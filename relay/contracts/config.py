"""`relay.toml`: a workspace's checks, environment and limits. Every key is optional."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field, StrictBool, StrictInt

from relay.base import documents, limits
from relay.base.names import Name
from relay.base.sizes import Size
from relay.contracts.authorization import Flag
from relay.contracts.cost import Dollars
from relay.contracts.scopes import check_scope, tidy
from relay.contracts.values import Command, Count, Seconds, Text, Value
from relay.contracts.waivers import Waiver, WaiverText, parse_all

CONFIG_FILE = "relay.toml"


def shaped(pattern: str, advice: str) -> AfterValidator:
    """A validator that requires a full match of `pattern`. Its error says "must be `advice`"."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} must be {advice}")
        return text

    return AfterValidator(check)


TypedScope = Annotated[Text, AfterValidator(tidy), AfterValidator(check_scope)]
Variable = Annotated[
    Text,
    shaped(
        r"(?!RELAY_)[A-Za-z_]\w*", "a variable's name, such as INDEX_TOKEN, and not Relay's own"
    ),
]
Mount = Annotated[Text, shaped(r"(~/|/).*", "an absolute path, or begin with ~/")]
Host = Annotated[
    Text,
    shaped(r"[A-Za-z0-9.-]+(:\d{1,5})?", "a host name with an optional port, and no https://"),
    AfterValidator(str.lower),
]
Port = Annotated[StrictInt, Field(ge=1024, le=65535)]
Effort = Literal["low", "medium", "high", "xhigh", "max"]


class Table(Value):
    """A value that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid")


class Budget(Table):
    """Caps on a workflow's whole life. An absent one sets no cap at this layer."""

    attempts: Count | None = None
    decisions: Count | None = None
    reviews: Count | None = None
    tokens: Count | None = None
    cost: Dollars | None = None
    seconds: Seconds | None = None
    amendments: Annotated[StrictInt, Field(ge=0)] | None = None
    """How many Relay may start by itself for the task's pull request."""


class Timeouts(Table):
    attempt: Seconds = 3600
    check: Seconds = 1800
    setup: Seconds = 1800
    stall: Seconds = 600


class ProjectCaps(Table):
    """What one attempt, check or `setup` command may use. None can exceed the machine's cap."""

    memory: Size | None = None
    processes: Count | None = None
    disk: Size | None = None


class Secrets(Table):
    setup: tuple[Variable, ...] = ()
    checks: tuple[Variable, ...] = ()
    agent: tuple[Variable, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.setup, *self.checks, *self.agent)


class AgentChoice(Table):
    """What an agent runs with in this project. Absent values are left to its own settings."""

    model: Text | None = None
    effort: Effort | None = None


class ReviewConfig(Table):
    waive: tuple[WaiverText, ...] = ()
    """Binary, lock and generated files that a review may approve without reading."""

    @property
    def waivers(self) -> tuple[Waiver, ...]:
        return parse_all(self.waive, by=CONFIG_FILE)


class Config(Table):
    project: Name | None = None
    checks: tuple[Command, ...] = ()
    reports: tuple[TypedScope, ...] = ()
    """JUnit XML files that the checks write."""
    tests: tuple[TypedScope, ...] = ()
    """Test files, besides those that Relay recognises."""
    code: tuple[TypedScope, ...] = ()
    """Files that are code, although Relay would take them for tests or configuration."""
    prove: StrictBool = False
    retries: Annotated[StrictInt, Field(ge=0, le=limits.RETRY_COUNT)] = 0
    setup: tuple[Command, ...] = ()
    share: tuple[TypedScope, ...] = (".venv", "node_modules")
    history: Annotated[StrictInt, Field(ge=0, le=limits.HISTORY_COMMIT_COUNT)] = 1000
    """How deep a copy's Git history goes. With 0, a copy has no repository."""
    mounts: tuple[Mount, ...] = ()
    forward: tuple[Port, ...] = ()
    hosts: tuple[Host, ...] = ()
    allowed_changes: tuple[TypedScope, ...] | None = None
    forbidden_changes: tuple[TypedScope, ...] = ()
    accept_on_checks: StrictBool = False
    authorization: dict[Flag, StrictBool] = Field(default_factory=dict)
    agents: dict[Text, AgentChoice] = Field(default_factory=dict)
    review: ReviewConfig = Field(default_factory=ReviewConfig)
    secrets: Secrets = Field(default_factory=Secrets)
    budget: Budget = Field(default_factory=Budget)
    timeouts: Timeouts = Field(default_factory=Timeouts)
    caps: ProjectCaps = Field(default_factory=ProjectCaps)

    @property
    def permitted(self) -> frozenset[Flag]:
        return frozenset(f for f, on in {Flag.SHELL: True, **self.authorization}.items() if on)

    @property
    def denied(self) -> frozenset[Flag]:
        return frozenset(flag for flag, on in self.authorization.items() if not on)


def load_config(workspace: Path) -> Config:
    file = workspace / CONFIG_FILE
    if not (file.exists() or file.is_symlink()):
        return Config()
    return read_config(file)


def read_config(file: Path) -> Config:
    document = documents.parse_toml(documents.read(file), str(file))
    return documents.validate(Config, document, str(file))
