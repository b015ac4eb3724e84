"""Which transports are ready, in the JSON of GPT-Control's diagnosis, whose fields are fixed."""

from collections.abc import Sequence
from typing import Any

from relay.base.settings import Settings
from relay.contracts.conversation import Transport
from relay.engine import routing
from relay.transports import chrome_bridge


def report(settings: Settings, runners: Sequence[routing.Runner]) -> dict[str, Any]:
    def offered(transport: Transport, problem_field: str) -> dict[str, Any]:
        if problem := routing.transport_problem(transport, runners):
            return {"available": False, problem_field: problem}
        runner, offer = next(
            (r, o) for r in runners for o in r.transports if o.name == transport and not o.problem
        )
        return {"available": True, "version": offer.version, "origin": runner.name}

    bridge, codex = chrome_bridge.create(settings).diagnose(), offered(Transport.CODEX, "install")
    preferred = "codex" if codex["available"] else "none"
    if bridge["available"] or bridge["installed"]:
        preferred = "chrome_bridge" if bridge["available"] else "chrome_bridge_unavailable"
    return {
        "preferred": preferred,
        "focusSafety": "Only oracle_browser takes the focus, and it needs allow_focus_steal.",
        "chromeBridge": bridge,
        "codex": codex,
        "claude": offered(Transport.CLAUDE, "install"),
        "responses": offered(Transport.RESPONSES, "reason"),
        "oracle": {**offered(Transport.ORACLE_API, "install"), "explicitOnly": True},
    }
