"""Runs each finding's test by itself, on the reviewed tree. Each result is stored as it comes."""

from contextlib import closing
from dataclasses import dataclass

from relay.base.errors import Unavailable
from relay.contracts.conversation import Reproduce
from relay.contracts.reproduction import Reproduction, Result, ReviewersTest
from relay.engine.context import JobContext
from relay.environment.context import Environment
from relay.executors.programs import working_sandbox
from relay.proof import new_files, prover, reproducing
from relay.proof.checker import Checker
from relay.proof.runs import Run
from relay.reviews import machine
from relay.reviews import store as review_store
from relay.reviews.reproduction import answer
from relay.reviews.subject import ConversationSubject
from relay.workspace import packs
from relay.workspace.git import store_of

Job = JobContext[ConversationSubject]


def run(job: Job) -> None:
    """If this raises, the review completes, and its other tests are marked as not tried."""
    progress = job.subject.state.queue[0]
    request = job.query(lambda connection: review_store.load_run(connection, progress.id)).request
    assert request.reproduce
    assert request.snapshot
    assert progress.outcome.answer
    files, tree = answer.files(job.get(progress.outcome.answer).decode()), request.snapshot.tree
    environment = _environment(job, request.reproduce, tree)
    with closing(Checker(environment, request.reproduce.checks, progress.id)) as checker:
        before = checker.run(tree)
        if obstacle := reproducing.obstacle(before):
            raise Unavailable(obstacle)
        trial = _Trial(checker, before)
        for finding_id, test in progress.pending_tests.items():
            found = trial.of(test, files[test.sha256])
            job.report(machine.RunReproduced(id=finding_id, reproduction=found))


@dataclass(frozen=True)
class _Trial:
    checker: Checker
    before: Run

    def of(self, test: ReviewersTest, data: bytes) -> Reproduction:
        checker, environment, base = self.checker, self.checker.environment, self.before.tree
        if problem := new_files.objection(environment, checker.checks, base, test.path, data):
            return Reproduction(status=Result.REFUSED, reason=f"{test.path} {problem}.")
        tree = new_files.added(environment.store, base, {test.path: data})
        seconds = prover.time_limit(self.before)
        after = checker.run_to_compare(tree, "with a reviewer's test", seconds=seconds)
        file = reproducing.NewTestFile(test.path, data.decode())
        return reproducing.judge(self.before, after, file)


def _environment(job: Job, plan: Reproduce, tree: str) -> Environment:
    """Always in the sandbox, and without the network."""
    store, redactor = store_of(job.settings.home), job.engine.redactor
    known = job.settings.environment()
    redactor.learn(known.get(name, "") for name in plan.config.secrets.names)

    def download() -> None:
        for each in (*plan.origin.trees, tree):
            packs.download(job.engine.database, store, each)

    job.retry_on_outage(download)
    return Environment(
        settings=job.settings,
        store=store,
        origin=plan.origin,
        config=plan.config.but(retries=max(plan.config.retries, 1)),  # once could be by chance
        sandbox=working_sandbox(job.settings),
        redact=redactor.text,
        stopped=job.stopped,
    )
