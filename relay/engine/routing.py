"""Matches what a job needs against what runners offer, and names the queues to ring."""

from collections.abc import Sequence

from relay.contracts.conversation import Transport
from relay.contracts.spec import ANY_AGENT, COMMAND
from relay.contracts.values import Stored, Value

CONTROL = "control"
RUNNER = "runner"
SANDBOX = "sandbox"
NO_RUNNER = "No runner is up. Start one with `relay up` or `relay runner start`."


class Offer(Value):
    """One executor or transport on one runner. With a `problem`, it takes no work."""

    name: str
    version: str = ""
    priority: int = 0
    capabilities: tuple[str, ...] = ()
    access: str | None = None
    """Whether an agent reaches its model with a `key` or a `login`."""
    problem: str | None = None


class Runner(Stored):
    """What a runner announces about itself: its queue, slots, executors and transports."""

    name: str
    queue: str
    slots: int
    executors: tuple[Offer, ...]
    transports: tuple[Offer, ...] = ()
    sandbox: str = "bubblewrap"
    sandbox_problem: str | None
    caps_enforcer: str = "nothing"
    """`cgroups`, or `a watchdog`. The first release had no caps."""
    variables_digest: str = ""
    version: str = ""
    instance: str = ""
    """Tells this process from any other that has used the name."""
    draining: bool = False
    problem: str | None = None
    """Why it takes no work, although it is up."""
    disk_problem: str | None = None
    """Set while its disk is full. It then offers nothing, so its jobs go to others, or wait."""

    @property
    def capabilities(self) -> list[str]:
        return sorted({name for executor in self.executors for name in executor.capabilities})

    @property
    def offers(self) -> frozenset[str]:
        if self.disk_problem:
            return frozenset()
        offers = {RUNNER} if self.sandbox_problem else {RUNNER, SANDBOX}
        for executor in self.executors:
            offers.update(executor.capabilities)
            if not executor.problem:
                names = [executor.name] if executor.name == COMMAND else [executor.name, ANY_AGENT]
                offers.update(*(executor_needs(name, executor.capabilities) for name in names))
        offers.update(f"transport:{offer.name}" for offer in self.transports if not offer.problem)
        return frozenset(offers)


def runner_queue(name: str) -> str:
    """A queue for each runner, so that none takes the message for a job that it cannot do."""
    return f"runner.{name}"


def worker_name(name: str, role: str = RUNNER) -> str:
    """The name under which a worker claims jobs. `name` is its runner's or its machine's."""
    return f"{role}@{name}"


def machine_queue(machine: str) -> str:
    return f"machine.{machine}"


def turn_needs(transport: Transport, machine: str) -> tuple[str, ...]:
    return (machine_queue(machine),) if transport.in_browser else (RUNNER, f"transport:{transport}")


def transport_problem(transport: Transport, runners: Sequence[Runner]) -> str | None:
    """Why no runner has the transport, if none has."""
    problems = [
        r.disk_problem or o.problem for r in runners for o in r.transports if o.name == transport
    ]
    return None if None in problems else next(iter(problems), NO_RUNNER)


def sandbox_problem(runners: Sequence[Runner]) -> str | None:
    """Why no runner has a sandbox, if none has."""
    problems = [runner.disk_problem or runner.sandbox_problem for runner in runners]
    return None if None in problems else next(iter(problems), NO_RUNNER)


def queues(wanted: Sequence[str], runners: Sequence[Runner]) -> list[str]:
    """The queues of the runners that meet these needs. Without RUNNER, each need is a queue."""
    if RUNNER not in wanted:
        return list(wanted)
    return sorted({runner.queue for runner in runners if runner.offers.issuperset(wanted)})


def executor_needs(executor: str, capabilities: Sequence[str]) -> tuple[str, ...]:
    return (f"{executor}:", *(f"{executor}:{capability}" for capability in capabilities))
