"""Describes a sandbox, and defines the protocol for implementing one."""

import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Protocol

from relay.sandbox.caps.values import Caps
from relay.sandbox.process import Process

SHELL = shutil.which("bash", path="/bin:/usr/bin") or "/bin/sh"


class Fallback(Enum):
    """What stands in for a lent folder where no overlay can be mounted."""

    COPY = auto()
    EMPTY = auto()
    READ_ONLY = auto()


@dataclass(frozen=True)
class Lent:
    """A folder that commands may change, though only for themselves. A file is read-only."""

    layers: tuple[Path, ...]
    """Folders of this machine that are shown as one, the lowest first."""
    fallback: Fallback = Fallback.COPY

    @property
    def top(self) -> Path:
        return self.layers[-1]


@dataclass(frozen=True)
class SandboxSpec:
    """The sandbox for one command: its copy of the workspace, mounts, variables and network."""

    copy: Path
    workspace: Path
    """Where the copy appears, so that absolute paths in a virtualenv lead into the copy."""
    scratch: Path
    user_home: Path
    variables: Mapping[str, str]
    readable: Sequence[Path] = ()
    prefix: str = ""
    """The workspace's path below the top of its repository, such as `services/api/`."""
    read_only_mounts: Mapping[Path, Path] = field(default_factory=dict)
    """Folders to mount read-only: from the path in the sandbox to the path on the host."""
    login_folder: Path | None = None
    """The agent program's own folder on this machine, which it may write: see `View.login`."""
    lent: Mapping[Path, Lent] = field(default_factory=dict)
    """By the path in the sandbox. What is written there lasts as long as `scratch`."""
    hidden: Sequence[Path] = ()
    key_files: Sequence[Path] = ()
    """Signing keys. A sandbox that would show one does not start."""
    network: bool = False
    ports: Sequence[int] = ()
    """The machine's loopback ports that can be reached without `network`."""
    caps: Caps | None = None
    """None for Relay's own probes, and for a run in the user's working tree."""
    tracked: Callable[[], Iterable[str]] = tuple
    """Lists the files that the copy began with. None of them is deleted to free space."""

    @property
    def top(self) -> Path:
        """The top of the copy's repository."""
        return (self.copy, *self.copy.parents)[self.prefix.count("/")]

    @property
    def sources(self) -> list[Path]:
        """All of this machine that is shown, besides the copy and the system's folders."""
        layers = (layer for lent in self.lent.values() for layer in lent.layers)
        return [*self.readable, *self.read_only_mounts.values(), *layers]

    def folder(self, name: str) -> Path:
        """A private, writable folder: `home`, `tmp`, or `state` for the agent's own files."""
        folder = self.scratch / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder


@dataclass(frozen=True)
class View:
    """The sandbox's folders, as a program inside sees them."""

    workdir: Path
    home: Path
    state: Path
    login: Path | None = None
    """Where `login_folder` appears, if not at its own path."""


class Sandbox(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def confines(self) -> bool: ...

    @property
    def nests(self) -> bool:
        """Whether an agent's own sandbox can start inside. macOS allows no sandbox in another."""

    @property
    def shares_loopback(self) -> bool:
        """Whether a command listens on the machine's own loopback, even without `network`."""

    def view(self, sandbox_spec: SandboxSpec) -> View: ...

    def start(
        self, sandbox_spec: SandboxSpec, argv: Sequence[str], *, merge_stderr: bool
    ) -> AbstractContextManager[Process]:
        """Run a program in the copy. When the block ends, nothing of it is left running.

        It holds the program to the caps, with a `caps.guard.Guard`.
        """


def shell(command: str) -> list[str]:
    return [SHELL, "-c", command]
