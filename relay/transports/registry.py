"""The transports. A new one is one file, a name in `Transport`, and one case here."""

from functools import partial

from relay.base.errors import RelayError, Unavailable
from relay.base.settings import Settings
from relay.contracts.conversation import Transport
from relay.engine.routing import Offer
from relay.executors.claude.executor import Claude
from relay.executors.codex.executor import Codex
from relay.executors.programs import working_sandbox
from relay.transports.agent import AgentTransport
from relay.transports.base import TransportClient
from relay.transports.chrome_bridge.transport import ChromeBridge
from relay.transports.oracle import Oracle


def provider(transport: Transport, settings: Settings) -> TransportClient:
    match transport:
        case Transport.CODEX:
            return AgentTransport(Codex.from_settings(settings), partial(working_sandbox, settings))
        case Transport.CLAUDE:
            return AgentTransport(
                Claude.from_settings(settings), partial(working_sandbox, settings)
            )
        case Transport.RESPONSES:
            if not settings.openai_api_key:
                raise Unavailable("Set OPENAI_API_KEY. For a local server, any value will do.")
            from relay.transports.responses.transport import Background  # loads `openai`

            return Background(
                settings.openai_api_key, settings.openai_base_url, settings.responses_model
            )
        case Transport.CHROME_BRIDGE:
            return bridge(settings)
        case Transport.ORACLE_BROWSER:
            return Oracle("browser", _variables(settings))
        case Transport.ORACLE_API:
            return Oracle("api", _with_openai(settings))


def bridge(settings: Settings) -> ChromeBridge:
    return ChromeBridge(_variables(settings))


def offer(transport: Transport, settings: Settings) -> Offer:
    try:
        return Offer(name=transport, version=provider(transport, settings).version())
    except RelayError as error:
        return Offer(name=transport, problem=str(error))


def offers(settings: Settings) -> list[Offer]:
    """What a runner announces. A browser belongs to the machine that asks, and is probed there."""
    return [offer(transport, settings) for transport in Transport if not transport.in_browser]


def _variables(settings: Settings) -> dict[str, str]:
    """For another program: without Relay's own servers, and the secrets that it was handed."""
    known = settings.environment().items()
    return {k: v for k, v in known if k == "RELAY_CHAT_ORIGIN" or not k.startswith("RELAY_")}


def _with_openai(settings: Settings) -> dict[str, str]:
    """The run's own model server and key, which may not be the ones that were named last."""
    own = {"OPENAI_API_KEY": settings.openai_api_key or ""}
    if "openai_base_url" in settings.model_fields_set:
        own["OPENAI_BASE_URL"] = settings.openai_base_url
    return {**_variables(settings), **own}
