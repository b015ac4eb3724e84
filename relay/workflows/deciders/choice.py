"""Chooses the decider: the configured one, else OpenAI's API, a signed-in agent or the rules."""

from relay.base.settings import Settings
from relay.executors.registry import signed_in_agent


def choose_decider(settings: Settings) -> str:
    if settings.decider or settings.openai_api_key:
        return settings.decider or "openai"
    return signed_in_agent(settings) or "rules"
