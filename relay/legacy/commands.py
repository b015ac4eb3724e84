"""One function for each command. Each prints its output, and returns whether it succeeded."""

import os
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from relay.base import documents
from relay.base.errors import InvalidInput
from relay.base.files import replace_unchanged
from relay.cli.terminal import print_json, say
from relay.contracts.legacy_result import LegacyResult, stamped
from relay.contracts.legacy_task import ACTIVE_TASK, COMPANION, LegacyTask
from relay.legacy import VERSION, handoff, installation, tasks
from relay.legacy.arguments import Arguments, WrongUsage
from relay.legacy.health import Examination
from relay.legacy.project import Project, load, read_with_bytes, warn


def install(words: list[str]) -> bool:
    project = Project.at(words[0] if words else "")
    count = installation.install(project)
    say(f"Installed Agent Workflow {VERSION} into {project.root}")
    say(f"Managed files: {count}\nNo ACTIVE task was created.")
    return True


def uninstall(words: list[str]) -> bool:
    project = Project.at(words[0] if words else "")
    edited = installation.uninstall(project)
    say(f"Removed Agent Workflow managed files from {project.root}")
    say("Results and your own files were left in place.")
    for path in edited:
        say(f"Kept {path}, which was edited.")
    return True


def create(words: list[str]) -> bool:
    given = Arguments.parse(words, tasks.CREATE_OPTIONS, "--companion")
    task = tasks.create(Project.at(given.get("--target")), given)
    say(f"Created {ACTIVE_TASK}")
    if given.get("--companion"):
        say(f"Created {COMPANION} (a copy for reading)")
    say(f"Task ID: {task.id}\nMode: {task.mode}")
    say(f"Source: {task.source_branch}@{task.source_commit}\nExecutor: ANY")
    return True


def resume(words: list[str]) -> bool:
    given = Arguments.parse(words, "--target --source-commit")
    task = tasks.resume(Project.at(given.get("--target")), given.get("--source-commit"))
    say(f"Resumed {task.id} as attempt {task.attempt}")
    say(f"Preserved {task.resumed_from}\nNext result: {task.result_contract}")
    return True


def validate_task(words: list[str]) -> bool:
    file = _file(words)
    for warning in load(LegacyTask, file).warnings():
        warn(warning)
    say(f"VALID TASK CONTRACT: {file}")
    return True


def validate_result(words: list[str]) -> bool:
    file, stamps = _file([word for word in words if word != "--stamp"]), "--stamp" in words
    document, before = read_with_bytes(file)
    if stamps:
        document = stamped(document, datetime.now(UTC), str(file))
    for warning in documents.validate(LegacyResult, document, str(file)).warnings():
        warn(warning)
    if stamps:
        replace_unchanged(file.resolve(), before, documents.to_json(document))
    say(f"VALID RESULT CONTRACT: {file}")
    if stamps:
        say(f"STAMPED RESULT VALIDATION: {document['result_validation']['validated_at']}")
    return True


def validate_handoff(words: list[str]) -> bool:
    given = Arguments.parse(words, "--task --result --target", "--json")
    task, result = given.required("--task"), given.required("--result")
    errors = handoff.check(Project.at(given.get("--target")), Path(task), Path(result))
    if given.get("--json"):
        print_json({"valid": not errors, "errors": errors})
    if errors:
        raise InvalidInput("the handoff", errors)
    if not given.get("--json"):
        say(f"VALID HANDOFF: {task} -> {result}")
    return True


def doctor(words: list[str]) -> bool:
    examination, as_json = _examination(words)
    found = examination.doctor()
    installed, task, worktree = found["installation"], found["active_task"], found["worktree"]
    validity = {True: "VALID", False: "INVALID", None: "NONE"}
    tidiness = {True: "CLEAN", False: "DIRTY", None: "NOT A GIT REPOSITORY"}
    if as_json:
        print_json(found)
    else:
        say(
            f"Installation: {validity[installed['valid']] if installed['installed'] else 'MISSING'}"
        )
        say(f"Active task: {validity[task['valid']]}\nWorktree: {tidiness[worktree['clean']]}")
    _explain(examination)
    return bool(found["ok"])


def status(words: list[str]) -> bool:
    examination, as_json = _examination(words)
    found = examination.status()
    print_json(found) if as_json else say(f"Workflow state: {found['state']}")
    _explain(examination)
    return not examination.causes


def _file(words: list[str]) -> Path:
    if not words:
        raise WrongUsage("Name the file to validate.")
    return Path(os.path.abspath(words[0]))


def _examination(words: list[str]) -> tuple[Examination, bool]:
    given = Arguments.parse(words, "--target", "--json")
    return Examination(Project.at(given.get("--target"))), bool(given.get("--json"))


def _explain(examination: Examination) -> None:
    for cause in examination.causes:
        say(f"agent-workflow: {cause}", err=True)


COMMANDS: dict[tuple[str, ...], Callable[[list[str]], bool]] = {
    ("install",): install,
    ("uninstall",): uninstall,
    ("task", "create"): create,
    ("task", "resume"): resume,
    ("validate", "task"): validate_task,
    ("validate", "result"): validate_result,
    ("validate", "handoff"): validate_handoff,
    ("doctor",): doctor,
    ("status",): status,
}
