"""Records an attempt's usage and time while it runs, so that a crash does not refund them."""

from contextlib import suppress

from relay.base import clock
from relay.base.errors import Fenced
from relay.contracts.cost import Cost
from relay.gateway.usage import TurnBudget
from relay.store.database import DatabaseDown
from relay.workflows import events
from relay.workflows.jobs.context import Job

SHORTEST_INTERVAL, LONGEST_INTERVAL = 1, 60
READINGS_IN_A_BUDGET = 50


class Meter:
    def __init__(self, job: Job) -> None:
        self._job = job
        left = job.state.tokens_left(job.spec), job.state.cost_left(job.spec)
        self.budget = TurnBudget(*left, on_charge=self._record)
        share = (job.spec.max_seconds or float("inf")) / READINGS_IN_A_BUDGET
        self._interval = min(max(share, SHORTEST_INTERVAL), LONGEST_INTERVAL)
        self._since = self._tried = clock.awake()

    def _record(self, tokens: int, cost: Cost) -> None:
        with suppress(Fenced):  # called on the gateway's thread; the watchdog ends the attempt
            self._job.report(events.Used(tokens=tokens, cost=cost))

    def tick(self) -> None:
        """Record the elapsed time, if due. In a database outage it is added to the next reading."""
        if (now := clock.awake()) - self._tried < self._interval:
            return
        with suppress(DatabaseDown):
            used = events.Used(seconds=round(now - self._since, 3))
            self._job.try_report(used, key=f"since {self._since}")
            self._since = now
        self._tried = clock.awake()

    def take_seconds(self) -> float:
        """The time since the last reading, which the caller reports."""
        return round(clock.awake() - self._since, 3)
