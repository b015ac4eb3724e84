"""Turns an issue into a task when someone with write access asks, and reports on the issue.

The job reads the issue afresh each time, so events may come twice, late or in any order.
"""

import uuid
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection

from relay.base.errors import Fenced, Refused, RelayError, TryLater
from relay.contracts.events import Event
from relay.contracts.github import OWN_BRANCHES, Hook
from relay.contracts.launch import Launch
from relay.contracts.pull_request import PullTarget
from relay.contracts.sources import Rules
from relay.contracts.values import Stored
from relay.engine.batch import Batch, Update
from relay.engine.routing import CONTROL
from relay.store import formats, registry
from relay.triggers import launch, subject
from relay.triggers import store as trigger_store
from relay.triggers.context import SystemJob
from relay.triggers.github import api, posting, visible
from relay.triggers.github.issues import requests as issue_requests
from relay.triggers.github.issues import text as issue_text
from relay.triggers.github.issues.requests import Request, Thread
from relay.triggers.github.proposing import state as proposal_state
from relay.triggers.github.source import source_or_finish
from relay.triggers.machine import (
    Finished,
    Recovered,
    Started,
    Stopped,
    SystemJobSpec,
    SystemJobStatus,
    Woken,
    system_job_id,
)
from relay.workflows import events, lineage
from relay.workflows import store as workflow_store
from relay.workflows.store import Workflow

KIND = "issue"
EVENTS = ("issues", "issue_comment")
MOST_HINTS = 200


class Input(Stored):
    source: str
    number: int
    hints: tuple[str, ...] = ()
    """The labels and comments that events have named. One that is older asks for nothing."""


class Notes(Stored):
    seen: tuple[str, ...] = ()
    """The ids of the requests that have been dealt with."""
    requests: tuple[Request, ...] = ()
    """Those that the newest task answers."""
    key: str | None = None
    """That task's launch key. It is noted before the task starts."""
    refused: bool = False
    stopped: str | None = None
    """Why this job cancelled the task."""


def job_id(source: str, number: int) -> str:
    return system_job_id(KIND, f"{source}:{number}")


def apply(job: SystemJob, name: str, rules: Rules, hook: Hook) -> str | None:
    """The source's rule. What could be a request starts the issue's job, and an ending wakes it."""
    if hook.issue is None or hook.on_pull:
        return None
    number, hints = hook.issue.number, issue_requests.hints(rules, hook)
    could_end = hook.action in ("closed", "unlabeled", "deleted", "transferred")
    spec = SystemJobSpec(
        id=job_id(name, number),
        title=f"Issue {number} of {rules.repo}",
        queue=CONTROL,
        standing=True,
    )

    def plan(batch: Batch) -> bool:
        if not hints:
            return could_end and wake(batch, name, number)
        found = batch.find(spec.id)
        earlier = formats.load(Input, found.subject.spec.order, spec.id).hints if found else ()
        every = tuple(dict.fromkeys((*earlier, *hints)))[-MOST_HINTS:]
        order = formats.dump(Input(source=name, number=number, hints=every))
        return bool(subject.put(batch, spec.but(order=order), _waking(found)))

    return f"{spec.id} takes it up." if job.commit(plan) else None


def wake(batch: Batch, source: str, number: int) -> bool:
    """Have the issue's job look again. False if it has none."""
    if found := batch.find(job_id(source, number)):
        batch.apply(found, _waking(found), "relay", uuid.uuid4().hex)
    return found is not None


def _waking(found: Update | None) -> Event:
    """A restart would fence a worker whose task may yet start, with no one left to stop it."""
    is_active = found and found.subject.state.status is SystemJobStatus.ACTIVE
    return Woken() if is_active else Started()


def run(job: SystemJob) -> None:
    given, woken = job.input(Input), job.state.woken
    if (source := source_or_finish(job, given.source)) is None:
        return None
    if not ((rules := source.rules) and rules.issue_task):
        return job.finish("The source no longer takes issues.")
    with api.connect(job, rules) as github:
        thread = issue_requests.read(github, rules, given.number)
        _stop_if_withdrawn(job, thread)
        shown = thread and _serve(job, github, rules, thread)
    if shown and not shown.state.status.final:
        return _await_change(job, shown, woken)
    # A job that is only stopped keeps its notes, so an old request never starts anything again.
    unasked = Finished(outcome="Nobody with write access has asked.")
    ending = Stopped() if job.notes(Notes).seen else unasked

    def end(batch: Batch) -> bool:
        if (own := batch.load(job.spec.id)).subject.state.woken == woken:
            batch.apply(own, ending, "relay", uuid.uuid4().hex)
        return bool(own.subject.state.woken == woken)

    return None if job.commit(end) else job.sleep(0)


def _serve(job: SystemJob, github: api.GitHub, rules: Rules, thread: Thread) -> Workflow | None:
    """Start what has been asked for, and bring the comment up to date. Returns the workflow."""
    _take_requests(job, github, rules, thread)
    text, notes = _start(job, github, rules, thread), job.notes(Notes)
    if workflow := job.query(lambda connection: _newest(connection, notes)):
        text = issue_text.progress(workflow, rules, job.engine.redactor, notes.stopped)
    if text:
        _say(job, github, thread, text)
    return workflow


def _newest(connection: Connection, notes: Notes) -> Workflow | None:
    """The task or, until it has pushed, the last of the amendments that a person made to it."""
    run_id = notes.key and workflow_store.launched(connection, notes.key)
    found = workflow_store.load(connection, run_id) if run_id else None
    while found and not proposal_state.has_pushed(found.state):
        if not (later := [*lineage.amendments_of(connection, found.spec)]):
            break
        found = workflow_store.load(connection, later[-1])
    return found


def _stop_if_withdrawn(job: SystemJob, thread: Thread | None) -> None:
    """Cancel a task that has not begun to deliver, and drop one that has not started."""
    notes = job.notes(Notes)
    if not notes.key or not (reason := _withdrawal(notes, thread)):
        return
    workflow = job.query(lambda connection: _newest(connection, notes))
    if workflow is None:
        job.save_notes(notes.but(key=None, stopped=reason))
    elif not (workflow.state.status.final or workflow.spec.amends):  # a person's amendment goes on
        job.save_notes(notes.but(stopped=reason))
        cancel = events.Cancelled(by=job.spec.id, text=f"On GitHub, {reason}.")
        with suppress(Refused):  # it is being delivered, or has ended meanwhile
            job.send_event(workflow.spec.run_id, cancel)


def _withdrawal(notes: Notes, thread: Thread | None) -> str | None:
    if thread is None or thread.issue.state != "open":
        return "the issue was closed"
    labels = [request for request in notes.requests if request.label]
    if {request.id for request in labels or notes.requests} & {r.id for r in thread.requests}:
        return None
    return "the label was taken off" if labels else "the request was withdrawn"


def _take_requests(job: SystemJob, github: api.GitHub, rules: Rules, thread: Thread) -> None:
    """New requests join the work that is under way, or else make a new task."""
    notes, hints = job.notes(Notes), job.input(Input).hints
    if not (new := [r for r in thread.requests if r.hint in hints and r.id not in notes.seen]):
        return
    notes = notes.but(seen=(*notes.seen, *(request.id for request in new)))
    workflow = job.query(lambda connection: _newest(connection, notes))
    if thread.issue.state != "open":
        job.save_notes(notes)
    elif workflow and _is_under_way(job, github, workflow):
        job.save_notes(notes.but(requests=(*notes.requests, *new)))
    else:
        key = f"{KIND}:{rules.host}:{rules.repo.lower()}:{thread.issue.number}:{new[-1].id}"
        job.save_notes(notes.but(requests=tuple(new), key=key, refused=False, stopped=None))


def _is_under_way(job: SystemJob, github: api.GitHub, workflow: Workflow) -> bool:
    if workflow.pull_request:
        number = workflow.pull_request.rpartition("/")[2]
        return bool(github.call("GET", f"pulls/{number}")["state"] == "open")
    if proposal_state.has_pushed(workflow.state):
        return job.query(lambda connection: proposal_state.is_active(connection, workflow.spec))
    return not workflow.state.status.final


def _start(job: SystemJob, github: api.GitHub, rules: Rules, thread: Thread) -> str | None:
    """Start the task that is noted, unless it has started. Returns what to say if there is none."""
    notes, number = job.notes(Notes), thread.issue.number
    if (key := notes.key) is None:
        said = f"Relay has not started on this, because {notes.stopped}."
        return notes.stopped and f"{said}\n\n{issue_text.again(rules)}"
    if job.query(lambda connection: workflow_store.launched(connection, key)):
        return None
    asked_at = notes.requests[-1].at
    if notes.refused or issue_requests.was_edited(github, thread, asked_at):
        job.save_notes(notes.but(refused=True))
        return f"{issue_text.EDITED}\n\n{issue_text.again(rules)}"
    comments = issue_requests.comments_seen(github, thread, asked_at)
    context = issue_text.context(thread.issue, comments, partial(issue_requests.is_writer, github))
    source, title = job.input(Input).source, visible.characters(thread.issue.title).strip()
    target = PullTarget(
        access=rules.access, title=job.engine.redactor.text(title), source=source, issue=number
    )
    try:
        run_id = job.retry_on_outage(
            lambda: launch.start(
                job.engine,
                _task(rules, number),
                key,
                trigger=system_job_id(registry.Kind.SOURCE, source),
                name=f"issue-{number}",
                context=context,
                caution=issue_text.CAUTION,
                branch=f"{OWN_BRANCHES}issue-{number}",
                pull_request=target,
            )
        )
    except (Fenced, TryLater):
        raise
    except RelayError:
        _say(job, github, thread, issue_text.NOT_STARTED)
        raise
    job.report(launch.Launched(run_id=run_id))
    return None


def _task(rules: Rules, number: int) -> Launch:
    task = rules.issue_task
    assert task
    if isinstance(task.task, str):
        return task.but(task=f"Resolve issue #{number}\n\n{task.task}")
    return task


def _say(job: SystemJob, github: api.GitHub, thread: Thread, text: str) -> None:
    posting.comment(job, github, thread.issue.number, KIND, text)


def _await_change(job: SystemJob, shown: Workflow, woken: int) -> None:
    """Sleep until GitHub has news, or the comment no longer says where the workflow stands."""
    if job.state.has_failed or job.state.attention:
        job.report(Recovered())

    def has_changed(connection: Connection) -> bool | None:
        status = workflow_store.load(connection, shown.spec.run_id).state.status
        moved = issue_text.phase(status) != issue_text.phase(shown.state.status)
        return moved or trigger_store.load(connection, job.spec.id).state.woken != woken or None

    if job.wait_for([shown.spec.run_id, job.spec.id], has_changed):
        job.sleep(0)
