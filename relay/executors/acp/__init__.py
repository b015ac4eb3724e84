"""The `acp` executor, which runs any agent that speaks the Agent Client Protocol."""

from typing import TYPE_CHECKING

from relay.base.settings import Settings
from relay.executors.descriptor import LOCAL_CAPABILITIES, CommandLine, ExecutorDescriptor

if TYPE_CHECKING:
    from relay.executors.access import Access
    from relay.executors.acp.executor import AcpAgent

COMMAND = CommandLine("RELAY_ACP_COMMAND", default="")


def create(settings: Settings) -> "AcpAgent":
    from relay.executors.acp.executor import AcpAgent

    return AcpAgent.of(settings)


def access(settings: Settings) -> "Access":
    from relay.executors.acp.executor import model_access

    return model_access(settings)


def _probe(settings: Settings) -> str | None:
    from relay.executors.acp.probe import find_problem

    return find_problem(create(settings), settings)


EXECUTOR = ExecutorDescriptor(
    name="acp",
    create=create,
    capabilities=(*LOCAL_CAPABILITIES, "session.resume"),
    priority=80,
    program=COMMAND,
    variables=("RELAY_ACP_*",),
    enabled_by=COMMAND.variable,
    access=access,
    probe=_probe,
)
