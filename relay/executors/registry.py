"""The executors that a runner has."""

from collections.abc import Callable, Mapping

from relay.executors.base import Executor
from relay.executors.claude import Claude
from relay.executors.codex import Codex
from relay.executors.command import Command
from relay.settings import Settings

Registry = Mapping[str, Callable[[Settings], Executor]]

EXECUTORS: Registry = {
    "codex": Codex.from_settings,
    "claude": Claude.from_settings,
    "command": lambda settings: Command(),
}
