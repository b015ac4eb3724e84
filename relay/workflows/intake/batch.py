"""Queues a list of tasks from one snapshot. Run again, it queues only what it has not yet."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from sqlalchemy import Connection, func, select

from relay.base import documents
from relay.base.errors import RelayError
from relay.base.files import printable
from relay.base.settings import Settings
from relay.contracts import task_list
from relay.contracts.authorization import Flag
from relay.contracts.spec import Folder, Options
from relay.contracts.task_list import Item, Problem, Skipped, TaskList
from relay.contracts.values import Value
from relay.engine.steps import Engine
from relay.store.tables import workflows
from relay.workflows.intake import submission
from relay.workflows.intake.submission import Checked, Draft
from relay.workflows.state import Status
from relay.workspace import branch

KEY_PREFIX = "batch"
CONTRACT_FILE = re.compile(r"\S+\.json", re.IGNORECASE)
Again = Literal["failed", "ended"]
AGAIN: dict[Again | None, frozenset[Status]] = {
    None: frozenset(),
    "failed": frozenset({Status.FAILED, Status.CANCELLED}),
    "ended": frozenset(status for status in Status if status.final),
}


class BatchTask(Value):
    line: int
    objective: str
    run_id: str | None
    """None in a dry run, for a task that would be queued."""
    earlier_state: Status | None = None
    """Set if it was not queued now, since an earlier batch has it: the state of that workflow."""


class BatchResult(Value):
    tasks: tuple[BatchTask, ...]
    skipped: tuple[Skipped, ...]


@dataclass(frozen=True)
class CheckedItem:
    line: int
    task: Checked
    digest: str
    """Names the task in its workspace. Flags are no part of it, so changing one queues nothing."""


@dataclass(frozen=True)
class CheckedBatch:
    place: Folder
    items: tuple[CheckedItem, ...]
    skipped: tuple[Skipped, ...]


def read(tasks: Path | Sequence[str]) -> tuple[TaskList, str]:
    """The tasks of a file or of a Python list, and what to call that in an error."""
    if isinstance(tasks, Path):
        source = printable(str(tasks))
        return task_list.parse(documents.read(tasks), source), source
    if isinstance(tasks, str):
        raise TypeError("Give a Path, or a list of objectives.")
    items = (Item(number, number, text) for number, text in enumerate(tasks, 1))
    return task_list.collect(items, "the batch"), "the batch"


def check(
    listed: TaskList, source: str, folder: Path, options: Options, settings: Settings
) -> CheckedBatch:
    """Validate every task. The error names each line that is wrong."""
    place = submission.folder_at(folder, settings)
    items, errors = list[CheckedItem](), dict[int, RelayError]()
    for item in listed.items:
        try:
            items.append(_checked(item, folder, place, options, settings))
        except RelayError as error:
            errors[item.line] = error
    if len(errors) > 1 and not items and len(set(map(str, errors.values()))) == 1:
        raise errors.popitem()[1]  # the flags or relay.toml are wrong, and no line
    task_list.refuse([Problem(line, str(error)) for line, error in errors.items()], source)
    return CheckedBatch(place, tuple(items), listed.skipped)


def submit(
    engine: Engine,
    batch: CheckedBatch,
    start: Callable[[Draft, str], str | None],
    again: Again | None = None,
) -> Iterator[BatchTask]:
    """Call `start` with each task that is new and its launch key, and yield every task in turn."""
    with engine.database.autocommit() as connection:
        earlier = _launched(connection, [item.digest for item in batch.items])
    kept = {digest: run for digest, run in earlier.items() if run[1] not in AGAIN[again]}
    new = [item for item in batch.items if item.digest not in kept]
    drafts = _drafts(new, batch.place, engine.settings)
    for item in batch.items:
        run_id: str | None
        run_id, state = kept.get(item.digest, (None, None))
        if run_id is None:
            replaced = earlier[item.digest][0] if item.digest in earlier else ""
            run_id = start(drafts[item.line], f"{KEY_PREFIX}:{item.digest}:{replaced}")
        objective = engine.redactor.text(item.task.policy.objective)
        yield BatchTask(line=item.line, objective=objective, run_id=run_id, earlier_state=state)


def _checked(
    item: Item, folder: Path, place: Folder, options: Options, settings: Settings
) -> CheckedItem:
    file = submission.read(folder / item.text) if CONTRACT_FILE.fullmatch(item.text) else None
    task = submission.check(file or item.text, place, options, settings)
    content = hashlib.sha256(file.data).hexdigest() if file else item.identity
    named = json.dumps([place.machine, place.root, options.idempotency_key, content])
    return CheckedItem(item.line, task, hashlib.sha256(named.encode()).hexdigest())


def _launched(connection: Connection, digests: Sequence[str]) -> dict[str, tuple[str, Status]]:
    """The id and status of the newest workflow that a batch has started for each task."""
    table = workflows.c
    digest = func.split_part(table.launch_key, ":", 2)
    query = select(digest, table.run_id, table.status).order_by(table.created_at)
    rows = connection.execute(
        query.where(table.launch_key.startswith(f"{KEY_PREFIX}:"), digest.in_(digests))
    )
    return {found: (run_id, Status(status)) for found, run_id, status in rows}


def _drafts(items: Sequence[CheckedItem], place: Folder, settings: Settings) -> dict[int, Draft]:
    """All have the snapshot of the first. Only the branch that each delivers is its own."""
    if not items:
        return {}
    first = submission.take_snapshot(items[0].task, place, settings)
    drafts = {items[0].line: first}
    for item in items[1:]:
        origin, policy = first.origin, item.task.policy
        if name := submission.branch_of(item.task):
            tip = branch.start(Path(place.root), name, pushes=Flag.GIT_PUSH in policy.flags).tip
            origin = origin.but(branch=name, branch_tip=tip)
        drafts[item.line] = replace(first, **vars(item.task), origin=origin)
    return drafts
