"""Tries a project's checks once, in the conditions of a task's, for `relay init`."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from relay.base.errors import Unavailable
from relay.base.settings import Settings
from relay.contracts.config import Config
from relay.executors.programs import working_sandbox
from relay.ops.prove import service
from relay.proof.runs import CheckRun
from relay.sandbox.bare import NoSandbox
from relay.workflows.intake import origins


@dataclass(frozen=True)
class Trial:
    checks: tuple[CheckRun, ...] = ()
    obstacle: str | None = None
    """Why the checks could not run."""
    no_sandbox: str | None = None
    """Why they ran without a sandbox."""


def run(root: Path, config: Config, settings: Settings, log: service.Log) -> Trial:
    """The checks and the files are the user's own, so they may go without a sandbox."""
    origin, _ = origins.of_folder(
        origins.here(root, settings), config, settings, None, pushes=False
    )
    try:
        sandbox, no_sandbox = working_sandbox(settings), None
    except Unavailable as error:
        sandbox, no_sandbox = NoSandbox(), str(error)
    environment = service.environment_for(origin, config, settings, sandbox, log)
    with closing(service.new_checker(environment, config.checks)) as checker:
        try:
            return Trial(checker.run(origin.tree).checks, no_sandbox=no_sandbox)
        except Unavailable as error:
            return Trial(obstacle=str(error))
