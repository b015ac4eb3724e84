"""Publishes a Result Contract in the workspace."""

import os
from pathlib import Path

from relay.contracts.result import ResultContract
from relay.errors import Conflict
from relay.files import write_atomically


def check(root: Path, path: str, task_id: str) -> None:
    """Raise Conflict unless the path is free, or holds what Relay published for the same task."""
    file = root / path
    if os.path.realpath(file) != str(file):
        raise Conflict(f"The result path {path} leads through a symbolic link. Remove the link.")
    if any(above.exists() and not above.is_dir() for above in file.parents):
        raise Conflict(f"A file stands where the result path {path} needs a folder. Move it.")
    if file.exists() and not _is_own(file, task_id):
        raise Conflict(f"{path} exists, and is no result of Relay's for this task. Move it away.")


def publish(root: Path, contract: ResultContract) -> None:
    check(root, contract.result_path, contract.task_id)
    file = root / contract.result_path
    data = (contract.model_dump_json(indent=2, exclude_none=True) + "\n").encode()
    if not (file.exists() and file.read_bytes() == data):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, data)


def _is_own(file: Path, task_id: str) -> bool:
    try:
        earlier = ResultContract.model_validate_json(
            file.read_text("utf-8-sig") if file.is_file() else ""
        )
    except ValueError:
        return False
    return earlier.task_id == task_id and earlier.run_id is not None
