"""All that the rest of Relay knows of a transport, besides what the `Transport` enum says.

Every command imports the descriptors, so they import their transport's code only when it is used.
"""

from collections.abc import Callable
from dataclasses import dataclass

from relay.base.errors import RelayError
from relay.base.settings import Settings
from relay.contracts.conversation import Thread, Transport
from relay.engine.routing import Offer
from relay.executors.descriptor import Program
from relay.transports.base import TransportClient


@dataclass(frozen=True, kw_only=True)
class TransportDescriptor:
    name: Transport
    title: str
    """The product's name, for messages."""
    create: Callable[[Settings], TransportClient]
    """It may raise Unavailable, with the fix."""
    retention: str
    """What stays outside Relay once a conversation is closed."""
    program: Program | None = None
    """Its variable holds a whole command line."""
    variables: tuple[str, ...] = ()
    """Patterns of the environment variables that commands pass on to a running stack."""
    makes_images: bool = False
    reads_snapshots: bool = False
    """Whether its model can open files, as the context `repo` needs."""
    opens_window: bool = False
    """It takes the user's focus, so each request must allow that."""
    in_doctor: bool = False
    """Whether `relay doctor` has a line for it. An agent has one as an executor."""
    server_and_model: Callable[[Settings], tuple[str, str]] | None = None
    """The base URL and the default model, if Relay itself calls the API."""
    preferred_if: Callable[[Settings], bool] | None = None
    """When this holds, requests that name no transport go here and not to the default agent."""
    close_tab: Callable[[Settings, Thread, str], None] | None = None
    """Closes the browser tab of the conversation with this id."""

    def offer(self, settings: Settings) -> Offer:
        """What a runner announces for it."""
        try:
            return Offer(name=self.name, version=self.create(settings).version())
        except RelayError as error:
            return Offer(name=self.name, problem=str(error))


def program_environment(settings: Settings) -> dict[str, str]:
    """The environment for an outside program. RELAY_ variables hold secrets, and are left out."""
    return {k: v for k, v in settings.environment().items() if not k.startswith("RELAY_")}
