"""The Codex executor."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relay.base.settings import Settings
from relay.executors.descriptor import AGENT_CAPABILITIES, ExecutorDescriptor, Program

if TYPE_CHECKING:
    from relay.executors.access import Access
    from relay.executors.codex.executor import Codex
    from relay.executors.user_setup import UserSetup

PROFILE_VARIABLE = "RELAY_CODEX_PROFILE"


def create(settings: Settings) -> "Codex":
    from relay.executors.codex.executor import Codex

    return Codex(settings.codex_bin, access(settings), _user_setup(settings))


def access(settings: Settings) -> "Access":
    from relay.executors.codex.provider import find_access

    return find_access(_user_setup(settings), settings)


def _user_setup(settings: Settings) -> "UserSetup":
    from relay.executors.user_setup import UserSetup, pick

    return UserSetup(settings.codex_home, pick(settings.environment(), [PROFILE_VARIABLE]))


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
    vendor="openai",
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
