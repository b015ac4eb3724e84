"""Deterministic matching: what a job needs, what a runner offers, and whose doorbell to ring."""

import hashlib
from collections.abc import Sequence

from relay.contracts.conversation import Transport
from relay.contracts.terms import Terms
from relay.contracts.values import Value
from relay.machines.state import Stage

CONTROL = "control"
RUNNER = "runner"
SANDBOX = "sandbox"
COMMAND = "command"
NO_RUNNER = "No runner is up. Start one with `relay up`."


class Offer(Value):
    """One executor or transport on one runner. With a `problem`, it takes no work."""

    name: str
    version: str = ""
    priority: int = 0
    capabilities: tuple[str, ...] = ()
    problem: str | None = None


class Runner(Value):
    """A runner's announcement."""

    name: str
    queue: str
    slots: int
    executors: tuple[Offer, ...]
    transports: tuple[Offer, ...] = ()
    sandbox_problem: str | None
    variables_digest: str = ""

    @property
    def offers(self) -> frozenset[str]:
        offers = {RUNNER} if self.sandbox_problem else {RUNNER, SANDBOX}
        for executor in self.executors:
            offers.update(executor.capabilities)
            if not executor.problem:
                offers.update(_executor_needs(executor.name, executor.capabilities))
        offers.update(f"transport:{offer.name}" for offer in self.transports if not offer.problem)
        return frozenset(offers)


def shared_queue(runner: Runner) -> str:
    """Equal runners arrive at the same name."""
    return "runners." + hashlib.sha256("\0".join(sorted(runner.offers)).encode()).hexdigest()[:12]


def machine_queue(machine: str) -> str:
    return f"machine.{machine}"


def needs_sandbox(terms: Terms) -> bool:
    """A plain command is the user's own words, and may go without."""
    return terms.sandbox and terms.executor != COMMAND


def needs(terms: Terms, stage: Stage) -> tuple[str, ...]:
    sandbox = (SANDBOX,) if needs_sandbox(terms) else ()
    match stage:
        case Stage.ATTEMPT:
            return (RUNNER, *sandbox, *_executor_needs(terms.executor, terms.gap))
        case Stage.VERIFY:
            return (RUNNER, *sandbox, *terms.gap)
        case Stage.DECIDE | Stage.REVIEW:
            return (CONTROL,)
        case Stage.DELIVER:
            return (machine_queue(terms.origin.machine),)


def turn_needs(transport: Transport, machine: str) -> tuple[str, ...]:
    return (machine_queue(machine),) if transport.in_browser else (RUNNER, f"transport:{transport}")


def transport_problem(transport: Transport, runners: Sequence[Runner]) -> str | None:
    """Why no runner has the transport, if none has."""
    problems = [o.problem for r in runners for o in r.transports if o.name == transport]
    return None if None in problems else next(iter(problems), NO_RUNNER)


def queues(wanted: Sequence[str], runners: Sequence[Runner]) -> list[str]:
    """Where a job with these needs can be taken up. Other needs than a runner's name a queue."""
    if RUNNER not in wanted:
        return list(wanted)
    return sorted({runner.queue for runner in runners if runner.offers.issuperset(wanted)})


def choose_agent(gap: Sequence[str], runners: Sequence[Runner], default: str) -> str:
    """By capabilities, then priority, then name. `command` is never chosen unasked."""
    able = [
        offer
        for runner in runners
        for offer in runner.executors
        if offer.name != COMMAND and not offer.problem and set(gap) <= set(offer.capabilities)
    ]
    return min(able, key=lambda offer: (-offer.priority, offer.name)).name if able else default


def explain(terms: Terms, runners: Sequence[Runner]) -> str:
    """Why no runner can take the task, and the fix."""
    if not runners:
        return NO_RUNNER
    return " ".join(f"{runner.name}: {_lack(terms, runner)}" for runner in runners[:3])


def _lack(terms: Terms, runner: Runner) -> str:
    offer = next((e for e in runner.executors if e.name == terms.executor), None)
    if offer is None:
        return f"It has no executor named {terms.executor}."
    if offer.problem:
        return offer.problem
    if missing := sorted(set(terms.gap) - set(offer.capabilities)):
        return (
            f"It lacks the capability `{missing[0]}`. A runner declares more in RELAY_CAPABILITIES."
        )
    return f"{runner.sandbox_problem} Or run the task with --no-sandbox."


def _executor_needs(executor: str, capabilities: Sequence[str]) -> tuple[str, ...]:
    return (f"{executor}:", *(f"{executor}:{capability}" for capability in capabilities))
