"""Describes a sandbox, and defines the protocol for implementing one."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from relay.sandbox.process import Process

SHELL = shutil.which("bash", path="/bin:/usr/bin") or "/bin/sh"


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
    hidden: Sequence[Path] = ()
    key_files: Sequence[Path] = ()
    """Signing keys. A sandbox that would show one does not start."""
    network: bool = False
    ports: Sequence[int] = ()
    """The machine's loopback ports that can be reached without `network`."""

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


class Sandbox(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def confines(self) -> bool: ...

    def view(self, sandbox_spec: SandboxSpec) -> View: ...

    def start(
        self, sandbox_spec: SandboxSpec, argv: Sequence[str], *, merge_stderr: bool
    ) -> AbstractContextManager[Process]:
        """Run a program in the copy. When the block ends, nothing of it is left running."""


def shell(command: str) -> list[str]:
    return [SHELL, "-c", command]
