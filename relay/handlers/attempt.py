"""An attempt: an executor works on a copy, and Relay keeps what is in scope."""

import itertools
from contextlib import suppress
from pathlib import Path

from relay import limits
from relay.contracts.authorization import Flag
from relay.contracts.result import Claim, Dropped, Work
from relay.contracts.values import clip
from relay.errors import Fenced, LimitExceeded, Unavailable
from relay.executors import prompt
from relay.executors.base import Assignment, Executor, Report, Transcript
from relay.executors.registry import Registry
from relay.files import printable
from relay.handlers import dependencies, rooms
from relay.handlers.job import Job
from relay.handlers.runner import sandbox_for
from relay.machines import events
from relay.machines.state import Cause, Failure, Session
from relay.sandbox.process import Watchdog
from relay.sandbox.room import Room, Sandbox
from relay.workspace import changes, copies, names
from relay.workspace.git import EXECUTABLE, FILE

GUIDANCE_FILES = ("AGENTS.md", "CLAUDE.md")
SUMMARY_LENGTH = 8000
MOST_BLOCKERS = 20


def run(job: Job, executors: Registry) -> None:
    terms, attempt = job.terms, job.state.attempts[-1]
    executor = executors[terms.executor](job.settings)
    sandbox, offer = sandbox_for(terms, job.settings), executor.offer()
    if offer.problem:
        raise Unavailable(offer.problem)
    job.report(
        events.ExecutorStarted(
            executor=offer.name,
            version=offer.version,
            runner=job.runner,
            sandbox=sandbox.name,
        )
    )
    job.fetch(terms.origin.tree, attempt.start_tree)
    secrets = terms.config.secrets.agent if Flag.CREDENTIALS in job.state.flags(terms) else ()
    cache, root = job.settings.home.cache, Path(terms.origin.root)
    with copies.borrow(job.store, cache, root, "attempt", attempt.start_tree) as copy:
        provided = dependencies.provide(job, sandbox, copy)
        with rooms.furnish(job, copy, provided.lent, secrets) as room:
            report, seconds = _execute(job, executor, sandbox, room)
        ending, work = report.ending, None
        try:
            work = _collect(
                job, copy.capture(terms.origin.tree, terms.origin.ignore_rules, provided.paths)
            )
        except LimitExceeded as error:
            ending = Failure(cause=Cause.TOO_LARGE, message=f"{error} Nothing of it was kept.")
    ended = events.ExecutorEnded(
        work=work,
        session=_keep(job, report.transcript),
        model=report.model,
        warnings=report.warnings,
        seconds=seconds,
    )
    if isinstance(ending, Failure):
        job.report(events.ExecutorFailed(**dict(ended), failure=ending))
    else:
        job.report(events.ExecutorCompleted(**dict(ended), claim=_bounded(job, ending)))


def _execute(job: Job, executor: Executor, sandbox: Sandbox, room: Room) -> tuple[Report, float]:
    terms, state, trace = job.terms, job.state, job.trace
    session, calls = state.attempts[-1].resumes, itertools.count()

    def on_tokens(tokens: int) -> None:
        with suppress(Fenced):  # called on the gateway's thread; the watchdog ends the attempt
            job.report(events.TokensUsed(tokens=tokens), key=f"call {next(calls)}")

    timeouts = terms.config.timeouts
    seconds = min(timeouts.attempt, state.seconds_left(terms))
    assignment = Assignment(
        prompt=prompt.compose(terms, state, _guidance(job)),
        sandbox=sandbox,
        room=room,
        watchdog=Watchdog(seconds, timeouts.stall, job.stopped, trace.tick),
        progress=trace.add,
        on_tokens=on_tokens,
        tokens_left=state.tokens_left(terms),
        command=terms.command,
        model=terms.model,
        resume=Transcript(session.id, job.get(session.file)) if session else None,
    )
    try:
        return executor.run(assignment), round(assignment.watchdog.elapsed, 3)
    finally:
        trace.flush()


def _guidance(job: Job) -> dict[str, str]:
    """The agent is told not to trust the repository, so its notes travel in the prompt."""
    entries = job.store.entries(job.terms.origin.tree, *GUIDANCE_FILES)
    return {
        name: job.store.read(entry.blob)[: limits.GUIDANCE].decode("utf-8-sig", errors="replace")
        for name, entry in entries.items()
        if name in GUIDANCE_FILES and entry.mode in (FILE, EXECUTABLE)
    }


def _collect(job: Job, captured: str) -> Work:
    terms, base = job.terms, job.terms.origin.tree
    attempt, narrowed_out = job.state.attempts[-1], list[Dropped]()
    if attempt.narrowing:  # it binds this attempt alone, and takes nothing from earlier ones
        boundary = attempt.boundary(terms)
        captured, _, narrowed_out = changes.confine(
            job.store, attempt.start_tree, captured, boundary
        )
    tree, kept, dropped = changes.confine(job.store, base, captured, terms.boundary)
    job.upload(tree)
    return Work(
        tree=tree,
        patch=job.put("patch", changes.patch(job.store, base, tree)),
        changed=tuple(printable(change.path) for change in kept),
        dropped=(*narrowed_out, *dropped),
        flagged=tuple(changes.flagged(kept, terms.named, terms.checks)),
        manifests=tuple(
            printable(change.path) for change in kept if names.is_manifest(change.path)
        ),
    )


def _keep(job: Job, transcript: Transcript | None) -> Session | None:
    if transcript is None:
        return None
    return Session(id=transcript.session_id, file=job.put("session", transcript.data))


def _bounded(job: Job, claim: Claim) -> Claim:
    redact = job.engine.redactor.text
    blockers = tuple(clip(redact(blocker), 1000) for blocker in claim.blockers[:MOST_BLOCKERS])
    return claim.but(summary=clip(redact(claim.summary), SUMMARY_LENGTH), blockers=blockers)
