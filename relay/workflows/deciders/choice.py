"""Who decides, where no one has said."""

from relay.base.settings import Settings


def choose_decider(settings: Settings) -> str:
    if settings.decider or settings.openai_api_key:
        return settings.decider or "openai"
    from relay.executors.access import signed_in

    return signed_in(settings) or "rules"
