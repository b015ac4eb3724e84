"""Publishes a Result Contract in the workspace."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from relay.base import documents, limits
from relay.base.errors import Conflict, InvalidInput
from relay.contracts.legacy_result import LegacyResult
from relay.contracts.result import ResultContract
from relay.workspace import apply
from relay.workspace.changes import Change
from relay.workspace.git import FILE
from relay.workspace.working_tree import entry_in_tree, entry_of

Published = ResultContract | LegacyResult


def check(root: Path, path: str, task_id: str) -> None:
    """Raise Conflict unless the path is free, or holds what Relay published for the same task."""
    file = root / path
    if os.path.realpath(file) != str(file):
        raise Conflict(f"The result path {path} leads through a symbolic link. Remove the link.")
    if any(above.exists() and not above.is_dir() for above in file.parents):
        raise Conflict(f"A file stands where the result path {path} needs a folder. Move it.")
    if file.exists() and not _is_own(file, task_id):
        raise Conflict(f"{path} exists, and is no result of Relay's for this task. Move it away.")


def publish(root: Path, path: str, task_id: str, document: dict[str, Any], journal: Path) -> None:
    """Write the result file.

    An earlier result is moved aside and never expires, since a person may have added to it.
    """
    data = documents.to_json(document)
    change = Change(path, entry_in_tree(root, path), entry_of(FILE, data))
    check(root, path, task_id)  # after reading the entry, so it checks the file that is replaced
    pending = [change] if change.old != change.new else []
    try:
        apply.write(root, pending, lambda _: data, journal, expires=False)
    except apply.Stopped as stop:
        why = ", because it was edited meanwhile" if stop.edited else ""
        summary = f"The result {path} was not published{why}."
        raise Conflict(" ".join([summary, *stop.details(root, journal)])) from None


def read(file: Path) -> Published | None:
    """The result in the file, in either shape, if there is one."""
    shapes: tuple[type[Published], ...] = (ResultContract, LegacyResult)
    for shape in shapes if file.is_file() else ():
        with suppress(InvalidInput):
            document = documents.parse_json(documents.read(file, limits.HANDOFF_FILE), str(file))
            return documents.validate(shape, document, str(file))
    return None


def _is_own(file: Path, task_id: str) -> bool:
    earlier = read(file)
    return earlier is not None and earlier.task_id == task_id and earlier.run_id is not None
