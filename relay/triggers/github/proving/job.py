"""The system job of a pull request's proof: it starts the grading, and reports how that stands."""

import hashlib
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import Connection

from relay.base.errors import LimitExceeded, NotFound, Refused, TryLater, Unavailable
from relay.contracts.github import OWN_BRANCHES, Hook, Pull
from relay.contracts.sources import GitHubSource, Rules
from relay.contracts.values import Stored
from relay.engine.batch import Batch
from relay.engine.routing import CONTROL, RUNNER, SANDBOX
from relay.proof.standalone.result import GradedChange
from relay.store import artifacts, database, formats, registry
from relay.triggers import launch, subject
from relay.triggers import store as trigger_store
from relay.triggers.context import SystemJob
from relay.triggers.github import api, posting
from relay.triggers.github.proving import grading, reports, requests, snapshot
from relay.triggers.github.proving.reports import Report
from relay.triggers.machine import Finished, SystemJobSpec, SystemJobStatus, system_job_id

KIND = "prove"
EVENTS = ("pull_request", "issue_comment")
ACTIONS = ("opened", "reopened", "synchronize", "ready_for_review", "converted_to_draft", "closed")
COMMENT_KEY = "proof"
RUNNER_PATIENCE = timedelta(minutes=30)
QUIET_FAILURES = 2
DAY = 24 * 3600


class Input(Stored):
    source: str
    rules: Rules
    number: int


class Progress(Stored):
    unsettled: str | None = None
    """The commit whose status is not final."""
    grading: str | None = None
    """The system job that was last started."""


def apply(delivery: SystemJob, source: str, rules: Rules, hook: Hook) -> str | None:
    """The rule: start or restart the job when a pull request changes, or someone asks."""
    moved = hook.pull and (hook.action in ACTIONS or hook.retargeted)
    asked = hook.on_pull and hook.post and requests.lines(hook.post.body, rules.mention)
    if not (hook.number and (moved or asked)):
        return None
    spec = SystemJobSpec(
        id=system_job_id(KIND, f"{source}:{hook.number}"),
        title=f"The proof of pull request {hook.number} of {rules.repo}",
        queue=CONTROL,
        order=formats.dump(Input(source=source, rules=rules, number=hook.number)),
    )
    delivery.commit(lambda batch: subject.put(batch, spec))
    return f"{spec.id} takes it up."


def run(job: SystemJob) -> None:
    given = job.input(Input)
    source = job.retry_on_outage(lambda: grading.proving_source(job.engine, given.source))
    if not (source and source.rules):
        return _stand_down(job, given)
    with api.connect(job, source.rules) as github:
        proving = Proving.of(job, github, source.rules)
        if reason := _why_not(proving.pull, source):
            proving.withdraw(reason)
            return job.finish(reason)
        return proving.advance()


def _stand_down(job: SystemJob, given: Input) -> None:
    """The source is off. End a status that is not final, if its token still works."""
    reason = "Relay no longer proves this repository's pull requests."
    _switch_grading(job, None)
    if job.notes(Progress).unsettled:
        with suppress(Unavailable, NotFound), api.connect(job, given.rules) as github:
            Proving.of(job, github, given.rules).withdraw(reason)
    job.finish(reason)


def _why_not(pull: Pull, source: GitHubSource) -> str | None:
    if pull.state != "open":
        return f"The pull request was {'merged' if pull.merged else 'closed'}."
    if pull.draft:
        return "The pull request is a draft."
    hook = Hook(event="pull_request", pull_request=pull, repository=pull.base.repo)
    if hook.objection(source.but(allow_forks=True)):
        return "Relay does not prove pull requests into its base branch."
    return None


def _switch_grading(job: SystemJob, wanted: str | None) -> None:
    """End the grading that was last started, unless it is the wanted one."""
    progress = job.notes(Progress)

    def end(batch: Batch) -> None:
        update = batch.find(str(progress.grading))
        if update and update.subject.state.status is SystemJobStatus.ACTIVE:
            batch.apply(update, Finished(outcome=grading.UNWANTED), "relay", uuid.uuid4().hex)

    if progress.grading != wanted:
        if progress.grading:
            job.commit(end)
        job.save_notes(progress.but(grading=wanted))


@dataclass(frozen=True)
class Proving:
    job: SystemJob
    github: api.GitHub
    rules: Rules
    pull: Pull
    """As the API shows it now, since events come late and in any order."""

    @classmethod
    def of(cls, job: SystemJob, github: api.GitHub, rules: Rules) -> "Proving":
        found = github.call("GET", f"pulls/{job.input(Input).number}")
        return cls(job, github, rules, Pull.model_validate(found))

    def advance(self) -> None:
        job, pull, word = self.job, self.pull, self.rules.mention
        if job.notes(Progress).unsettled not in (None, pull.head.sha):
            self.withdraw("A newer commit has replaced it.", with_comment=False)
        asked = requests.read(self.github, pull, word)
        if not asked.may_run:
            _switch_grading(job, None)
            self._show(reports.ask_first(pull, word, in_vain=asked.in_vain))
            return job.sleep(DAY)  # in case the event of its closing is lost
        base = hashlib.sha256(pull.base.ref.encode()).hexdigest()[:8]
        owner = system_job_id(grading.KIND, f"{job.spec.name}:{pull.head.sha}:{base}:{asked.run}")
        _switch_grading(job, owner)

        def current(connection: Connection) -> Report:
            return self._report(connection, owner, asked.accepted_by)

        self._show(report := self._start(owner, rerun=bool(asked.run)) or job.query(current))
        if report.final:
            return job.finish(report.description)
        if job.wait_for([owner], lambda connection: current(connection) != report or None):
            job.sleep(0)
        return None

    def withdraw(self, reason: str, *, with_comment: bool = True) -> None:
        """Stop the grading, and give a commit that still awaits its grade a final status."""
        _switch_grading(self.job, None)
        if commit := self.job.notes(Progress).unsettled:
            self._show(reports.withdrawn(commit, reason), with_comment=with_comment)

    def _start(self, owner: str, *, rerun: bool) -> Report | None:
        """Start the grading, unless it exists. Return a report if there is to be none."""
        job = self.job
        found = job.query(lambda connection: trigger_store.find(connection, owner))
        if found and found.state.outcome != grading.UNWANTED:
            return None
        try:
            return self._submit(owner, rerun=rerun)
        except (Refused, LimitExceeded) as error:
            return reports.not_graded(self.pull, str(error), self.rules.mention)
        except (TryLater, Unavailable, NotFound):
            if job.state.setbacks >= QUIET_FAILURES:
                self._show(reports.held_up(self.pull, "Relay cannot fetch this commit."))
            raise

    def _submit(self, owner: str, *, rerun: bool) -> Report | None:
        job, pull, name = self.job, self.pull, self.job.input(Input).source
        workspace = job.query(lambda connection: launch.workspace(connection, self.rules.workspace))
        if not workspace.config.checks:
            raise Refused("Relay's workspace has no checks.")
        base = snapshot.fetch(job, workspace, pull)
        is_own = pull.head.ref.startswith(OWN_BRANCHES) and not (pull.from_fork or rerun)
        config, head = workspace.config, pull.head.sha
        if is_own and (proof := job.query(lambda c: snapshot.own_proof(c, config, head, base))):
            return reports.own(pull, proof)
        source = job.query(lambda connection: registry.get(connection, registry.Kind.SOURCE, name))
        spec = SystemJobSpec(
            id=owner,
            title=f"The checks of pull request {pull.number} of {self.rules.repo}",
            queue=RUNNER,
            needs=(SANDBOX,),
            person=source.person,
            project=source.project,
            order=formats.dump(snapshot.take(job, name, workspace, pull, base)),
        )
        job.commit(lambda batch: subject.put(batch, spec))
        return None

    def _report(self, connection: Connection, owner: str, accepted_by: str | None) -> Report:
        pull, word, found = self.pull, self.rules.mention, trigger_store.load(connection, owner)
        result = formats.load(grading.Result, found.state.notes, owner)
        if result.graded:
            graded = GradedChange.model_validate_json(artifacts.get(connection, result.graded))
            return reports.graded(pull, graded, word, accepted_by)
        if result.problem or found.state.status is SystemJobStatus.DONE:
            return reports.not_graded(pull, result.problem or "Its checks were given up.", word)
        if found.state.attention:
            return reports.held_up(pull, "The runner cannot run the checks.")
        is_late = database.now(connection) - found.created_at >= RUNNER_PATIENCE
        runners = self.job.engine.live_runners(connection)
        if is_late and not any(SANDBOX in runner.offers for runner in runners):
            return reports.held_up(pull, "No runner with a working sandbox is up.")
        return reports.running(pull)

    def _show(self, report: Report, *, with_comment: bool = True) -> None:
        job, github, number, url = self.job, self.github, self.pull.number, self.pull.html_url
        job.save_notes(job.notes(Progress).but(unsettled=report.commit))
        if with_comment and (
            report.needs_comment or posting.find_comment(github, number, COMMENT_KEY)
        ):
            posted = posting.comment(job, github, number, COMMENT_KEY, report.comment)
            url += f"#issuecomment-{posted.id}" if posted else ""
        if report.overrides or not self._has_another_status(report.commit):
            posting.status(job, github, report.commit, report.state, report.description, url)
        if report.final:
            job.save_notes(job.notes(Progress).but(unsettled=None))

    def _has_another_status(self, commit: str) -> bool:
        """A status belongs to a commit, and anyone can open a second pull request of that."""
        found = posting.find_status(self.github, commit)
        return bool(found and (found.target_url or "").partition("#")[0] != self.pull.html_url)
