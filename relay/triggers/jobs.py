"""The function that does each kind of errand."""

from collections.abc import Callable

from relay.contracts.channel import NOTICE
from relay.store.registry import Kind
from relay.triggers import commits, file, notice, schedule
from relay.triggers.context import Errand
from relay.triggers.github import delivery, fix, pull

Chore = Callable[[Errand], None]

POLLS: dict[str, Chore] = {"file": file.run, "git": commits.run}
ERRANDS: dict[str, Chore] = {
    NOTICE: notice.run,
    Kind.SCHEDULE: schedule.run,
    Kind.SOURCE: lambda errand: POLLS[errand.terms.order["type"]](errand),
    delivery.KIND: delivery.run,
    fix.KIND: fix.run,
    pull.KIND: pull.run,
}
