"""The `chrome_bridge` transport: ChatGPT in the user's own Chrome."""

from typing import TYPE_CHECKING

from relay.base.settings import Settings
from relay.contracts.conversation import Transport
from relay.executors.descriptor import Program
from relay.transports.descriptor import TransportDescriptor, program_environment

if TYPE_CHECKING:
    from relay.transports.chrome_bridge.transport import ChromeBridge

ORIGIN_VARIABLE = "RELAY_CHAT_ORIGIN"


def create(settings: Settings) -> "ChromeBridge":
    from relay.transports.chrome_bridge.transport import ChromeBridge

    origin = {ORIGIN_VARIABLE: settings.environment().get(ORIGIN_VARIABLE, "")}
    return ChromeBridge(program_environment(settings) | origin)


TRANSPORT = TransportDescriptor(
    name=Transport.CHROME_BRIDGE,
    title="Chrome Bridge",
    create=create,
    retention="The chat and its uploads stay in your ChatGPT account.",
    program=Program("GPT_CONTROL_BRIDGE", "chrome-bridge"),
    variables=(ORIGIN_VARIABLE, "CHROME_BRIDGE_*", "BRIDGE_*"),
    makes_images=True,
    in_doctor=True,
    preferred_if=lambda settings: create(settings).installed(),
    close_tab=lambda settings, thread, conversation: create(settings).close(thread, conversation),
)
