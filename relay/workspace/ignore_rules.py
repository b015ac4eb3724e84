"""Git's ignore rules from every level, carried to a copy and applied to the new files in it."""

import codecs
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from relay.base import limits
from relay.workspace.git import Git, Store, joined

FILE_NAME = ".gitignore"


@dataclass(frozen=True)
class Rules:
    """What decides in one repository, besides the .gitignore files that its snapshot holds."""

    prefix: str = ""
    """The workspace's path below the repository's top, from which the patterns are written."""
    patterns: list[str] = field(default_factory=list)
    ignore_case: bool = False
    tracked: list[str] = field(default_factory=list)
    """Files that Git tracks and the snapshot lacks. No rule applies to them."""


def personal_file(git: Git, setting: str, name: str) -> Path:
    """The file that `setting` names, or else the one called `name` in Git's own folder."""
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", name)
    is_set = git.settings(re.escape(setting.lower()) + "$")
    return Path(git.text("config", "--path", setting)) if is_set else default


def outside_workspace(git: Git, prefix: str) -> list[str]:
    """The personal rules, the repository's, and those of the folders above, weakest first."""
    top = git.cwd.parents[prefix.count("/") - 1] if prefix else git.cwd
    personal = top / personal_file(git, "core.excludesFile", "ignore")
    exclude = git.place.common_folder / "info/exclude"
    above = [prefix[: n + 1] for n, letter in enumerate(prefix) if letter == "/"]
    return [*_lines(personal), *_lines(exclude), *of_folders(top, ["", *above][:-1])]


def of_folders(root: Path, folders: Iterable[str], prefix: str = "") -> list[str]:
    """The .gitignore files of these folders, as one list of patterns for `root` at `prefix`."""
    return [
        pattern
        for folder in sorted(folders)
        if not (file := root / folder / FILE_NAME).is_symlink()  # Git follows none
        for pattern in below(prefix + folder, _lines(file))
    ]


def below(folder: str, patterns: Iterable[str]) -> list[str]:
    """Rewrite the patterns of a .gitignore in `folder`, so that they mean the same at the top."""
    if not folder:
        return list(patterns)
    rewritten = []
    for pattern in patterns:
        body = pattern.removeprefix("!")
        if stem := body.rstrip(" ").removesuffix("/"):
            place = literal(folder) + ("" if "/" in stem else "**/")
            rewritten.append(f"{'!' * (body != pattern)}/{place}{body.removeprefix('/')}")
    return rewritten


def literal(path: str) -> str:
    """A pattern for exactly this path. A line break, which no pattern can hold, becomes `?`."""
    return "".join("?" if c == "\n" else f"\\{c}" if c in "\\*?[" else c for c in path)


def owner(folders: Iterable[str], path: str) -> str:
    """The deepest of `folders` that holds `path`. Each ends in a slash, and "" is the workspace."""
    return max((folder for folder in folders if path.startswith(folder)), key=len, default="")


def matching(store: Store, patterns: Sequence[str], paths: Collection[str]) -> set[str]:
    """Those of `paths` that these patterns alone ignore."""
    return {path for path, is_out in _verdicts_of(store, patterns, paths).items() if is_out}


def ignored(
    store: Store, base: str, rules: Mapping[str, Rules], copy: Path, edited: Collection[str]
) -> set[str]:
    """Which of the files that were added or `edited` in a copy Git would not add.

    The rules are those of `base`, so that a new rule cannot make work vanish. Only two kinds of new
    rule count: one that takes a file back in with `!`, and those of a folder that is itself new.
    """
    with store.scratch() as git:
        git.run("read-tree", base)
        files = git.names("ls-files", "-z")
        wanted = joined(path for path in files if is_rule_file(path))
        found, owners = set[str](), {path: owner(rules, path) for path in edited}
        for number, (folder, own) in enumerate(rules.items()):
            if paths := [path for path in edited if owners[path] == folder]:
                place = f"{number}/{own.prefix}"
                git.run("checkout-index", f"--prefix={place}", "-z", "--stdin", stdin=wanted)
                found |= _in_repository(git, git.cwd / str(number) / folder, own, folder, paths)
    changed = [path.removesuffix(FILE_NAME) for path in edited if is_rule_file(path)]
    changed = [folder for folder in changed if folder + FILE_NAME not in found]
    added = [folder for folder in changed if not any(path.startswith(folder) for path in files)]
    verdicts = _verdicts_of(store, of_folders(copy, changed), found)
    found -= {path for path, is_out in verdicts.items() if not is_out}
    return found | matching(store, of_folders(copy, filter(None, added)), edited)


def _in_repository(git: Git, top: Path, rules: Rules, folder: str, paths: list[str]) -> set[str]:
    top.mkdir(parents=True, exist_ok=True)
    git = replace(git, cwd=top).with_variables(GIT_WORK_TREE=str(top))
    git = git.with_options(f"core.ignoreCase={rules.ignore_case}")
    asked = {rules.prefix + p.removeprefix(folder): p for p in set(paths).difference(rules.tracked)}
    return {asked[path] for path, is_out in _verdicts(git, rules.patterns, asked).items() if is_out}


def _verdicts_of(store: Store, patterns: Sequence[str], paths: Collection[str]) -> dict[str, bool]:
    if not (patterns and paths):
        return {}
    with store.scratch() as git:
        return _verdicts(git, patterns, paths)


def _verdicts(git: Git, patterns: Sequence[str], paths: Iterable[str]) -> dict[str, bool]:
    """For each path that a rule matches, whether that rule ignores it or takes it back in."""
    file = Path(git.variables["GIT_INDEX_FILE"]).with_name("rules")
    file.write_bytes(os.fsencode("\n".join(patterns)))
    git = git.with_options(f"core.excludesFile={file}")
    asked = joined(f"./{path}" for path in paths)  # so that no name is read as pathspec magic
    fields = git.names("check-ignore", "--no-index", "-vz", "--stdin", stdin=asked, allow=(0, 1))
    return {
        path.removeprefix("./"): not pattern.startswith("!")
        for pattern, path in zip(fields[2::4], fields[3::4], strict=True)
    }


def is_rule_file(path: str) -> bool:
    return path.rpartition("/")[2] == FILE_NAME


def _lines(file: Path) -> list[str]:
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return []
    with file.open("rb") as stream:
        text = os.fsdecode(stream.read(limits.FILE).removeprefix(codecs.BOM_UTF8))
    lines = (line.removesuffix("\r").partition("\0")[0] for line in text.split("\n"))
    return [line for line in lines if line and not line.startswith("#")]
