"""Hidden tests: files that are in every copy that is checked, and in no copy that an agent gets."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from relay.base.errors import InvalidInput
from relay.contracts.scopes import matches, tidy
from relay.contracts.spec import Origin
from relay.workspace import changes, names
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.git import Entry, Store, record


@dataclass(frozen=True)
class HiddenTests:
    store: Store
    tree: str | None
    """A tree of the hidden files alone, or None if there are none."""

    @cached_property
    def paths(self) -> dict[str, Entry]:
        return self.store.entries(self.tree) if self.tree else {}

    def added_to(self, tree: str) -> str:
        return self._with(tree, self.paths)

    def taken_from(self, tree: str) -> str:
        return self._with(tree, {})

    def put_back(self, tree: str, base: str) -> tuple[str, list[str]]:
        """Give an agent's tree the hidden files that `base` has, so that they count as unchanged.

        Also returns the agent's own files that had those names, and are lost.
        """
        if not self.paths:
            return tree, []
        lost = sorted(self.store.entries(tree).keys() & self.paths)
        return self._with(tree, self.store.entries(base)), lost

    def _with(self, tree: str, entries: dict[str, Entry]) -> str:
        edits = [Change(path, NO_ENTRY, entries.get(path, NO_ENTRY)) for path in self.paths]
        return changes.applied(self.store, tree, edits) if edits else tree


def collect(
    store: Store, typed: Sequence[str], origin: Origin, root: Path | None, kept: str | None = None
) -> str:
    """Store the files that `--hidden` names, and return their tree.

    They come from the snapshot and from the working tree at `root`, where they may be ignored.
    `kept` is an earlier result, whose files stay even if they are gone from both.
    """
    known, found = HiddenTests(store, kept).paths | store.entries(origin.tree), dict[str, Entry]()
    for path in typed:
        scope = _scope(path, root)
        named = {name: e for name, e in known.items() if matches(scope, name, loosely=True)}
        named |= _from_working_tree(store, root, scope) if root else {}
        if not named:
            raise _no_file(path)
        if lent := [s for s in origin.shared if any(matches(s, n, loosely=True) for n in named)]:
            raise InvalidInput(
                "--hidden", [f"{path} is in {lent[0]}, which `share` lends to agents"]
            )
        found |= named
    edits = [Change(path, NO_ENTRY, entry) for path, entry in found.items()]
    return changes.applied(store, store.git.text("mktree"), edits)


def require(typed: Sequence[str], root: Path) -> None:
    """Raise InvalidInput unless each path names a file of the working tree."""
    for path in typed:
        if not _files_in(root, _scope(path, root)):
            raise _no_file(path)


def _no_file(path: str) -> InvalidInput:
    return InvalidInput("--hidden", [f"{path} names no file of the workspace"])


def _scope(typed: str, root: Path | None) -> str:
    path = Path(os.path.normpath((root or Path()) / tidy(typed)))
    scope = os.path.relpath(path, root) if root else str(path)
    if scope == "." or scope.startswith("/") or scope.split("/")[0] == "..":
        problem = f"{typed} is not inside the workspace; put it there, where Git may ignore it"
        raise InvalidInput("--hidden", [problem])
    if any("**" in name != "**" for name in scope.split("/")):
        raise InvalidInput(
            "--hidden", [f"{typed} has ** inside a name; write it like tests/**/*.py"]
        )
    return scope


def _from_working_tree(store: Store, root: Path, scope: str) -> dict[str, Entry]:
    with store.scratch(root) as git:
        return store.entries(record(git, _files_in(root, scope), ()))


def _files_in(root: Path, scope: str) -> list[str]:
    places = root.glob(scope) if "*" in scope else [root / scope]
    files = dict.fromkeys(str(f.relative_to(root)) for place in places for f in _files_at(place))
    return [file for file in files if matches(scope, file, loosely=True)]


def _files_at(place: Path) -> Iterator[Path]:
    if place.name == ".git" or names.is_tool_cache(place.name):
        return
    if place.is_symlink() or place.is_file():
        yield place
    elif place.is_dir():
        for entry in place.iterdir():
            yield from _files_at(entry)
