"""Fills a database with many workflows at once, as copies of one that really ran."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import product

from sqlalchemy import insert, select

from relay.store import formats
from relay.store.redaction import Redactor
from relay.store.tables import owners, workflows
from relay.workflows import columns
from relay.workflows import store as workflow_store
from relay.workflows.state import State

PROJECTS = ("shop", "billing", "docs")
VERBS = ("Fix", "Speed", "Rename", "Log", "Test", "Split", "Cache", "Check", "Mock", "Drop")
NOUNS = ("login", "invoice", "basket", "export", "search", "upload", "menu", "map", "tax", "feed")
PLACES = ("on phones", "for admins", "at night")


@dataclass(frozen=True)
class Copy:
    run_id: str
    objective: str
    project: str
    file: str


def three_hundred():
    """Workflows in three projects, each with an objective and a changed file of its own."""
    return [
        Copy(
            f"W-{verb.lower()}-{noun}-{number:03}",
            f"{verb} the {noun} {place}",
            PROJECTS[number % len(PROJECTS)],
            f"src/{noun}/part_{number:03}.py",
        )
        for number, (place, verb, noun) in enumerate(product(PLACES, VERBS, NOUNS))
    ]


def fill(database, model_id, copies=None):
    """Store copies of the workflow `model_id`, oldest first, and return them.

    The model must have made a change. The copies have its state, but no events and no patch.
    """
    copies, redactor = three_hundred() if copies is None else copies, Redactor()
    began = datetime.now(UTC) - timedelta(minutes=len(copies))
    with database.begin() as connection:
        model = workflow_store.load(connection, model_id)
        row = connection.execute(select(workflows).where(workflows.c.run_id == model_id)).one()
        rows = []
        for number, copy in enumerate(copies):
            named = {"run_id": copy.run_id, "task_id": copy.run_id[2:], "project": copy.project}
            spec = model.spec.but(objective=copy.objective, **named)
            state = model.state.with_work(model.state.work.but(changed=(copy.file,)))
            time = began + timedelta(minutes=number)
            rows.append(
                {
                    **row._mapping,
                    **workflow_store.new_row(spec, copy.objective, None).values,
                    **columns.at_creation(spec, redactor).values,
                    **columns.after_step(spec, State(), state, None, redactor).values,
                    "state": formats.dump(state),
                    "created_at": time,
                    "updated_at": time,
                    **named,
                }
            )
        connection.execute(insert(owners), [{"id": copy.run_id} for copy in copies])
        connection.execute(insert(workflows), rows)
    return copies
