"""Which calls a live check makes, what they may cost, and how each went."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from relay.base.errors import RelayError
from relay.base.settings import Settings
from relay.contracts.config import AgentChoice, Config
from relay.contracts.cost import CostSummary
from relay.contracts.spec import is_agent
from relay.contracts.values import Value, clip
from relay.engine.routing import Offer
from relay.executors import acp
from relay.executors.descriptor import ExecutorDescriptor
from relay.executors.registry import BUILT_IN_AGENTS, EXECUTORS, agent_of
from relay.gateway.prices import cost_of
from relay.gateway.usage import Usage
from relay.ops.live import calls
from relay.transports.descriptor import TransportDescriptor
from relay.transports.registry import TRANSPORTS
from relay.workflows.deciders.choice import choose_decider
from relay.workflows.deciders.model import DEFAULT_MODEL

Role = Literal["agent", "reviewer", "decider"]
AGENT_PROMPT, API_PROMPT, ANSWER = 15_000, 1500, 500
"""Tokens, roughly. An agent sends its own instructions and tools with any prompt."""
COSTLY_INPUT, COSTLY_OUTPUT = 12.5e-6, 50e-6
"""Dollars a token at the top of the vendors' general models, for a model not known beforehand."""


class Result(Value):
    name: str
    role: Role
    status: Literal["ok", "FAIL", "skipped"]
    version: str | None
    access: str | None
    model: str | None = None
    tokens: int = 0
    cost: CostSummary | None = None
    seconds: float = 0
    detail: str = ""
    """Why it failed or was skipped, and any warnings."""


@dataclass(frozen=True)
class LiveCall:
    """A call that is yet to be made. It is skipped if its offer has a problem."""

    role: Role
    offer: Offer
    make: Callable[[calls.Outcome], None]
    server: str | None = None
    estimate: float | None = None
    """In dollars, to the cent, if the call is billed by the token and Relay can tell how many."""

    def run(self) -> Result:
        offer = self.offer
        result = partial(
            Result,
            name=offer.name,
            role=self.role,
            version=offer.version or None,
            access=offer.access,
        )
        if offer.problem:
            return result(status="skipped", detail=offer.problem)
        outcome, problems, started = calls.Outcome(), [], time.monotonic()
        try:
            self.make(outcome)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - it must not hide the other calls
            problems.append(str(error) if isinstance(error, RelayError) else repr(error))
        return result(
            status="FAIL" if problems else "ok",
            model=outcome.model,
            tokens=outcome.tokens,
            cost=outcome.cost.summary(outcome.tokens),
            seconds=round(time.monotonic() - started, 1),
            detail=clip(" ".join([*problems, *outcome.warnings]), 4000),
        )


def plan(settings: Settings, config: Config, seconds: float) -> list[LiveCall]:
    """Every agent, every transport that takes no focus from the user, and the `openai` decider."""
    agents = [e for e in EXECUTORS.values() if is_agent(e.name) and e.is_enabled(settings)]
    transports = [t for t in TRANSPORTS.values() if not t.opens_window]
    return [
        *(of_agent(agent, settings, config, seconds) for agent in agents),
        *(_of_transport(transport, settings, seconds) for transport in transports),
        *([_of_decider(settings)] if choose_decider(settings) == "openai" else []),
    ]


def of_agent(
    agent: ExecutorDescriptor, settings: Settings, config: Config, seconds: float
) -> LiveCall:
    make = partial(calls.call_agent, agent, config, settings, seconds)
    model = config.agents.get(agent.name, AgentChoice()).model
    if agent is acp.EXECUTOR:
        model = model or settings.relay_acp_model
    return _through_agent("agent", agent, settings, make, model)


def _through_agent(
    role: Role,
    agent: ExecutorDescriptor,
    settings: Settings,
    make: Callable[[calls.Outcome], None],
    model: str | None = None,
) -> LiveCall:
    offer = agent.offer(settings)
    if offer.problem or not agent.access or (access := agent.access(settings)).login:
        return LiveCall(role, offer, make)
    if model and not access.is_vendors and cost_of(Usage(model, output=ANSWER)).unpriced:
        return LiveCall(role, offer, make, access.base_url)  # such as a local model
    return LiveCall(role, offer, make, access.base_url, _estimate(model, AGENT_PROMPT))


def _of_transport(transport: TransportDescriptor, settings: Settings, seconds: float) -> LiveCall:
    make = partial(calls.call_transport, transport, settings, seconds)
    if agent := next((a for a in BUILT_IN_AGENTS if a.name == transport.name), None):
        return _through_agent("reviewer", agent, settings, make)
    offer = transport.offer(settings).but(access="login" if transport.name.in_browser else "key")
    if offer.access == "key" and not offer.problem:
        offer = offer.but(problem=_key_problem(settings))
    if not transport.server_and_model:
        return LiveCall("reviewer", offer, make)
    server, model = transport.server_and_model(settings)
    return LiveCall("reviewer", offer, make, server, _estimate(model, API_PROMPT))


def _key_problem(settings: Settings) -> str | None:
    (agent, access), key = agent_of("openai", settings), settings.openai_api_key
    if not key or access.api_key != key or access.is_at(settings.openai_base_url):
        return None
    return (
        f"{agent.title}'s settings use OPENAI_API_KEY for another server, so it is not sent to "
        "OpenAI's. Name that server in OPENAI_BASE_URL."
    )


def _of_decider(settings: Settings) -> LiveCall:
    problem = None if settings.openai_api_key else "Set OPENAI_API_KEY."
    offer = Offer(name="openai", access="key", problem=problem)
    estimate = _estimate(settings.decision_model or DEFAULT_MODEL, API_PROMPT)
    make = partial(calls.call_decider, settings)
    return LiveCall("decider", offer, make, settings.openai_base_url, estimate)


def _estimate(model: str | None, prompt: int) -> float:
    listed = cost_of(Usage(model, cache_write=prompt, output=ANSWER)).usd
    return max(0.01, round(listed or prompt * COSTLY_INPUT + ANSWER * COSTLY_OUTPUT, 2))
