"""Chooses the decider: the configured one, else OpenAI's API, a signed-in agent or the rules."""

from relay.base.settings import Settings
from relay.executors.registry import agent_of, signed_in_agent


def choose_decider(settings: Settings) -> str:
    if settings.decider:
        return settings.decider
    if not settings.openai_api_key:
        return signed_in_agent(settings) or "rules"
    # Where the agent's settings name another server, the key may be that server's, and the user
    # has not chosen to send anything to OpenAI's.
    agent, access = agent_of("openai", settings)
    if access.problem and not access.login:
        return "rules"
    return "openai" if access.is_at(settings.openai_base_url) else agent.name
