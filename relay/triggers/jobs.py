"""The function that does each kind of system job."""

from collections.abc import Callable

from relay.base.errors import NewerFormat
from relay.contracts.channel import NOTICE
from relay.engine.context import JobContext
from relay.store.registry import Kind
from relay.triggers import commits, file, notice, schedule
from relay.triggers.context import SystemJob
from relay.triggers.github import delivery, fix, pull
from relay.triggers.subject import SystemJobSubject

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


def run(context: JobContext[SystemJobSubject]) -> None:
    job = SystemJob(**vars(context))
    if (handler := HANDLERS.get(job.spec.kind)) is None:
        raise NewerFormat(
            f"{job.spec.id} is of a kind that only a newer Relay knows. "
            "Upgrade Relay on this machine."
        )
    handler(job)
