"""What a copy can be given, so that its checks behave as in the working tree."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

from relay.contracts.config import Config
from relay.environment import network
from relay.environment.sandbox_spec import UNATTENDED
from relay.sandbox import toolchains

Item = TypeVar("Item")

# Downloads that test tools keep in the home. The files with their logins lie beside these.
DOWNLOADS = (
    *("~/.cache/ms-playwright", "~/.cache/puppeteer", "~/.cache/Cypress", "~/.cache/pre-commit"),
    *("~/.cache/huggingface/hub", "~/.cache/torch", "~/nltk_data"),
    *("~/.m2/wrapper", "~/.m2/repository"),
)
# These describe the user's session, which a sandbox has its own of.
SESSION_VARIABLE = re.compile(
    r"(RELAY|XDG|SSH|GPG|DBUS|GIT|BASH|TERM|TMUX)(_.*)?|_|HOME|(OLD)?PWD|TMPDIR|SHELL|SHLVL"
)
SECRET_VARIABLE = re.compile(
    r"KEY|TOKEN|SECRET|PASS|PWD|AUTH|CRED|COOKIE|DSN|PRIVATE|SALT", re.IGNORECASE
)
# Words, numbers and paths. A long run of letters and digits could be a key.
PLAIN_VALUE = re.compile(r"(?!.*[A-Za-z0-9]{16})(?!.*://)[\w./:,=+ -]{0,200}")


class Kind(StrEnum):
    BUILD = "build"
    SHARE = "share"
    MOUNT = "mounts"
    VARIABLE = "variable"


@dataclass(frozen=True)
class Remedy:
    kind: Kind
    value: str
    """An entry of `share` or `mounts`, or the shell command to put before a check."""
    check: int | None = None
    """That check's place in `checks`."""


def applied(config: Config, remedies: Sequence[Remedy]) -> Config:
    def values(*kinds: Kind, check: int | None = None) -> list[str]:
        return [r.value for kind in kinds for r in remedies if (r.kind, r.check) == (kind, check)]

    checks = [
        " && ".join([*values(Kind.VARIABLE, Kind.BUILD, check=number), command])
        for number, command in enumerate(config.checks)
    ]
    return config.but(
        checks=tuple(checks),
        share=(*config.share, *values(Kind.SHARE)),
        mounts=(*config.mounts, *values(Kind.MOUNT)),
    )


def mounts(config: Config) -> list[Remedy]:
    found = (place for place in DOWNLOADS if Path(place).expanduser().is_dir())
    return [Remedy(Kind.MOUNT, place) for place in found if place not in config.mounts]


def variables(config: Config) -> tuple[dict[str, str], list[str]]:
    """The user's variables that a check lacks: the plain ones, and the names of the others."""
    given = {*toolchains.VARIABLES, *network.CERTIFICATES, *UNATTENDED, *config.secrets.checks}
    lacking = {
        name: value
        for name, value in sorted(os.environ.items())
        if name.isidentifier() and name not in given and not SESSION_VARIABLE.fullmatch(name)
    }
    plain = {
        name: value
        for name, value in lacking.items()
        if PLAIN_VALUE.fullmatch(value) and not SECRET_VARIABLE.search(name)
    }
    return plain, [name for name in lacking if name not in plain]


def exports(plain: Mapping[str, str], checks: Iterable[int]) -> list[Remedy]:
    return [
        Remedy(Kind.VARIABLE, f"export {name}={shlex.quote(value)}", number)
        for number in checks
        for name, value in plain.items()
    ]


def fewest(items: Sequence[Item], suffice: Callable[[list[Item]], bool]) -> list[Item]:
    """A part of `items` that suffices and has none to spare, preferring the first.

    All of them must suffice, and none must not. It halves, so it asks about log(n) times for each
    item that it keeps.
    """

    def needed(given: list[Item], among: Sequence[Item], *, ask: bool) -> list[Item]:
        if ask and suffice(given):
            return []
        if len(among) == 1:
            return list(among)
        first, second = among[: len(among) // 2], among[len(among) // 2 :]
        later = needed([*given, *first], second, ask=True)
        return [*needed([*given, *later], first, ask=bool(later)), *later]

    return needed([], items, ask=False)
