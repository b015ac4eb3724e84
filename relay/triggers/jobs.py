"""The function that does each kind of system job."""

from collections.abc import Callable

from relay.contracts.channel import NOTICE
from relay.store.registry import Kind
from relay.triggers import commits, file, notice, schedule
from relay.triggers.context import SystemJob
from relay.triggers.github import delivery, fix, pull

Handler = Callable[[SystemJob], None]

POLLS: dict[str, Handler] = {"file": file.run, "git": commits.run}
HANDLERS: dict[str, Handler] = {
    NOTICE: notice.run,
    Kind.SCHEDULE: schedule.run,
    Kind.SOURCE: lambda job: POLLS[job.spec.order["type"]](job),
    delivery.KIND: delivery.run,
    fix.KIND: fix.run,
    pull.KIND: pull.run,
}
