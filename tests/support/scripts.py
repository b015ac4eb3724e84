"""The steps with which a scripted model makes either agent do the same thing."""

import json
from types import SimpleNamespace

from tests.support import model_server


def _escalated(command, reason="It needs more."):
    asked = {"cmd": command, "sandbox_permissions": "require_escalated", "justification": reason}
    return {"tool": "exec_command", "input": asked}


def _awaited(command):
    """By default Codex goes on to its next step after 10 s, while the command still runs."""
    return {"tool": "exec_command", "input": {"cmd": command, "yield_time_ms": 30_000}}


def _bash(command, reason="It needs more."):
    return {"tool": "Bash", "input": {"command": command, "description": reason}}


def _structured(step):
    return lambda *args, **more: {
        "tool": "StructuredOutput",
        "input": json.loads(step(*args, **more)["text"]),
    }


def _decides(decision, reason="Because.", **more):
    unset = dict.fromkeys(("delegated_scope", "executor", "required_authorization"))
    return model_server.decides(decision, reason, **{"rulings": [], **unset, **more})


CODEX_SAYS = SimpleNamespace(
    vendor="OPENAI",
    runs=model_server.runs,
    awaits=_awaited,
    asks=_escalated,
    claims=model_server.claims,
    decides=_decides,
)
CLAUDE_SAYS = SimpleNamespace(
    vendor="ANTHROPIC",
    runs=_bash,
    awaits=_bash,
    asks=_bash,
    claims=_structured(model_server.claims),
    decides=_structured(_decides),
)
SAYS = {"codex": CODEX_SAYS, "claude": CLAUDE_SAYS}
