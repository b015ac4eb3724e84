"""The executors that a runner has."""

from collections.abc import Callable, Mapping

from relay.base.settings import Settings
from relay.executors.base import Executor
from relay.executors.claude.executor import Claude
from relay.executors.codex.executor import Codex
from relay.executors.command import Command

Registry = Mapping[str, Callable[[Settings], Executor]]

EXECUTORS: Registry = {
    "codex": Codex.from_settings,
    "claude": Claude.from_settings,
    "command": lambda settings: Command(),
}
