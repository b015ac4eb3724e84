"""Runs a contract file whenever its content is new."""

import hashlib
import json
from pathlib import Path

from sqlalchemy import Connection

from relay.base import documents
from relay.base.errors import Conflict, InvalidInput, LimitExceeded, Refused
from relay.contracts.sources import FileSource
from relay.contracts.spec import Folder
from relay.engine.steps import Engine
from relay.store import registry
from relay.triggers import holds, launch
from relay.triggers.context import SystemJob
from relay.workflows import store as workflow_store
from relay.workflows.intake import submission

POLL_SECONDS = 2
PROBLEM_POLL_SECONDS = 5


def run(job: SystemJob) -> None:
    source, owner = job.input(FileSource), job.spec.id
    place = source.placement.place
    root = Path(place.root) if isinstance(place, Folder) else None
    if root and root.is_dir() and holds.is_held(job, root, job.notes(holds.Watch), POLL_SECONDS):
        return None
    unfinished = job.query(lambda connection: workflow_store.unfinished(connection, owner))
    try:
        # Two workflows that edit one working tree at once would only get in each other's way.
        if Path(source.path).exists() and not any(s.working for s in unfinished.values()):
            run_id = job.retry_on_outage(lambda: scan(job.engine, source, owner))
            if run_id:
                job.report(launch.Launched(run_id=run_id))
    except (InvalidInput, Refused, LimitExceeded, Conflict) as error:
        problem = f"{error}\nIt runs by itself once that is mended."
        return job.sleep(PROBLEM_POLL_SECONDS, problem=problem)
    return job.sleep(POLL_SECONDS)


def scan(engine: Engine, source: FileSource, trigger: str) -> str | None:
    """Start the file's contract and return the workflow, unless that content has run before."""
    file = submission.read(Path(source.path))
    canonical = json.dumps(documents.parse_json(file.data, file.name), sort_keys=True)
    identity = f"{engine.settings.home.machine_id}:{source.path}:{canonical}"
    key = f"file:{hashlib.sha256(identity.encode()).hexdigest()}"
    with engine.database.begin() as connection:
        if workflow_store.launched(connection, key):
            return None
        options = source.placement.options
        options = options.but(forbid=(*options.forbid, *_watched(connection, source)))
    placement = source.placement.but(options=options)
    return launch.start(engine, placement.with_task(file), key, trigger=trigger)


def _watched(connection: Connection, source: FileSource) -> list[str]:
    """List the watched contract files in the workspace.

    They are forbidden to the task, which could otherwise start another task by editing one.
    """
    listed = registry.listed(connection, registry.Kind.SOURCE)
    paths = {source.path, *(str(e.config["path"]) for e in listed if "path" in e.config)}
    root, real = source.placement.workspace, [Path(path).resolve() for path in paths]
    inside = (path for path in (*map(Path, paths), *real) if path.is_relative_to(root))
    return sorted({str(path.relative_to(root)) for path in inside})
