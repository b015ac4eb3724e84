"""Starts Codex as a reviewer, which also needs Codex's own sandbox."""

from relay.base.errors import RelayError
from relay.base.settings import Settings
from relay.executors.codex.executor import Codex
from relay.executors.codex.turn import OWN_SANDBOX_BROKEN
from relay.executors.probe import early_failure, run_unpaid


def find_problem(codex: Codex, settings: Settings) -> str | None:
    """Why Codex cannot work here, if it cannot."""
    try:
        report = run_unpaid(codex, settings, read_only=True)
    except RelayError as error:
        return str(error)
    broken = (text for text in report.warnings if text.startswith(OWN_SANDBOX_BROKEN))
    return early_failure(report) or next(broken, None)
