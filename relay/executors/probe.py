"""Starts an agent in the sandbox, to find faults that `--version` does not show."""

import os
import tempfile
from pathlib import Path

from relay.base.settings import Settings
from relay.contracts.result import Failure
from relay.executors.base import Assignment, Executor, Report
from relay.executors.programs import working_sandbox
from relay.gateway.usage import TOKENS_SPENT, TurnBudget
from relay.sandbox import toolchains
from relay.sandbox.process import Watchdog
from relay.sandbox.spec import SandboxSpec
from relay.store.redaction import Redactor

SECONDS = 60


def run_unpaid(agent: Executor, settings: Settings, *, read_only: bool = False) -> Report:
    """Run with no tokens to spend, so that no call reaches the model. Raises RelayError."""
    path, home = os.environ.get("PATH", os.defpath), Path.home()
    tools = toolchains.readable_for(map(Path, filter(os.path.isabs, path.split(":"))), [], home)
    with tempfile.TemporaryDirectory(prefix="relay-probe-") as name:
        (copy := Path(name, "copy")).mkdir()
        assignment = Assignment(
            prompt="Run nothing.",
            sandbox=working_sandbox(settings),
            sandbox_spec=SandboxSpec(
                copy, Path("/workspace"), Path(name), home, {"PATH": path}, tools
            ),
            watchdog=Watchdog(SECONDS),
            progress=lambda kind, text: None,
            budget=TurnBudget(max_tokens=0),
            read_only=read_only,
        )
        return agent.run(assignment)


def early_failure(report: Report) -> str | None:
    """Why an unpaid run ended before its first model call, if it did."""
    if isinstance(report.ending, Failure) and TOKENS_SPENT not in report.ending.message:
        return Redactor().text(report.ending.message)
    return None
