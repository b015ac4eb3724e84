"""All that the rest of Relay knows of an executor.

Every command imports the descriptors, so they import their executor's code only when it is used.
"""

import itertools
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relay.base.errors import RelayError, Unavailable
from relay.base.settings import Settings
from relay.contracts.values import clip
from relay.engine.routing import Offer

if TYPE_CHECKING:
    from relay.executors.access import Access
    from relay.executors.base import Executor

LOCAL_CAPABILITIES = (
    *("local.shell", "local.test", "local.build", f"platform.{sys.platform}", "cancel"),
    *("network", "credentials", "git.commit", "git.push"),
)
AGENT_CAPABILITIES = (*LOCAL_CAPABILITIES, "session.resume", "structured_output")
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


@dataclass(frozen=True)
class Program:
    """An outside program: `default` on the PATH, unless the environment variable names another."""

    variable: str
    default: str

    def configured(self, settings: Settings) -> str:
        """The name or path to look for."""
        given = settings.variables().get(self.variable) or settings.environment().get(self.variable)
        return given or self.default

    def find(self, settings: Settings) -> str:
        """Its absolute path. Raises Unavailable if it is not installed."""
        if found := shutil.which(name := self.configured(settings)):
            return os.path.abspath(found)
        raise Unavailable(f"`{name}` was not found. Install it, or set {self.variable}.")

    def in_full(self, value: str) -> str | None:
        """A value of the variable that means the same on any PATH, if the program is found."""
        return os.path.abspath(found) if (found := shutil.which(value)) else None


class CommandLine(Program):
    """A program whose variable holds a command, as in `NAME=value program argument`."""

    def configured(self, settings: Settings) -> str:
        with suppress(Unavailable):
            return self.split(settings)[1][0]
        return self.default

    def split(self, settings: Settings) -> tuple[dict[str, str], list[str]]:
        """Its variables, and the program with its arguments. No shell runs it."""
        return self._split(super().configured(settings))

    def in_full(self, value: str) -> str | None:
        with suppress(Unavailable):
            variables, (name, *arguments) = self._split(value)
            if found := super().in_full(name):
                return shlex.join([*map("=".join, variables.items()), found, *arguments])
        return None

    def _split(self, value: str) -> tuple[dict[str, str], list[str]]:
        try:
            words = shlex.split(value)
        except ValueError as error:
            raise Unavailable(f"{self.variable} is no command: {error}.") from None
        assignments = list(itertools.takewhile(ASSIGNMENT.match, words))
        if not (argv := words[len(assignments) :]):
            raise Unavailable(f"Set {self.variable} to the command that starts the agent.")
        variables = dict(word.split("=", 1) for word in assignments)
        return variables, [os.path.expanduser(word) for word in argv]


@dataclass(frozen=True, kw_only=True)
class ExecutorDescriptor:
    """One executor. Only `name` and `create` are required."""

    name: str
    """As in `relay run --executor NAME`."""
    create: "Callable[[Settings], Executor]"
    """Called for each job and each announcement. It may raise Unavailable, with the fix."""
    capabilities: tuple[str, ...] = LOCAL_CAPABILITIES
    priority: int = 0
    """A task that names no executor goes to the highest that has its capabilities."""
    program: Program | None = None
    variables: tuple[str, ...] = ()
    """Other environment variables that it reads, which commands pass on to a running stack."""
    enabled_by: str | None = None
    """An environment variable. Until it is set, no runner offers it and `doctor` leaves it out."""
    access: "Callable[[Settings], Access] | None" = None
    """Which model API it calls through the gateway, and with which key or login."""
    probe: Callable[[Settings], str | None] | None = None
    """A deeper check for `relay doctor`, which must cost nothing. Returns the problem, if any."""

    # The rest is read only from built-in agents.
    title: str = ""
    """The product's name, for messages."""
    vendor: str = ""
    """Whose key it reads, as in `Api.vendor`. Its own settings may give that to another server."""
    loads_instructions: bool = False
    """It reads the copy's CLAUDE.md or AGENTS.md by itself, so the prompt need not hold them."""
    review_retention: str | None = None
    """Who keeps what a review sends. With this, the agent is also a transport."""
    bundled_bubblewrap: Callable[[Settings], Path | None] | None = None
    """Finds a bubblewrap that comes with the program, for machines that have none."""
    demo_reply: Callable[[str | dict[str, Any]], dict[str, Any]] | None = None
    """The model reply that makes it run a shell command (a string) or give an answer (a dict)."""

    def is_enabled(self, settings: Settings) -> bool:
        return self.enabled_by is None or bool(settings.environment().get(self.enabled_by))

    def offer(self, settings: Settings) -> Offer:
        """What a runner announces for it. Any error becomes the offer's `problem`."""
        offer = Offer(name=self.name, priority=self.priority, capabilities=self.capabilities)
        try:
            access = self.access(settings) if self.access else None
            offer = offer.but(access=access.kind if access else None)
            version = _storable(self.create(settings).version())
            return offer.but(version=version, problem=access.problem if access else None)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - a plugin must not stop the runner
            return offer.but(problem=self.explain(error))

    def explain(self, error: BaseException) -> str:
        """A message for the user. An error that is not Relay's own is a bug in the executor."""
        own = isinstance(error, RelayError)
        return _storable(error if own else f"The executor `{self.name}` failed: {error!r}")


def _storable(text: object) -> str:
    """Postgres would refuse a whole announcement for one NUL or lone surrogate."""
    return clip(str(text).replace("\0", "").encode(errors="replace").decode(), 2000)
