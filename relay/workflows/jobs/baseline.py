"""Runs the checks on the snapshot while the agent works, so that verification need not wait."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from relay.proof import prover
from relay.store.database import DatabaseDown
from relay.workflows import store as workflow_store
from relay.workflows.jobs.context import Job
from relay.workflows.jobs.verify import checker_for
from relay.workflows.state import Stage

POLL_SECONDS = 0.5


@contextmanager
def overlapping(job: Job) -> Iterator[None]:
    """Report the attempt's end inside this block.

    A run that outlasts the attempt goes on while the workflow is being verified.
    """
    spec = job.spec
    if not spec.checks or spec.only_checks or not prover.can_overlap_an_agent(job.environment):
        yield
        return
    base, is_awaited = job.environment.hidden.added_to(spec.origin.tree), _is_awaited(job)
    with checker_for(job).in_background(base, lambda: job.stopped() and not is_awaited()):
        yield


def _is_awaited(job: Job) -> Callable[[], bool]:
    """A function that says whether the workflow is being verified, and asks Postgres rarely."""
    answer, due = False, 0.0

    def ask() -> bool:
        nonlocal answer, due
        if time.monotonic() >= due:
            answer = False
            with suppress(DatabaseDown), job.engine.database.autocommit() as connection:
                status, stage = workflow_store.position(connection, job.spec.run_id)
                answer = status.working and stage is Stage.VERIFY
            due = time.monotonic() + POLL_SECONDS
        return answer

    return ask
