"""What the two system jobs of a reviewed pull request keep: the review's, and its commands'."""

from datetime import datetime

from pydantic import Field
from sqlalchemy import Connection

from relay.contracts.sources import Rules
from relay.contracts.values import Stored
from relay.contracts.waivers import Waiver
from relay.engine.routing import CONTROL
from relay.reviews import history
from relay.reviews import store as review_store
from relay.reviews.store import StoredRun
from relay.store import formats
from relay.store.formats import Model
from relay.triggers import store as trigger_store
from relay.triggers.machine import SystemJobSpec, system_job_id

REVIEW, COMMANDS = "pull", "commands"
TITLES = {REVIEW: "The review of", COMMANDS: "The commands on"}


class Input(Stored):
    source: str
    rules: Rules
    number: int

    @property
    def work(self) -> str:
        return f"pull {self.rules.api_url} {self.rules.repo.lower()} {self.number}"

    def spec(self, kind: str) -> SystemJobSpec:
        return SystemJobSpec(
            id=system_job_id(kind, f"{self.source}:{self.number}"),
            title=f"{TITLES[kind]} pull request {self.number} of {self.rules.repo}",
            queue=CONTROL,
            order=formats.dump(self),
        )


class Progress(Stored):
    commit: str | None = None
    run_id: str | None = None
    round: int = 0
    failed: bool = False
    posting_since: datetime | None = None
    """When the first release sent a review that it has yet to find posted."""
    reviewed: dict[str, str] = Field(default_factory=dict)
    """The runs of earlier commits, to which a force-push may return."""
    shown: str | None = None
    """The run that the summary is of."""
    shown_at: datetime | None = None
    """Since when, by GitHub's clock."""


class Commands(Stored):
    handled: tuple[str, ...] = ()
    waivers: tuple[Waiver, ...] = ()


def notes(connection: Connection, given: Input, kind: str, model: type[Model]) -> Model:
    found = trigger_store.find(connection, given.spec(kind).id)
    return formats.load(model, found.state.notes if found else {}, given.spec(kind).id)


def reviews(connection: Connection, given: Input) -> list[StoredRun]:
    """The pull request's reviews: the one that people have seen, and then the newest first."""
    progress = notes(connection, given, REVIEW, Progress)
    # The first release named no work, so only the notes know its runs.
    names = filter(None, (progress.shown, progress.run_id, *reversed(progress.reviewed.values())))
    noted = review_store.reviews_among(connection, list(names))
    found = [*review_store.reviews_of(connection, given.work, history.REMEMBERED_RUNS), *noted]
    unique = {run.progress.id: run for run in found}.values()
    return sorted(unique, key=lambda run: run.progress.id != progress.shown)
