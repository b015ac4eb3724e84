"""The `responses` transport: OpenAI's Responses API."""

from relay.base.errors import Unavailable
from relay.base.settings import Settings
from relay.contracts.conversation import Transport
from relay.transports.base import TransportClient
from relay.transports.descriptor import TransportDescriptor


def create(settings: Settings) -> TransportClient:
    if not settings.openai_api_key:
        raise Unavailable("Set OPENAI_API_KEY. For a local server, any value will do.")
    from relay.transports.responses.transport import ResponsesClient  # loads `openai`

    return ResponsesClient(
        settings.openai_api_key, settings.openai_base_url, settings.responses_model
    )


TRANSPORT = TransportDescriptor(
    name=Transport.RESPONSES,
    title="the Responses API",
    create=create,
    retention="The responses stay at the provider; at OpenAI, for 30 days or more.",
    server_and_model=lambda settings: (settings.openai_base_url, settings.responses_model),
)
