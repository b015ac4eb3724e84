"""The Codex executor."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relay.base.settings import Settings
from relay.executors.descriptor import AGENT_CAPABILITIES, ExecutorDescriptor, Program

if TYPE_CHECKING:
    from relay.executors.access import Access
    from relay.executors.codex.executor import Codex

PROFILE_VARIABLE = "RELAY_CODEX_PROFILE"


def create(settings: Settings) -> "Codex":
    from relay.executors.codex.executor import Codex
    from relay.executors.user_setup import UserSetup, pick

    user = UserSetup(settings.codex_home, pick(settings.environment(), [PROFILE_VARIABLE]))
    return Codex(settings.codex_bin, access(settings), user)


def access(settings: Settings) -> "Access":
    from relay.executors.access import Access
    from relay.executors.codex.login import CodexLoginFormat
    from relay.executors.login import Login
    from relay.gateway.model_api import OPENAI

    login = Login(CodexLoginFormat(), settings.codex_home, settings.codex_login_origin)
    return Access.choose(OPENAI, login, settings)


def _probe(settings: Settings) -> str | None:
    from relay.executors.codex.probe import find_problem

    return find_problem(create(settings), settings)


def _bundled_bubblewrap(settings: Settings) -> Path | None:
    from relay.executors.codex.program import bundled_bubblewrap

    return bundled_bubblewrap(settings.codex_bin)


def _demo_reply(step: str | dict[str, Any]) -> dict[str, Any]:
    if isinstance(step, str):
        return {"tool": "exec_command", "input": {"cmd": step}}
    return {"text": json.dumps(step)}


EXECUTOR = ExecutorDescriptor(
    name="codex",
    title="Codex",
    create=create,
    capabilities=AGENT_CAPABILITIES,
    priority=100,
    program=Program("RELAY_CODEX_BIN", "codex"),
    variables=("CODEX_HOME", PROFILE_VARIABLE, "RELAY_CODEX_LOGIN_ORIGIN"),
    access=access,
    probe=_probe,
    review_retention="OpenAI keeps the requests as long as its API data policy says.",
    bundled_bubblewrap=_bundled_bubblewrap,
    demo_reply=_demo_reply,
)
