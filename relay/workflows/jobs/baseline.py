"""Runs the checks on the snapshot while the agent works, so that verification need not wait."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from relay.proof import prover
from relay.store.database import DatabaseDown
from relay.workflows import store as workflow_store
from relay.workflows.jobs.context import Job
from relay.workflows.jobs.verify import checker_for
from relay.workflows.state import Stage

POLL_SECONDS = 0.5


@contextmanager
def overlapping(job: Job) -> Iterator[None]:
    """Report the attempt's end inside this block, since the block's end waits for the run."""
    spec = job.spec
    if not spec.checks or spec.only_checks or not prover.can_overlap_an_agent(job.environment):
        yield
        return
    base = prover.to_compare_with(job.environment, spec.origin.tree)
    with checker_for(job).in_background(base, _StopSignal(job)):
        yield


@dataclass
class _StopSignal:
    """The run outlasts its job while the workflow is being verified and the runner stays."""

    job: Job
    wanted_until: float = 0

    def __call__(self) -> bool:
        if not self.job.stopped() or time.monotonic() < self.wanted_until:
            return False
        if not self._is_wanted():
            return True
        self.wanted_until = time.monotonic() + POLL_SECONDS
        return False

    def _is_wanted(self) -> bool:
        job = self.job
        with suppress(DatabaseDown), job.engine.database.autocommit() as connection:
            status, stage = workflow_store.position(connection, job.spec.run_id)
            staying = [
                each.name for each in job.engine.live_runners(connection) if not each.draining
            ]
            return status.working and stage is Stage.VERIFY and job.runner in staying
        return False
