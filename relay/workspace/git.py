"""Runs git, either in Relay's own object store or in the user's repository."""

import io
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO

from relay.base import foreground, limits
from relay.base.cache import SizedCache
from relay.base.errors import Unavailable
from relay.base.files import locked, printable
from relay.base.home import Home

ABSENT, FILE, EXECUTABLE, LINK, SUBMODULE = "000000", "100644", "100755", "120000", "160000"
MANY_FILES = 100
"""From this many on, a shortcut that has a fixed cost pays."""
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
STORE_CONFIG = """\
[core]
bare = true
repositoryformatversion = 0
filemode = true
protectNTFS = false
looseCompression = 1
fsync = objects,index
fsyncMethod = batch
[pack]
compression = 1
windowMemory = 32m
[gc]
auto = 0
"""
# Outranks any .gitattributes in a tree, so that bytes go in and come out as they are.
STORE_ATTRIBUTES = "* -text !eol -filter -ident !working-tree-encoding !diff\n"
# These would point git at another repository when Relay is run from a hook.
REPOSITORY_VARIABLES = {
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_NAMESPACE"),
}
REMOTE_COMMANDS = ("fetch", "ls-remote", "push", "lfs")
"""For these, ssh may ask on the terminal for a passphrase."""
_ANSWERS = SizedCache[bytes](4 * limits.MIB, lambda answer: len(answer) + limits.KIB)


class GitFailed(Unavailable):
    pass


@dataclass(frozen=True)
class Entry:
    mode: str
    blob: str

    @classmethod
    def parse(cls, listed: str) -> "Entry":
        return cls(listed[:6], listed.rpartition(" ")[2])


@dataclass(frozen=True)
class Place:
    """Where a folder is in its repository."""

    object_format: str
    git_folder: Path
    common_folder: Path
    """The part of `.git` that all worktrees share."""
    prefix: str
    """The path below the repository's top, with a slash."""

    @property
    def objects(self) -> Path:
        return self.common_folder / "objects"


@dataclass(frozen=True)
class Git:
    cwd: Path
    variables: Mapping[str, str]
    options: tuple[str, ...] = ()
    lock: Path | None = None
    """Held shared while a command runs, so that the store is not pruned meanwhile."""

    def run(
        self,
        *args: str,
        stdin: bytes | IO[bytes] = b"",
        stdout: IO[bytes] | None = None,
        allow: tuple[int, ...] = (0,),
        timeout: float | None = None,
    ) -> bytes:
        if (program := shutil.which("git")) is None:
            raise Unavailable(
                "git is not installed. Relay needs it, even for a folder without Git."
            )
        run: Callable[..., subprocess.CompletedProcess[bytes]] = subprocess.run
        if args[0] in REMOTE_COMMANDS:
            run = partial(foreground.call, run)
        try:
            with locked(self.lock, shared=True) if self.lock else nullcontext():
                done = run(
                    [program, *self.options, *args],
                    input=stdin if isinstance(stdin, bytes) else None,
                    stdin=None if isinstance(stdin, bytes) else stdin,
                    stdout=stdout or subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    cwd=self.cwd,
                    env=self.variables,
                    timeout=timeout,
                )
        except subprocess.TimeoutExpired:
            raise GitFailed(f"`git {args[0]}` did not finish in {timeout} s.") from None
        if done.returncode not in allow:
            said = done.stderr.decode(errors="replace").strip()[-1000:]
            raise GitFailed(f"`git {args[0]}` failed in {printable(str(self.cwd))}: {said}")
        return done.stdout or b""

    def text(self, *args: str, stdin: bytes = b"", allow: tuple[int, ...] = (0,)) -> str:
        return os.fsdecode(self.run(*args, stdin=stdin, allow=allow)).removesuffix("\n")

    def names(self, *args: str, stdin: bytes = b"", allow: tuple[int, ...] = (0,)) -> list[str]:
        """Run a command that has `-z`, and split its output at the NULs."""
        return split(self.run(*args, stdin=stdin, allow=allow))

    @cached_property
    def place(self) -> Place:
        asked = ("--show-object-format", "--absolute-git-dir", "--git-common-dir", "--show-prefix")
        if len(said := self.text("rev-parse", *asked).split("\n")) != len(asked):
            said = [self.text("rev-parse", each) for each in asked]  # a path has a line break
        return Place(said[0], Path(said[1]), self.cwd / said[2], said[3])

    def settings(self, pattern: str) -> list[tuple[str, str]]:
        """The names that match, in lower case, with their values when any was first asked for."""
        return [(name, value) for name, _, value in self._settings if re.match(pattern, name)]

    @cached_property
    def _settings(self) -> list[tuple[str, str, str]]:
        return [entry.partition("\n") for entry in self.names("config", "-z", "--list")]

    def listing(self, tree: str, *only: str) -> dict[str, str]:
        """Each path's entry as text, for `Entry.parse`. Far quicker, where few are needed."""
        return _listing(self.run("ls-tree", "-r", "-z", tree, *only))

    def with_options(self, *settings: str) -> "Git":
        """The same, with each `name=value` added to its configuration."""
        added = (word for setting in settings for word in ("-c", setting))
        return replace(self, options=(*self.options, *added))

    def as_stored(self) -> "Git":
        """The same, without replacement refs, and never asking a partial clone's remote."""
        git = self.with_variables(GIT_NO_REPLACE_OBJECTS="1", GIT_NO_LAZY_FETCH="1")
        vars(git).update(vars(self) | vars(git))  # with the answers that are cached
        return git

    def with_variables(self, **variables: str) -> "Git":
        return replace(self, variables={**self.variables, **variables})


def split(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def _listing(output: bytes) -> dict[str, str]:
    return {path: head for head, _, path in (line.partition("\t") for line in split(output))}


def joined(names: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{name}\0" for name in names))


def lines(names: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{name}\n" for name in names))


def folders_of(paths: Iterable[str]) -> set[str]:
    """Every folder above these paths, with "" for the top."""
    folders = {""}
    for folder in {path.rpartition("/")[0] for path in paths}:
        while folder not in folders:
            folders.add(folder)
            folder = folder.rpartition("/")[0]
    return folders


def repository(folder: Path) -> Git:
    """Git as the user has configured it, but running no hook and refreshing no index."""
    variables = {k: v for k, v in os.environ.items() if k not in REPOSITORY_VARIABLES}
    variables |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    return Git(folder, variables, ("-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"))


class Store:
    """A bare repository that only Relay writes. It reads no configuration but its own."""

    def __init__(self, path: Path) -> None:
        self.path, self.lock = path, path / "prune.lock"
        self.git = Git(
            path,
            {
                "GIT_DIR": str(path),
                "GIT_CONFIG_NOSYSTEM": "1",
                "GIT_CONFIG_GLOBAL": os.devnull,
                "LC_ALL": "C",
                "PATH": os.environ.get("PATH", os.defpath),
            },
            lock=self.lock,
        )
        if not (path / "HEAD").exists():
            self._create()

    def at(self, folder: Path, index: Path) -> Git:
        """Git with `folder` as its work tree and `index` as its index file."""
        index.with_name(f"{index.name}.lock").unlink(missing_ok=True)  # callers hold a real lock
        variables = {"GIT_WORK_TREE": str(folder), "GIT_INDEX_FILE": str(index)}
        return Git(
            folder, {**self.git.variables, **variables}, ("-c", "core.bare=false"), self.lock
        )

    @contextmanager
    def scratch(self, folder: Path | None = None) -> Iterator[Git]:
        """Git with a temporary index, for `folder` or else for a temporary one."""
        with tempfile.TemporaryDirectory(dir=self.path / "tmp") as name:
            if folder is None:
                (folder := Path(name, "tree")).mkdir()
            yield self.at(folder, Path(name, "index")).with_options("core.fsync=objects")

    def ask(self, *args: str) -> bytes:
        """Run a command whose answer follows from the objects that it names, or recall that."""
        return _ANSWERS.get((self.path, args), lambda: self.git.run(*args))

    def has(self, tree: str) -> bool:
        """Whether the store has every object of the tree.

        This also marks the tree as used, so that it is not pruned.
        """
        with locked(self.lock, shared=True):
            if whole := (self.path / "whole" / tree).exists():
                self.mark_whole(tree)
        return whole

    def mark_whole(self, tree: str) -> None:
        """Record that the store has every object of the tree, and that it was used now."""
        (self.path / "whole" / tree).touch()

    def listing(self, tree: str, *only: str) -> dict[str, str]:
        """As `Git.listing`."""
        return _listing(self.ask("ls-tree", "-r", "-z", tree, *only))

    def entries(self, tree: str, *only: str) -> dict[str, Entry]:
        return {path: Entry.parse(text) for path, text in self.listing(tree, *only).items()}

    def difference(self, one: str, other: str) -> dict[str, str]:
        """The paths at which two trees differ, each with its mode in `other`."""
        fields = split(self.ask("diff-tree", "-r", "-z", one, other)) if one != other else []
        return {path: head[8:14] for head, path in zip(fields[::2], fields[1::2], strict=True)}

    def differing(self, one: str, other: str) -> list[str]:
        return list(self.difference(one, other))

    def read(self, blob: str) -> bytes:
        return self.git.run("cat-file", "blob", blob)

    def read_all(self, blobs: Collection[str]) -> Iterator[bytes]:
        stream = io.BytesIO(
            self.git.run("cat-file", "--batch=%(objectsize)", stdin=lines(blobs)) if blobs else b""
        )
        for _ in blobs:
            yield stream.read(int(stream.readline()) + 1)[:-1]

    def write(self, data: bytes) -> str:
        return self.git.text("hash-object", "-w", "--stdin", stdin=data)

    def texts(self, objects: Iterable[str]) -> dict[str, str]:
        """The text of each blob that exists. It is empty for a binary one, or past the limits."""
        asked, sizes, total = list(objects), dict[str, int](), 0
        if not asked:
            return {}
        heads = self.git.text(
            "cat-file", "--batch-check=%(objecttype) %(objectsize)", stdin=lines(asked)
        )
        found = dict[str, str]()
        for name, head in zip(asked, heads.split("\n"), strict=True):
            if match := re.fullmatch(r"blob (\d+)", head):
                found[name], size = "", int(match[1])
                if size <= limits.SOURCE_FILE and total + size <= limits.SOURCE_FILES:
                    sizes[name], total = size, total + size
        stream = io.BytesIO(self.git.run("cat-file", "--batch=", stdin=lines(sizes)))
        for name, size in sizes.items():
            data = stream.read(size + 2)[1:-1]  # each stands between two line ends
            found[name] = "" if b"\0" in data else data.decode("utf-8-sig", errors="replace")
        return found

    def _create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path / "create.lock"):
            for name in ("objects", "refs", "info", "whole", "tmp"):
                (self.path / name).mkdir(exist_ok=True)
            if not (self.path / "HEAD").exists():
                (self.path / "config").write_text(STORE_CONFIG)
                (self.path / "info" / "attributes").write_text(STORE_ATTRIBUTES)
                (self.path / "HEAD.new").write_text("ref: refs/heads/none\n")
                (self.path / "HEAD.new").replace(self.path / "HEAD")


def record(git: Git, paths: list[str], gone: Iterable[str]) -> str:
    """Update `paths` in the index, remove `gone` from it, and return its tree."""
    if stale := joined(gone):
        git.run("update-index", "--force-remove", "-z", "--stdin", stdin=stale)
    if present := joined(paths):
        git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=present)
    return git.text("write-tree")


def store_of(home: Home) -> Store:
    return Store(home.cache / "objects")
