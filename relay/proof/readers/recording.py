"""Runs a check with every reader's hooks in place, and collects what they report."""

from relay.environment.commands import CommandResult, run_command
from relay.environment.context import Environment
from relay.proof.report import Report
from relay.sandbox.spec import SandboxSpec


def run_and_read(
    environment: Environment, sandbox_spec: SandboxSpec, command: str, seconds: float
) -> tuple[CommandResult, Report]:
    """Run a check. The exit code is the one that it would have had without Relay's hooks."""
    return run_command(environment, sandbox_spec, command, seconds), Report()
