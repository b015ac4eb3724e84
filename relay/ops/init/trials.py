"""Runs a project's checks in a copy, as for a task, or in the working tree, as its user would."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from pathlib import Path

from relay.base.settings import Settings
from relay.contracts.config import Config
from relay.environment import origins
from relay.environment.commands import run_command
from relay.environment.context import Environment
from relay.environment.sandbox_spec import PROGRAM_FOLDERS, UNATTENDED
from relay.ops.prove import service
from relay.proof.readers.recording import run_and_read
from relay.proof.runs import CheckRun, Try
from relay.proof.standalone.service import new_checker
from relay.sandbox.bare import reaped
from relay.sandbox.process import Process
from relay.sandbox.spec import Sandbox, SandboxSpec, View
from relay.workspace import changes

Checks = tuple[CheckRun, ...]


def quiet(kind: str, text: str) -> None:
    """A log that keeps nothing."""


@dataclass(frozen=True)
class Trials:
    """None of them is a workflow, so none needs the stack or appears in its history."""

    root: Path
    settings: Settings
    sandbox: Sandbox

    def in_copy(self, config: Config, log: service.Log = quiet, *, network: bool = False) -> Checks:
        """Raises Unavailable if the checks cannot start."""
        environment = self.environment(config, self.sandbox, log, network=network)
        with closing(new_checker(environment, config.checks)) as checker:
            return checker.run(environment.origin.tree).checks

    def edits_files(self, config: Config, command: str) -> bool:
        """Whether a command changes or deletes a file of the snapshot, when it runs in a copy."""
        environment = self.environment(config, self.sandbox)
        origin, checker = environment.origin, new_checker(environment, [command])
        with closing(checker), checker.prepared(origin.tree) as prepared:
            run_command(environment, prepared.sandbox_spec, command, config.timeouts.check)
            after = prepared.copy.capture(origin.tree, origin.ignore_rules, origin.shared)
        changed = changes.between(environment.store, origin.tree, after)
        return any(change.old != changes.NO_ENTRY for change in changed)

    def in_working_tree(self, config: Config, log: service.Log = quiet) -> Checks:
        environment = self.environment(config, _WorkingTree(), log)
        with tempfile.TemporaryDirectory(prefix="relay-", ignore_cleanup_errors=True) as scratch:
            spec = SandboxSpec(
                copy=self.root,
                workspace=self.root,
                scratch=Path(scratch),
                user_home=Path.home(),
                variables=self._own_variables(environment.origin.shared),
            )
            return tuple(_check(environment, spec, command) for command in config.checks)

    def environment(
        self, config: Config, sandbox: Sandbox, log: service.Log = quiet, *, network: bool = False
    ) -> Environment:
        """Its origin is a new snapshot."""
        folder = origins.here(self.root, self.settings)
        origin, _ = origins.of_folder(folder, config, self.settings, None, pushes=False)
        return service.environment_for(origin, config, self.settings, sandbox, log, network=network)

    def _own_variables(self, shared: Sequence[str]) -> dict[str, str]:
        """The user's, with the project's programs first, as under `uv run` or `npm run`."""
        tops = (self.root / path for path in shared if "/" not in path)
        own = [str(top / name) for top in tops for name in PROGRAM_FOLDERS if (top / name).is_dir()]
        path = os.pathsep.join([*own, os.environ.get("PATH", os.defpath)])
        return {**os.environ, **UNATTENDED, "PATH": path}


class _WorkingTree:
    """Takes the place of a sandbox: a program runs in the user's own folder, and sees all."""

    name = "none"
    confines = False
    nests = True
    shares_loopback = True

    def view(self, sandbox_spec: SandboxSpec) -> View:
        return View(sandbox_spec.copy, sandbox_spec.user_home, sandbox_spec.folder("state"))

    def start(
        self, sandbox_spec: SandboxSpec, argv: Sequence[str], *, merge_stderr: bool
    ) -> AbstractContextManager[Process]:
        return reaped(argv, sandbox_spec.copy, sandbox_spec.variables, merge_stderr=merge_stderr)


def _check(environment: Environment, spec: SandboxSpec, command: str) -> CheckRun:
    result, report = run_and_read(environment, spec, command, environment.config.timeouts.check)
    only = Try(**result.model_dump(exclude={"command"}), report=report)
    return CheckRun(command=command, tries=(only,))
