"""Charges the model calls that Claude Code reports, each as soon as it is known."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from relay.executors.route import Route
from relay.gateway.model_api import ANTHROPIC, MALFORMED
from relay.gateway.usage import Usage

COUNTS = {
    "input": "inputTokens",
    "cache_read": "cacheReadInputTokens",
    "cache_write": "cacheCreationInputTokens",
    "output": "outputTokens",
}


@dataclass
class Calls:
    _charged: dict[str, Usage] = field(default_factory=dict)
    """By the id of the message."""
    _streaming: dict[str | None, str] = field(default_factory=dict)
    """The message that is being written: for the agent, and for each subagent."""

    def charge(self, event: Any, route: Route) -> str | None:
        """Returns why the turn must end, if this event shows a call past the budget."""
        with suppress(*MALFORMED):
            report, author = event.get("event", event), event.get("parent_tool_use_id")
            match report:
                case {"type": "message_start" | "assistant", "message": {"id": str(call)} as given}:
                    self._streaming[author], model = call, given.get("model")
                case {"type": "message_delta"}:
                    model = self._charged[call := self._streaming[author]].model
                case {"type": "result", "model_usage_since_last_result": dict(by_model)} if (
                    by_model
                ):
                    route.charge(self._unreported(by_model))
                    self._charged.clear()  # a message can start another turn
                    return None
                case _:
                    return None
            before = self._charged.get(call)
            spent = None if before else route.must_stop()
            usage = ANTHROPIC.usage_in(report, before or Usage())
            self._charged[call] = replace(usage, model=model)
            route.charge(self._charged[call], before)
            return spent
        return None

    def _unreported(self, by_model: dict[str, Any]) -> Usage:
        """Only the turn's totals show a summary of the history, or a subagent's last call."""
        rest: dict[str, Any] = {"model": next(iter(by_model))}
        for ours, theirs in COUNTS.items():
            total = sum(int(counts[theirs]) for counts in by_model.values())
            rest[ours] = max(0, total - sum(getattr(call, ours) for call in self._charged.values()))
        return Usage(**rest)
