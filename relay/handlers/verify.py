"""Verification: Relay runs the checks itself, on a clean copy of the tree that it would deliver."""

from pathlib import Path

from relay.contracts.result import Check, Verification, Work
from relay.handlers import dependencies, rooms
from relay.handlers.job import Job
from relay.handlers.runner import sandbox_for
from relay.machines import events
from relay.sandbox.room import Sandbox
from relay.workspace import copies


def run(job: Job) -> None:
    terms, work = job.terms, job.state.attempts[-1].work
    assert work
    sandbox = sandbox_for(terms, job.settings)
    job.report(events.VerificationStarted())
    checks, old_dependencies = _check(job, sandbox, work) if terms.checks else ([], False)
    verification = Verification(
        tree=work.tree,
        checks=tuple(checks),
        runner=job.settings.home.machine_name,
        sandbox=sandbox.name,
        old_dependencies=old_dependencies,
    )
    job.report(
        (events.Refuted if verification.failures else events.Verified)(verification=verification)
    )


def _check(job: Job, sandbox: Sandbox, work: Work) -> tuple[list[Check], bool]:
    terms, config = job.terms, job.terms.config
    afresh = bool(work.manifests and config.setup)
    job.fetch(terms.origin.tree, work.tree)
    cache, root = job.settings.home.cache, Path(terms.origin.root)
    checks: list[Check] = []
    with copies.borrow(job.store, cache, root, "verify", work.tree) as copy:
        try:
            provided = dependencies.provide(job, sandbox, copy, work.tree if afresh else None)
        except dependencies.SetupFailed as error:
            if afresh:  # it worked before the change, so the change is at fault
                return [error.check], False
            raise
        with rooms.furnish(job, copy, provided.lent, config.secrets.checks) as room:
            for command in terms.checks:
                left = job.state.seconds_left(terms) - sum(check.seconds for check in checks)
                seconds = min(config.timeouts.check, max(left, 1))
                checks.append(rooms.run_command(job, sandbox, room, command, seconds))
    borrowed = provided.from_workspace or "VIRTUAL_ENV" in room.variables
    return checks, bool(work.manifests) and not afresh and borrowed
