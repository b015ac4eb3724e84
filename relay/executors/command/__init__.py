"""The `command` executor, which runs the user's own command in place of an agent."""

from typing import TYPE_CHECKING

from relay.base.settings import Settings
from relay.contracts.spec import COMMAND
from relay.executors.descriptor import ExecutorDescriptor

if TYPE_CHECKING:
    from relay.executors.command.executor import Command


def create(settings: Settings) -> "Command":
    from relay.executors.command.executor import Command

    return Command()


EXECUTOR = ExecutorDescriptor(name=COMMAND, create=create)
