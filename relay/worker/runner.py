"""What this machine can do as a runner."""

from relay import __version__
from relay.base.errors import Unavailable
from relay.base.settings import Settings
from relay.contracts.terms import Terms
from relay.engine import routing
from relay.executors.programs import working_sandbox
from relay.executors.registry import Registry
from relay.sandbox.bare import Bare
from relay.sandbox.spec import Sandbox
from relay.transports import registry as providers
from relay.workflows import needs


def describe(settings: Settings, executors: Registry, name: str | None = None) -> routing.Runner:
    extra = settings.capabilities.replace(",", " ").split()
    digest = settings.home.variables_digest()  # first: a change while probing must not be missed
    settings = settings.current()
    offers = [make(settings).offer() for make in executors.values()]
    try:
        working_sandbox(settings)
        problem = None
    except Unavailable as error:
        problem = str(error)
    name = name or settings.home.machine_name
    return routing.Runner(
        name=name,
        queue=routing.runner_queue(name),
        version=__version__,
        slots=settings.slots,
        executors=tuple(o.but(capabilities=(*o.capabilities, *extra)) for o in offers),
        transports=tuple(providers.offers(settings)),
        sandbox_problem=problem,
        variables_digest=digest,
    )


def sandbox_for(terms: Terms, settings: Settings) -> Sandbox:
    """Fails closed, unless the user chose otherwise or the work is their own command."""
    if not terms.sandbox:
        return Bare()
    try:
        return working_sandbox(settings)
    except Unavailable as error:
        if needs.needs_sandbox(terms):
            raise Unavailable(f"{error} Or run the task with --no-sandbox.") from None
        return Bare()
