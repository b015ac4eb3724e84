"""Which transport takes a request, and whether it can."""

from collections.abc import Callable
from dataclasses import dataclass

from relay.base.errors import Refused, Unavailable
from relay.base.settings import Settings
from relay.contracts.conversation import Transport
from relay.engine import routing
from relay.reviews.intake import Ask
from relay.transports import registry
from relay.transports.registry import DEFAULT_TRANSPORT, TRANSPORTS


@dataclass(frozen=True)
class TransportChoice:
    settings: Settings
    runners: Callable[[], list[routing.Runner]]
    """Called only if they matter, since it may wait for one to start."""

    def automatic(self, ask: Ask) -> Transport:
        """The transport for a request that names none."""
        if ask.kind == "image":
            return _image_maker()
        for transport in TRANSPORTS.values():
            fits = transport.reads_snapshots or ask.context != "repo"
            if fits and transport.preferred_if and transport.preferred_if(self.settings):
                return transport.name
        if problem := routing.transport_problem(DEFAULT_TRANSPORT, self.runners()):
            others = [t for t in TRANSPORTS.values() if t.name is not DEFAULT_TRANSPORT]
            install = " or ".join(t.title for t in others if t.preferred_if)
            names = ", ".join(t.name for t in others if not t.preferred_if)
            raise Unavailable(
                f"No transport is chosen by itself here. {problem} Or install {install}, or "
                f"name a --transport: {names}."
            )
        return DEFAULT_TRANSPORT

    def require(self, transport: Transport, ask: Ask) -> None:
        """Raise, with the fix, unless the transport can take this request now."""
        if TRANSPORTS[transport].opens_window and not ask.allow_focus_steal:
            raise Refused(
                f"`{transport}` opens a window. "
                "Allow that with --allow-focus-steal (allow_focus_steal)."
            )
        if ask.kind == "image" and not TRANSPORTS[transport].makes_images:
            raise Refused(f"Only `{_image_maker()}` makes images.")
        if ask.context == "repo" and not TRANSPORTS[transport].reads_snapshots:
            able = " or ".join(f"`{t.name}`" for t in TRANSPORTS.values() if t.reads_snapshots)
            raise Refused(
                f"`{transport}` cannot open files, which the context `repo` needs. "
                f"Ask {able}, or name the files that it should see."
            )
        if ask.reproduce and (problem := routing.sandbox_problem(self.runners())):
            raise Unavailable(f"--reproduce runs a model's tests only in a sandbox. {problem}")
        if transport.in_browser:
            registry.client(transport, self.settings.current()).version()
        elif problem := routing.transport_problem(transport, self.runners()):
            raise Unavailable(f"`{transport}` is not available. {problem}")


def _image_maker() -> Transport:
    return next(transport.name for transport in TRANSPORTS.values() if transport.makes_images)
