"""Verification: Relay runs the checks itself, on a clean copy of the tree that it would deliver."""

from pathlib import Path

from relay.contracts.authorization import Flag
from relay.contracts.result import Check, Verification, Work
from relay.contracts.values import listing
from relay.environment import dependencies
from relay.environment.commands import CommandResult, run_command
from relay.environment.dependencies import Dependencies, FreshSetup
from relay.environment.sandbox_spec import build_sandbox_spec
from relay.sandbox.spec import Sandbox, SandboxSpec
from relay.workflows import events
from relay.workflows.jobs.context import Job
from relay.workspace import copies, names


def run(job: Job) -> None:
    spec, work = job.spec, job.state.attempts[-1].work
    assert work
    sandbox = job.environment.sandbox
    job.report(events.VerificationStarted())
    checks, doubt = _check(job, sandbox, work) if spec.checks else ([], None)
    verification = Verification(
        tree=work.tree,
        checks=tuple(checks),
        runner=job.runner,
        sandbox=sandbox.name,
        doubt=doubt,
    )
    job.report(
        (events.Refuted if verification.failures else events.Verified)(verification=verification)
    )


def _check(job: Job, sandbox: Sandbox, work: Work) -> tuple[list[Check], str | None]:
    spec, config = job.spec, job.spec.config
    job.fetch(spec.origin.trusted_tree, work.tree)
    cache, root = job.settings.home.cache, Path(spec.origin.root)
    checks: list[Check] = []
    with copies.borrow(job.store, cache, root, "verify", work.tree) as copy:
        provided = (
            None if work.manifests and config.setup else dependencies.provide(job.environment, copy)
        )
        if provided is None or (
            _has_stale_build(provided, work) and Flag.NETWORK in job.state.flags(spec)
        ):
            try:
                copy.reset(work.tree)
                provided = dependencies.provide(
                    job.environment, copy, FreshSetup(work.tree, copy.scratch / "setup")
                )
            except dependencies.SetupFailed as error:  # it worked before, so the change is at fault
                return [_stored(job, error.result)], None
        with build_sandbox_spec(
            job.environment, copy, provided.read_only_mounts, config.secrets.checks
        ) as sandbox_spec:
            for command in spec.checks:
                if checks:
                    copy.restore(work.tree)  # or one check could mend the files for the next
                left = job.state.seconds_left(spec) - sum(check.seconds for check in checks)
                seconds = min(config.timeouts.check, max(left, 1))
                checks.append(
                    _stored(job, run_command(job.environment, sandbox_spec, command, seconds))
                )
        return checks, _doubt(work, provided, sandbox_spec, has_setup=bool(config.setup))


def _stored(job: Job, result: CommandResult) -> Check:
    return result.as_check(job.put("check_output", result.output.encode()))


def _has_stale_build(provided: Dependencies, work: Work) -> bool:
    return bool(provided.products) and provided.built_from != work.tree


def _doubt(
    work: Work, provided: Dependencies, sandbox_spec: SandboxSpec, *, has_setup: bool
) -> str | None:
    """Why the checks may have exercised something older than this tree."""
    active = (
        [Path(sandbox_spec.variables["VIRTUAL_ENV"])]
        if "VIRTUAL_ENV" in sandbox_spec.variables
        else []
    )
    if work.manifests and not has_setup and (provided.from_workspace or active):
        return (
            f"They ran on dependencies from before {listing(work.manifests)} changed. "
            "With `setup` in relay.toml, Relay installs them afresh."
        )
    if _has_stale_build(provided, work):
        return (
            f"`setup` built {listing(provided.products)} from older sources. "
            "With `network` granted, "
            "Relay builds afresh. Name in `share` what does not depend on the sources."
        )
    environments = (*provided.read_only_mounts.values(), *active)
    installed = [f for place in environments for f in place.glob("lib/python*/site-packages")]
    for path in work.changed if provided.built_from != work.tree else ():
        module = path.removeprefix("src/")
        is_source = module.endswith(".py") and not names.is_test(module)
        if is_source and any((folder / module).exists() for folder in installed):
            return f"The virtualenv has its own copy of {path}. Install the project with `-e`."
    return None
