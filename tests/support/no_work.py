"""Handlers that report as the real ones do but do no work, which leaves the engine's own cost."""

from relay.contracts.result import Check, Claim, Verification, Work
from relay.workflows import events
from relay.workflows.state import Stage


def attempt(job):
    job.report(
        events.ExecutorStarted(executor="command", version="1", runner=job.runner, sandbox="none")
    )
    claim = Claim(status="PASS", summary="Done.")
    job.report(events.ExecutorCompleted(work=Work(tree="base", patch=""), claim=claim))


def verify(job):
    job.report(events.VerificationStarted())
    check = Check(command="make test", exit_code=0, seconds=0, output="", tail="")
    verification = Verification(tree="base", checks=[check], runner=job.runner, sandbox="none")
    job.report(events.Verified(verification=verification))


HANDLERS = {Stage.ATTEMPT: attempt, Stage.VERIFY: verify}
