"""A subscription login. The vendor's program alone uses and refreshes it.

Relay reads the file only to see that it is there, and to keep its tokens out of what is stored.
"""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from relay.base.errors import Unavailable
from relay.sandbox import toolchains
from relay.sandbox.spec import SandboxSpec

HEADER_VALUE = re.compile(r"[!-~]+")
OPT_IN = "RELAY_EXPOSE_LOGIN"


@dataclass(frozen=True, kw_only=True)
class LoginFormat:
    """How one program keeps its login, and where it takes it."""

    program: str
    sign_in: str
    """The command with which the user signs in."""
    key_variable: str
    file_name: str
    tokens_in: Callable[[Any], list[Any]]
    """Those of the file, the access token first. None for another kind of login; it may raise."""
    model_hosts: tuple[str, ...]
    refresh_host: str
    authority_variable: str
    """Names a file of certificates that the program then trusts too."""


@dataclass(frozen=True)
class LongLivedToken:
    """A login that is given in an environment variable, and is never refreshed."""

    value: str = field(repr=False)
    variable: str
    command: str
    """The command that makes a new one."""


@dataclass(frozen=True)
class Login:
    form: LoginFormat
    folder: Path
    origin: str | None = None
    """Replaces the scheme and host of the vendor's URLs."""
    may_expose: bool = False
    """The user accepts that commands can read it, where it cannot be hidden."""
    token: LongLivedToken | None = None
    """Used in place of the file."""

    @property
    def file(self) -> Path:
        """With links resolved, since the program locks and renames in the real file's folder."""
        return Path(os.path.realpath(self.folder / self.form.file_name))

    def tokens(self) -> frozenset[str]:
        """Empty unless the user is signed in."""
        if self.token:
            return frozenset([self.token.value])
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            found = self.form.tokens_in(json.loads(self.file.read_bytes()))
            if HEADER_VALUE.fullmatch(found[0]):
                return frozenset(token for token in found if token and isinstance(token, str))
        return frozenset()

    def problem(self) -> str | None:
        """Why the program cannot use a login that is there."""
        if token := self.token:
            broken = f"{token.variable} holds a space, a line break or the like. Copy it again."
            return None if HEADER_VALUE.fullmatch(token.value) else broken
        if not (os.access(self.file, os.W_OK) and os.access(self.file.parent, os.W_OK)):
            return (
                f"{self.form.program} could not save a refreshed login to {self.file}, which would "
                "sign you out. Make it and its folder writable; in a container, mount the folder."
            )
        return None

    @property
    def fix(self) -> str:
        """What to do when the vendor refuses it."""
        if token := self.token:
            return f"Run `{token.command}`, and set {token.variable} to the new token."
        return f"Run `{self.form.sign_in}` on this machine."

    def exposure(self, reason: str) -> str:
        """The warning for a login that cannot be hidden. Raises Unavailable unless that is fine."""
        problem = f"The {self.form.program} login cannot be hidden from the agent's commands"
        if self.may_expose:
            return f"{problem}: {reason}. They can read it, as {OPT_IN} allows."
        reach = "read it" if self.token else f"read it and change all of {self.file.parent}"
        raise Unavailable(
            f"{problem}: {reason}. Use a key, with {self.form.key_variable} and "
            f"RELAY_PREFER_KEYS=1, or set {OPT_IN}=1 to accept that they can {reach}."
        )

    def require_not_shown(self, sandbox_spec: SandboxSpec) -> None:
        """Raise Unavailable if the sandbox shows the file in a place where nothing hides it."""
        shown, file = [*toolchains.SYSTEM, *sandbox_spec.sources], self.file
        workspace = sandbox_spec.workspace.resolve()
        if (
            file.is_relative_to(workspace)
            and (sandbox_spec.copy / file.relative_to(workspace)).exists()
        ):
            shown.append(workspace)
        for folder in shown:
            if file.is_relative_to(folder.resolve()):
                raise Unavailable(
                    f"The agent could read the login in {file}, since the sandbox shows {folder}. "
                    "Keep the login outside it."
                )
