"""Adds a model's file of tests to a tree, if it can be nothing but a new test."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain
from posixpath import dirname

from relay.contracts.scopes import Boundary, check_path
from relay.environment.context import Environment
from relay.proof.edits import Role
from relay.proof.files import SortedChange
from relay.workspace import changes, names
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.git import FILE, Entry, Store, folders_of

PLAIN_PATH = re.compile(r"(?=.{1,200}$)(\w[\w.@+-]*/)*\w[\w.@+-]*", re.ASCII)
NUMBER_GOES = re.compile(r"(?=(?:_test|_spec)?\.|$)")
GO_FUNCTION = re.compile(rb"^func (?!init\b)(\w+)", re.MULTILINE)


def is_plain(path: str) -> bool:
    """Whether it is relative and portable, and no part of it is hidden or reads as an option."""
    try:
        return bool(PLAIN_PATH.fullmatch(check_path(path))) and "\\" not in path
    except ValueError:
        return False


def added(store: Store, tree: str, files: Mapping[str, bytes]) -> str:
    new = [Change(path, NO_ENTRY, Entry(FILE, store.write(data))) for path, data in files.items()]
    return changes.applied(store, tree, new)


def is_taken(path: str, others: Sequence[str]) -> bool:
    """Whether a file there would displace one of `others`, also where case does not count."""
    path, files = path.lower(), {other.lower() for other in others}
    return path in files or path in folders_of(files) or not files.isdisjoint(folders_of([path]))


def free_path(path: str, others: Sequence[str]) -> str:
    """`path`, with a number if it is taken, and still named like a test."""
    folder, slash, name = path.rpartition("/")
    stem, ending = NUMBER_GOES.split(name, maxsplit=1)
    numbered = (f"{folder}{slash}{stem}_{n}{ending}" for n in range(2, len(others) + 3))
    return next((each for each in chain([path], numbered) if not is_taken(each, others)), path)


def clashes(path: str, data: bytes, others: Mapping[str, bytes]) -> bool:
    """Whether it would not compile beside `others`: Go's files of one folder share their names."""
    folder, own = dirname(path), set(GO_FUNCTION.findall(data))
    beside = (text for other, text in others.items() if other != path and dirname(other) == folder)
    return path.endswith(".go") and any(own.intersection(GO_FUNCTION.findall(t)) for t in beside)


def objection(
    environment: Environment, checks: Sequence[str], base: str, path: str, data: bytes
) -> str | None:
    """Why the file may not be added to `base`, as the end of a sentence about it."""
    store, origin, config = environment.store, environment.origin, environment.config
    if is_taken(path, [*store.entries(base), *origin.shared, *origin.left_out]):
        return "would replace a file of the project"
    if Boundary(forbidden=config.forbidden_changes).objection(path):
        return "is among the project's `forbidden_changes`"
    change = SortedChange(store, base, added(store, base, {path: data}), checks, config)
    role = change.role(change.changes[0])
    if role is Role.CONFIGURATION or names.is_manifest(path) or path.endswith("/__init__.py"):
        return "would configure the checks"
    return None if role is Role.TEST and change.is_test(path) else "is not named like a test"
