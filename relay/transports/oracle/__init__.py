"""The `oracle_api` and `oracle_browser` transports: two modes of the `oracle` command."""

from relay.base.settings import Settings
from relay.contracts.conversation import Transport
from relay.executors.descriptor import Program
from relay.transports.base import TransportClient
from relay.transports.descriptor import TransportDescriptor, program_environment

PROGRAM = Program("GPT_CONTROL_ORACLE", "oracle")


def _create_for_api(settings: Settings) -> TransportClient:
    from relay.transports.oracle.transport import Oracle

    # The run's own model server and key, which may not be the ones that were named last.
    own = {"OPENAI_API_KEY": settings.openai_api_key or ""}
    if "openai_base_url" in settings.model_fields_set:
        own["OPENAI_BASE_URL"] = settings.openai_base_url
    return Oracle("api", program_environment(settings) | own)


def _create_for_browser(settings: Settings) -> TransportClient:
    from relay.transports.oracle.transport import Oracle

    return Oracle("browser", program_environment(settings))


API_TRANSPORT = TransportDescriptor(
    name=Transport.ORACLE_API,
    title="Oracle",
    create=_create_for_api,
    retention="Oracle keeps its session, and the provider what its policy says.",
    program=PROGRAM,
    variables=("ORACLE_*", "AZURE_OPENAI_*"),
    in_doctor=True,
)
BROWSER_TRANSPORT = TransportDescriptor(
    name=Transport.ORACLE_BROWSER,
    title="Oracle",
    create=_create_for_browser,
    retention="The chat stays in your ChatGPT account, and in Oracle.",
    program=PROGRAM,
    variables=("ORACLE_*", "CHROME_PATH"),
    opens_window=True,
)
