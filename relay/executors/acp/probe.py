"""Starts the agent in the sandbox, to see that it speaks the protocol and calls the gateway."""

from relay.base.errors import RelayError
from relay.base.settings import Settings
from relay.executors.acp.executor import AcpAgent
from relay.executors.probe import early_failure, run_unpaid
from relay.store.redaction import Redactor


def find_problem(agent: AcpAgent, settings: Settings) -> str | None:
    try:
        failure = early_failure(run_unpaid(agent, settings))
    except RelayError as error:
        return Redactor().text(str(error))
    return failure and f"{agent.launch.name} did not call Relay's gateway. {failure}"
