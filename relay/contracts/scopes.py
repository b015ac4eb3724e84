"""Scopes: the globs that say which paths a task may change."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator

from relay.contracts.values import Distinct, Text, Value

EVERYTHING = "**"
RESULTS_FOLDER = "docs/agent-results/"
UNPORTABLE = re.compile(r"[\x00-\x1f\x7f:`;&|$()%^!<>?\[\]{}]")
DEVICE = re.compile(r"(CON|PRN|AUX|NUL|COM[1-9]|LPT[1-9])(\.|$)", re.IGNORECASE)


def check_scope(scope: str) -> str:
    """Return the scope with forward slashes, or raise ValueError if it is invalid."""
    scope = scope.replace("\\", "/")
    if scope.startswith("/"):
        raise ValueError(f"{scope!r} is absolute; write it relative to the workspace")
    for segment in scope.split("/"):
        if segment in ("", ".", ".."):
            raise ValueError(f"{scope!r} has an empty, '.' or '..' part; write it like src/**")
        if found := UNPORTABLE.search(segment):
            raise ValueError(f"{scope!r} holds {found[0]!r}; put * in its place")
        if "**" in segment and segment != "**":
            raise ValueError(f"{scope!r} has ** inside a name; write it like src/**/*.py")
        if segment.endswith((".", " ")) or DEVICE.match(segment):
            raise ValueError(f"{scope!r} has the unportable name {segment!r}; use * for part of it")
    return scope


def check_path(path: str) -> str:
    """As `check_scope`, for the name of one file."""
    if "*" in path:
        raise ValueError(f"{path!r} holds '*'; name one file")
    return check_scope(path)


def slashed(scopes: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(scope.replace("\\", "/") for scope in scopes))


Scopes = Annotated[tuple[Annotated[Text, AfterValidator(check_scope)], ...], Distinct]


def matches(scope: str, path: str, *, loosely: bool = False) -> bool:
    """Whether `scope` covers all of `path`. In a contract, `**` is one or more names.

    Read `loosely`, as a shell user would, `**` may be no name and a folder covers what it holds.
    """
    names = path.split("/")
    reached = {0}
    for segment in scope.split("/"):
        if segment == "**":
            reached = set(range(min(reached) + (not loosely), len(names) + 1))
        else:
            reached = {
                at + 1
                for at in reached
                if at < len(names) and (names[at] == segment or fnmatchcase(names[at], segment))
            }
        if not reached:
            return False
    return len(names) in reached or (loosely and "*" not in segment)


def contains(outer: str, inner: str) -> bool:
    """Whether every path that `inner` matches is in `outer`. False if that is not certain."""
    if "*" not in inner:
        return outer == inner or matches(outer, inner)
    return outer == inner or (outer.endswith("/**") and inner.startswith(outer[:-2]))


def tidy(typed: str) -> str:
    """Normalise a scope as people type it: `./src/` becomes `src`, and `.` becomes `**`."""
    scope = typed.replace("\\", "/").removeprefix("./").rstrip("/")
    return EVERYTHING if scope == "." or typed in ("./", ".\\") else scope


class Allowance(Value):
    """One layer's list of writable paths."""

    scopes: tuple[str, ...]
    loose: bool = False

    def covering(self, path: str) -> list[str]:
        return [scope for scope in self.scopes if matches(scope, path, loosely=self.loose)]


class Boundary(Value):
    """A path is writable if every allowance covers it and no prohibition does.

    A later layer can only add to either list, so it can only narrow.
    """

    allowances: tuple[Allowance, ...] = ()
    forbidden: tuple[str, ...] = ()
    any_of: tuple["Boundary", ...] = ()
    """If not empty, at least one of these must also permit the path."""

    def narrowed(self, scopes: Iterable[str], *, loose: bool = False) -> "Boundary":
        return self.but(allowances=(*self.allowances, Allowance(scopes=tuple(scopes), loose=loose)))

    def objection(self, path: str) -> str | None:
        """Why `path` may not be changed, or None if it may."""
        if any(matches(tidy(scope).lstrip("/"), path, loosely=True) for scope in self.forbidden):
            return "forbidden"
        if not all(allowance.covering(path) for allowance in self.allowances):
            return "outside the allowed changes"
        if self.any_of and all(part.objection(path) for part in self.any_of):
            return "outside the allowed changes of every node"
        return None

    def admits(self, scope: str) -> bool:
        """Whether `scope` asks for nothing beyond the allowances."""
        return all(
            any(
                outer == EVERYTHING
                or contains(outer, scope)
                or (allowance.loose and scope.startswith(f"{outer}/"))
                for outer in allowance.scopes
            )
            for allowance in self.allowances
        )
