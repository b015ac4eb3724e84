"""The system job that grades one commit. It runs on a runner, and never calls GitHub."""

from contextlib import suppress

from relay.base.errors import LimitExceeded, NotFound
from relay.base.files import printable
from relay.contracts.config import Config
from relay.contracts.sources import GitHubSource
from relay.contracts.spec import Options, Origin
from relay.contracts.values import Stored
from relay.engine.steps import Engine
from relay.environment.context import Environment
from relay.environment.dependencies import SetupFailed, is_users_own
from relay.environment.sandbox_spec import user_home
from relay.executors.programs import working_sandbox
from relay.proof.standalone import service as standalone
from relay.proof.standalone.result import GradedChange
from relay.triggers.context import SystemJob
from relay.triggers.github.proposing.text import public
from relay.triggers.github.proving import disclosure
from relay.triggers.github.source import enabled_source
from relay.workspace import changes, packs
from relay.workspace.git import store_of

KIND = "grade"
UNWANTED = "It is no longer wanted."
"""The outcome of a job that may be started again, if its commit comes back."""


class Input(Stored):
    source: str
    origin: Origin
    """The commit at which the pull request left its base."""
    tree: str
    config: Config
    network: bool = False


class Result(Stored):
    graded: str | None = None
    """The artifact with as much of the GradedChange as the public may read."""
    problem: str | None = None
    """Why there is none, in words that the public may read."""


def proving_source(engine: Engine, name: str) -> GitHubSource | None:
    """The source, if it is still enabled and still has --prove-pulls."""
    with suppress(NotFound):
        if (source := enabled_source(engine, name)).rules and source.rules.prove_pulls:
            return source
    return None


def run(job: SystemJob) -> None:
    given, redactor = job.input(Input), job.engine.redactor
    if job.retry_on_outage(lambda: proving_source(job.engine, given.source)) is None:
        return job.finish(UNWANTED)
    variables, store = job.settings.environment(), store_of(job.settings.home)
    redactor.learn(variables.get(name, "") for name in given.config.secrets.names)
    environment = Environment(
        settings=job.settings,
        store=store,
        origin=given.origin,
        config=given.config,
        sandbox=working_sandbox(job.settings),
        redact=redactor.text,
        network=given.network,
        stopped=job.stopped,
    )

    def download() -> None:
        for tree in (*given.origin.trees, given.tree):
            packs.download(job.engine.database, store, tree)

    job.retry_on_outage(download)
    changed = changes.between(store, given.origin.tree, given.tree)
    change = standalone.Change(
        workspace=given.origin.root,
        base_commit=given.origin.commit,
        base_tree=given.origin.tree,
        tree=given.tree,
        paths=tuple(printable(each.path) for each in changed),
    )
    is_trusted = is_users_own(given.origin)
    try:
        graded = standalone.grade(environment, redactor, change, Options(), coverage=is_trusted)
    except SetupFailed as error:  # its output may name private hosts and packages
        job.save_notes(Result(problem="The workspace's setup fails on the base commit."))
        return job.finish(str(error))
    except LimitExceeded as error:
        job.save_notes(Result(problem=redactor.text(str(error))))
        return job.finish(str(error))
    here = given.origin.but(user_home=str(user_home(environment)))
    fields = (graded if is_trusted else disclosure.without_output(graded)).model_dump(mode="json")
    shown = GradedChange.model_validate(public(fields, here, redactor))
    job.save_notes(Result(graded=job.put("proof", shown.model_dump_json().encode())))
    return job.finish(graded.proof.summary)
