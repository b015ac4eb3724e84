"""`task create` and `task resume`."""

import re
from datetime import UTC, datetime
from typing import Any

from relay.base import documents
from relay.base.errors import InvalidInput, Refused
from relay.base.files import move_aside, replace_unchanged
from relay.contracts.legacy_result import LegacyResult
from relay.contracts.legacy_task import ACTIVE_TASK, COMPANION, LATEST, LegacyTask, Mode
from relay.contracts.result import Verdict
from relay.contracts.scopes import RESULTS_FOLDER, slashed
from relay.contracts.values import timestamp
from relay.legacy import VERSION, handoff
from relay.legacy.arguments import Arguments, WrongUsage
from relay.legacy.installation import GUIDE
from relay.legacy.project import Project, load, read_with_bytes, warn
from relay.workspace import history

CREATE_OPTIONS = (
    "--target --mode --objective --context --id --source-branch --source-commit --result "
    "--allow --forbid --validate --accept --complete"
)
NEVER_WHEN_IMPLEMENTING = (
    "Secrets and credentials",
    "Any file outside allowed_changes",
    "The files that Agent Workflow manages",
)
NEVER_WHEN_READ_ONLY = (
    "Application code",
    "Existing tests",
    "Build configuration",
    "CI configuration",
    "Release metadata",
)


def create(project: Project, given: Arguments) -> LegacyTask:
    if not project.has(GUIDE):
        raise Refused(f"{project.root} has no {GUIDE}. Run `agent-workflow install` first.")
    if active := [path for path in (ACTIVE_TASK, COMPANION) if project.has(path)]:
        raise Refused(f"{active[0]} already exists. Finish that task, or delete it.")
    now, mode, companion = datetime.now(UTC), _mode(given), bool(given.get("--companion"))
    task_id = given.get("--id") or f"TASK-{now:%Y%m%d%H%M%S}"
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", task_id):
        raise WrongUsage("--id must be an ASCII letter or digit, then those or . _ -")
    for option in ("--objective", "--validate", "--accept"):
        given.required(option)
    if mode is Mode.IMPLEMENT and not given.all("--allow"):
        raise WrongUsage("IMPLEMENT needs at least one --allow, such as --allow 'src/**'.")
    (result,) = slashed([given.get("--result") or f"{RESULTS_FOLDER}{task_id}-result.json"])
    allowed = slashed([*given.all("--allow"), result])
    own = [result, ACTIVE_TASK, *([COMPANION] if companion else [])]
    never = NEVER_WHEN_IMPLEMENTING if mode is Mode.IMPLEMENT else NEVER_WHEN_READ_ONLY
    document = {
        "id": task_id,
        "mode": mode,
        "source_branch": given.get("--source-branch") or _branch(project),
        "source_commit": given.get("--source-commit") or LATEST,
        "objective": given.get("--objective"),
        "context": given.get("--context"),
        "allowed_changes": allowed,
        "forbidden_changes": given.all("--forbid") or never,
        "validation": given.all("--validate"),
        "acceptance_criteria": given.all("--accept"),
        "result_contract": result,
        "completion_commit_contract": slashed([*(given.all("--complete") or allowed), *own]),
        "delete_active_task_on_completion": True,
        "metadata": {
            "executor": "ANY",
            "generator": f"agent-workflow@{VERSION}",
            "generated_at": timestamp(now),
            "companion": companion,
            "prepared_from_commit": history.commit_of(project.git, "HEAD") if project.git else None,
            "attempt": 1,
        },
    }
    try:
        return _activate(project, document)
    except InvalidInput as error:
        raise WrongUsage(str(error)) from None


def resume(project: Project, source_commit: str) -> LegacyTask:
    if not project.has(ACTIVE_TASK):
        raise Refused(f"There is no active task to resume: {ACTIVE_TASK} is missing.")
    document, before = read_with_bytes(project.file(ACTIVE_TASK))
    task = documents.validate(LegacyTask, document, ACTIVE_TASK)
    if not project.has(task.result_path):
        raise Refused(f"{task.id} has no result at {task.result_path}, so it is not blocked.")
    result = load(LegacyResult, project.file(task.result_path))
    if result.status is not Verdict.BLOCKED:
        raise Refused(f"Only a BLOCKED result can be resumed, and this one is {result.status}.")
    if problems := list(handoff.problems(project, task, result, as_committed=True)):
        raise Refused(
            "\nINVALID: ".join(["The handoff does not pass, so nothing was resumed.", *problems])
        )
    old, new = task.result_contract, task.result_of_attempt(task.attempt + 1)

    def renewed(scopes: list[str]) -> list[str]:
        return list(dict.fromkeys(new if scope == old else scope for scope in scopes))

    document |= {
        "source_commit": source_commit or task.source_commit,
        "allowed_changes": renewed(document["allowed_changes"]),
        "result_contract": new,
        "completion_commit_contract": renewed(document["completion_commit_contract"]),
        "metadata": {
            **task.metadata,
            "attempt": task.attempt + 1,
            "resumed_from": old,
            "resumed_at": timestamp(datetime.now(UTC)),
        },
    }
    if project.has(documents.validate(LegacyTask, document, ACTIVE_TASK).result_path):
        raise Refused(f"{new} already exists. Move it away.")
    if task.metadata.get("companion") is True and project.has(COMPANION):
        _remove_companion(project, task)
    return _activate(project, document, before)


def _remove_companion(project: Project, task: LegacyTask) -> None:
    """Delete the task's Markdown copy, or rename it if it has uncommitted edits."""
    file, git = project.file(COMPANION), project.git
    data = file.read_bytes()
    generated = _companion(task).encode(errors="backslashreplace")
    if data == generated or (git and data == history.file_at(git, "HEAD", COMPANION)):
        replace_unchanged(file, data, None)
    else:
        warn(f"{COMPANION} was edited, and is kept as {move_aside(file)}.")


def _mode(given: Arguments) -> Mode:
    try:
        return Mode(given.required("--mode").upper())
    except ValueError:
        raise WrongUsage(f"--mode must be one of {', '.join(Mode)}.") from None


def _branch(project: Project) -> str:
    if project.git and (name := history.branch(project.git)):
        return name
    raise Refused("No branch with a commit is checked out here. Give --source-branch.")


def _activate(
    project: Project, document: dict[str, Any], before: bytes | None = None
) -> LegacyTask:
    """Validate and write the active task.

    Its Markdown copy is written first, since a source that watches the task must find that in
    place.
    """
    task = documents.validate(LegacyTask, document, "The task would not be valid")
    if task.metadata.get("companion") is True:
        project.create(COMPANION, _companion(task).encode(errors="backslashreplace"))
    if before is None:
        project.create(ACTIVE_TASK, documents.to_json(document))
    else:
        replace_unchanged(project.file(ACTIVE_TASK), before, documents.to_json(document))
    return task


def _companion(task: LegacyTask) -> str:
    lists = {
        "Allowed changes": task.allowed_changes,
        "Forbidden changes": task.forbidden_changes,
        "Validation": task.validation,
        "Acceptance criteria": task.acceptance_criteria,
    }
    parts = [
        f"# {task.id}",
        "A copy for reading. Only `ACTIVE_TASK.json` counts.",
        f"- Mode: {task.mode}\n- Source: {task.source_branch}@{task.source_commit}\n"
        f"- Result: {task.result_contract}",
        f"## Objective\n\n{task.objective}",
        f"## Context\n\n{task.context or 'None given.'}",
        *(
            f"## {title}\n\n" + "\n".join(f"- {entry}" for entry in entries)
            for title, entries in lists.items()
        ),
    ]
    return "\n\n".join(parts) + "\n"
