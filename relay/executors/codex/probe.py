"""Starts Codex in the sandbox, to find faults that `--version` does not show."""

import os
import tempfile
from pathlib import Path

from relay.base.errors import RelayError
from relay.base.settings import Settings
from relay.contracts.result import Failure
from relay.executors.base import Assignment
from relay.executors.codex.executor import Codex
from relay.executors.codex.turn import OWN_SANDBOX_BROKEN
from relay.executors.programs import working_sandbox
from relay.gateway.usage import TOKENS_SPENT, TurnBudget
from relay.sandbox.process import Watchdog
from relay.sandbox.spec import SandboxSpec
from relay.store.redaction import Redactor

PROMPT = 'Run nothing. Answer {"status": "PASS", "summary": "ready", "blockers": []}.'


def find_problem(codex: Codex, settings: Settings, live_seconds: float | None = None) -> str | None:
    """Why Codex cannot work here, if it cannot. Only with `live_seconds` is the model called."""
    # With no tokens to spend, the gateway passes no call to the model.
    budget = TurnBudget(max_tokens=0) if live_seconds is None else TurnBudget()
    try:
        with tempfile.TemporaryDirectory(prefix="relay-probe-") as name:
            (copy := Path(name, "copy")).mkdir()
            assignment = Assignment(
                prompt=PROMPT,
                sandbox=working_sandbox(settings),
                sandbox_spec=SandboxSpec(
                    copy, Path("/workspace"), Path(name), Path("/home/relay"), {"PATH": os.defpath}
                ),
                watchdog=Watchdog(live_seconds or 30),
                progress=lambda kind, text: None,
                budget=budget,
                read_only=True,  # as a reviewer, which also needs Codex's own sandbox
            )
            report = codex.run(assignment)
    except RelayError as error:
        return str(error)
    if isinstance(report.ending, Failure) and TOKENS_SPENT not in report.ending.message:
        return Redactor().text(report.ending.message)
    return next((text for text in report.warnings if text.startswith(OWN_SANDBOX_BROKEN)), None)
