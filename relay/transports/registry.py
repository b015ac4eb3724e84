"""The transports, by name."""

from collections.abc import Mapping
from functools import partial

from relay.base.settings import Settings
from relay.contracts.conversation import Transport
from relay.engine.routing import Offer
from relay.executors.descriptor import ExecutorDescriptor
from relay.executors.registry import BUILT_IN_AGENTS, DEFAULT_AGENT
from relay.transports import chrome_bridge, oracle, responses
from relay.transports.base import TransportClient
from relay.transports.descriptor import TransportDescriptor


def _agent_client(agent: ExecutorDescriptor, settings: Settings) -> TransportClient:
    from relay.transports.agent import AgentTransport  # loads the sandbox

    return AgentTransport(agent, settings)


AGENT_TRANSPORTS = tuple(
    TransportDescriptor(
        name=Transport(agent.name),
        title=agent.title,
        create=partial(_agent_client, agent),
        retention=agent.review_retention,
        reads_snapshots=True,
    )
    for agent in BUILT_IN_AGENTS
    if agent.review_retention
)
TRANSPORTS: Mapping[Transport, TransportDescriptor] = {
    transport.name: transport
    for transport in (
        chrome_bridge.TRANSPORT,
        *AGENT_TRANSPORTS,
        responses.TRANSPORT,
        oracle.API_TRANSPORT,
        oracle.BROWSER_TRANSPORT,
    )
}
DEFAULT_TRANSPORT = Transport(DEFAULT_AGENT.name)


def client(transport: Transport, settings: Settings) -> TransportClient:
    return TRANSPORTS[transport].create(settings)


def offers(settings: Settings) -> list[Offer]:
    """What a runner announces. Browser transports run on the machine that asks, not on a runner."""
    return [t.offer(settings) for t in TRANSPORTS.values() if not t.name.in_browser]
