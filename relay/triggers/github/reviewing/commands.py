"""Carries out `dismiss` and `waive` in the comments of a reviewed pull request, each once.

It is a job of its own, so that a stranger's comment cannot restart the review's.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from relay.base.errors import InvalidInput, LimitExceeded, NotFound, Refused
from relay.base.markdown import as_text
from relay.contracts import waivers
from relay.contracts.github import Comment, Hook, Pull
from relay.contracts.sources import Rules
from relay.reviews import dismissals, findings, identity
from relay.reviews import store as review_store
from relay.reviews.store import StoredRun
from relay.triggers import subject
from relay.triggers.context import SystemJob
from relay.triggers.github import api, mentions, posting
from relay.triggers.github.reviewing import state, text
from relay.triggers.github.reviewing.state import COMMANDS, REVIEW, Commands, Input, Progress
from relay.triggers.github.source import source_or_finish

KIND = COMMANDS
EVENTS = ("issue_comment", "pull_request_review_comment")
NAMES = ("dismiss", "waive")


@dataclass(frozen=True)
class Command:
    key: str
    name: str
    text: str
    login: str
    at: datetime | None
    replies_to: str
    """The id of the finding in whose thread it stands, if any."""

    @property
    def by(self) -> str:
        return f"{self.login} on GitHub"


def apply(delivery: SystemJob, source: str, rules: Rules, hook: Hook) -> str | None:
    """The rule: start or restart the job when a new comment holds a command."""
    if not (hook.number and hook.on_pull and hook.post and _asked(hook.post.body, rules)):
        return None
    spec = Input(source=source, rules=rules, number=hook.number).spec(KIND)
    delivery.commit(lambda batch: subject.put(batch, spec))
    return f"{spec.id} takes it up."


def run(job: SystemJob) -> None:
    given = job.input(Input)
    if source_or_finish(job, given.source) is None:
        return None
    if not (reviews := job.query(lambda connection: state.reviews(connection, given))):
        return job.finish("It has no review.")
    with api.connect(job, given.rules) as github:
        for command in _commands(github, given):
            if command.key in job.notes(Commands).handled:
                continue
            if github.can_write(command.login):
                _carry_out(job, github, command, reviews)
            notes = job.notes(Commands)
            job.save_notes(notes.but(handled=(*notes.handled, command.key)))
    return job.finish("Each command is dealt with.")


def _asked(body: str | None, rules: Rules) -> list[mentions.Mention]:
    return [found for found in mentions.each(body, rules.mention) if found.command in NAMES]


def _commands(github: api.GitHub, given: Input) -> Iterator[Command]:
    for kind in ("issues", "pulls"):
        listed = list(map(Comment.model_validate, github.each(f"{kind}/{given.number}/comments")))
        threads = {each.id: text.findings_in(each.body) for each in filter(github.wrote, listed)}
        for each in listed:
            for line, found in enumerate(_asked(each.body, given.rules)):
                if each.user and found.command:
                    thread = "".join(threads.get(each.in_reply_to_id or 0, ()))
                    key = f"{kind}:{each.id}:{line}"
                    login, at = each.user.login, each.created_at
                    yield Command(key, found.command, found.text, login, at, thread)


def _carry_out(
    job: SystemJob, github: api.GitHub, command: Command, reviews: Sequence[StoredRun]
) -> None:
    given = job.input(Input)
    try:
        (_dismiss if command.name == "dismiss" else _waive)(job, command, reviews)
    except (InvalidInput, LimitExceeded, NotFound, Refused) as error:
        said = f"Relay did not {command.name} for {as_text(command.login)}. {as_text(str(error))}"
        posting.comment(job, github, given.number, f"refusal:{command.key}", said)
        return
    head = Pull.model_validate(github.call("GET", f"pulls/{given.number}")).head.sha
    progress = _progress(job)
    if progress.commit == head and not progress.failed:  # else a review is due, or awaits a person
        job.commit(lambda batch: subject.put(batch, given.spec(REVIEW)))


def _progress(job: SystemJob) -> Progress:
    given = job.input(Input)
    return job.query(lambda connection: state.notes(connection, given, REVIEW, Progress))


def _dismiss(job: SystemJob, command: Command, reviews: Sequence[StoredRun]) -> None:
    first, _, rest = command.text.partition(" ")
    name, reason = first.strip("`:,"), rest.strip()
    if not name.startswith(identity.PREFIX):
        name, reason = command.replies_to, command.text
    if not (name and reason):
        mention = job.input(Input).rules.mention
        raise Refused(
            f"Write {mention} dismiss, the finding's id and the reason, on one line. "
            "In a reply to the finding, the id can be left out."
        )

    def record() -> None:
        with job.engine.database.begin() as connection:
            if (finding := findings.find(connection, reviews, name)) is None:
                raise NotFound("No review of this pull request has a finding with that id.")
            project = review_store.load(connection, reviews[0].conversation_id).spec.project or ""
            if command.at and dismissals.was_made(connection, project, finding, command.at):
                return  # the note that it was handled is gone, as after `relay prune`
            redacted = job.engine.redactor.text(reason)
            findings.dismiss(connection, project, finding, command.by, redacted)

    job.retry_on_outage(record)


def _waive(job: SystemJob, command: Command, reviews: Sequence[StoredRun]) -> None:
    """Waive the bytes that the summary listed when the command was written, and no later ones."""
    progress = _progress(job)
    shown = next((run for run in reviews if run.progress.id == progress.shown), None)
    if not (shown and progress.shown_at and command.at and progress.shown_at <= command.at):
        raise Refused("The summary is newer than that comment. Read it, and write another.")
    pinned = waivers.pin(command.text, waivers.waivable(shown.request.unread), command.by)
    notes = job.notes(Commands)
    job.save_notes(notes.but(waivers=tuple(dict.fromkeys((*notes.waivers, *pinned)))))
