"""Maps each kind of system job to its handler."""

from collections.abc import Callable

from relay.contracts.channel import DIGEST, NOTICE
from relay.engine.context import JobContext
from relay.store import formats
from relay.store.registry import Kind
from relay.triggers import commits, digest_job, file, notice, schedule
from relay.triggers.context import SystemJob
from relay.triggers.github import api, delivery, fix, token_job
from relay.triggers.github.issues import job as issue
from relay.triggers.github.polling import job as poll
from relay.triggers.github.proposing import job as proposal
from relay.triggers.github.proposing import state as proposal_state
from relay.triggers.github.proving import grading
from relay.triggers.github.proving import job as proving
from relay.triggers.github.reviewing import commands
from relay.triggers.github.reviewing import job as reviewing
from relay.triggers.github.token_state import TOKEN_JOB
from relay.triggers.subject import SystemJobSubject

Handler = Callable[[SystemJob], None]

POLLS: dict[str, Handler] = {"file": file.run, "git": commits.run, "github": poll.run}


def _poll(job: SystemJob) -> None:
    if (handler := POLLS.get(job.spec.order["type"])) is None:
        raise formats.unknown_kind(job.spec.id)
    handler(job)


HANDLERS: dict[str, Handler] = {
    NOTICE: notice.run,
    DIGEST: digest_job.run,
    Kind.SCHEDULE: schedule.run,
    Kind.SOURCE: _poll,
    delivery.KIND: delivery.run,
    fix.KIND: fix.run,
    issue.KIND: issue.run,
    proposal_state.KIND: proposal.run,
    reviewing.KIND: reviewing.run,
    TOKEN_JOB: token_job.run,
    commands.KIND: commands.run,
    proving.KIND: proving.run,
    grading.KIND: grading.run,
}


def run(context: JobContext[SystemJobSubject]) -> None:
    job = SystemJob(**vars(context))
    if (handler := HANDLERS.get(job.spec.kind)) is None:
        raise formats.unknown_kind(job.spec.id)
    try:
        handler(job)
    except api.BadToken as error:
        token_job.wait(job, error)
