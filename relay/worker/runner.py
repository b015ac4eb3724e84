"""What this machine can do as a runner."""

from relay import __version__
from relay.base.errors import Unavailable
from relay.base.settings import Settings
from relay.engine import routing
from relay.executors.programs import working_sandbox
from relay.executors.registry import Registry
from relay.sandbox.caps import cgroups
from relay.transports import registry as transports


def describe(settings: Settings, executors: Registry, name: str | None = None) -> routing.Runner:
    """Probe the sandbox, the executors and the transports, and build the announcement."""
    extra = settings.capabilities.replace(",", " ").split()
    digest = settings.home.variables_digest()  # first: a change while probing must not be missed
    settings = settings.current()
    offers = [each.offer(settings) for each in executors.values() if each.is_enabled(settings)]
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
        transports=tuple(transports.offers(settings)),
        sandbox=settings.sandbox,
        sandbox_problem=problem,
        caps_enforcer=cgroups.enforcer(),
        variables_digest=digest,
        disk_problem=settings.disk.problem(),
    )
