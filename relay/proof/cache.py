"""Keeps this machine's recent runs on disk, so that a tree is checked once."""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic_core import to_json

from relay import __version__
from relay.base.files import remove, write_atomically
from relay.environment import dependencies
from relay.environment.context import Environment
from relay.proof.runs import Run

KEEP_SECONDS = 24 * 3600
PRUNE_SECONDS = 3600
SHARED_FAILURE_SECONDS = 300
"""Enough for tasks that start together. A flaky failure would prove every change that met it."""
SHARED = "shared"
"""The owner of the runs that any workflow may compare with."""


@dataclass(frozen=True)
class Slot:
    file: Path
    shared: bool

    def read(self) -> Run | None:
        with suppress(FileNotFoundError):
            age = time.time() - self.file.stat().st_mtime
            run = Run.model_validate_json(self.file.read_bytes())
            if age < (SHARED_FAILURE_SECONDS if self.shared and not run.passed else KEEP_SECONDS):
                return run
        return None

    def write(self, run: Run) -> None:
        if not run.cut_short:  # caps and free memory change, and are no part of the key
            write_atomically(self.file, run.model_dump_json().encode())


@contextmanager
def slot(
    environment: Environment, owner: str, checks: Sequence[str], *trees: str
) -> Iterator[Slot]:
    """Lock the place of one run. Whoever wants the same run waits, and then finds it."""
    origin = environment.origin
    key = [
        [__version__, owner, checks, trees, environment.config],
        [origin.root, origin.variables, environment.sandbox.name, environment.network],
        dependencies.is_users_own(origin),  # what a fork's code reported is no task's baseline
        dependencies.fingerprint(environment),
        origin.layout and origin.layout.history,
        None if owner == SHARED else origin.tree,  # which `relay/base` names
    ]
    folder = _folder(environment) / hashlib.sha256(to_json(key)).hexdigest()[:32]
    folder.mkdir(parents=True, exist_ok=True)
    os.utime(folder)
    with environment.lock(folder / "lock"):
        yield Slot(folder / "run.json", shared=owner == SHARED)


def prune(environment: Environment) -> None:
    """Look at every run, but only now and then, since a busy machine has thousands."""
    mark = _folder(environment) / ".pruned"
    with suppress(FileNotFoundError):
        if 0 <= time.time() - mark.stat().st_mtime < PRUNE_SECONDS:
            return
    mark.parent.mkdir(exist_ok=True)
    mark.touch()
    for folder in _folder(environment).glob("*"):
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > 2 * KEEP_SECONDS:
                remove(folder)


def _folder(environment: Environment) -> Path:
    return environment.settings.home.cache / "runs"
