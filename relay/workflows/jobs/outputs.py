"""Stores what agents and commands print, for `relay logs`."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from relay.engine.commits import Change
from relay.environment.dependencies import SetupFailed
from relay.proof.runs import Runs
from relay.store.events import Entry
from relay.workflows import logs
from relay.workflows.jobs.context import Job


def store(job: Job, outputs: Mapping[str, tuple[str | None, str]]) -> None:
    """Store each name's command and redacted output. No state machine needs to see them."""
    claim, attempt_id = job.claim, job.state.attempts[-1].attempt_id
    change = Change(claim.owner, fence=claim.fence)
    for name, (command, text) in outputs.items():
        if text:
            event = logs.OutputStored(
                text=name, command=command, output=change.attach("output", text.encode())
            )
            payload = job.engine.redactor.json(event.model_dump(mode="json"))
            entry = Entry(
                event.type, event.lane, claim.worker, uuid.uuid4().hex, payload, attempt_id
            )
            entry.generation = claim.generation
            change.append(entry)
    if change.events:
        change.key = change.events[0].idempotency_key
        job.retry_on_outage(lambda: job.engine.write(change))


def store_other_runs(job: Job, runs: Runs) -> None:
    """Store what a verification itself does not: earlier tries, and the runs on other trees."""
    outputs: dict[str, tuple[str | None, str]] = {}
    for number, check in enumerate(runs.after.checks, start=1):
        for count, each in enumerate(check.tries[:-1], start=1):
            outputs[f"{logs.check_name(number)}.try-{count}"] = check.command, each.output
    others = {"before": runs.before, "without": runs.without, "original": runs.original}
    trees = {runs.after.tree}
    for name, run in others.items():
        if run is None or run.tree in trees:
            continue
        trees.add(run.tree)
        for number, check in enumerate(run.checks, start=1):
            outputs[f"{logs.check_name(number)}.{name}"] = check.command, check.last.output
    store(job, outputs)


@contextmanager
def of_failed_setup(job: Job) -> Iterator[None]:
    """Store the output of a `setup` that fails in the block. Its Attention has only the end."""
    try:
        yield
    except SetupFailed as error:
        store(job, {logs.SETUP: (error.result.command, error.result.output)})
        raise
