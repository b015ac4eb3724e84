"""Checks that a result matches its task, and that its `changed_files` agree with Git."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from relay.base import documents
from relay.base.documents import Model
from relay.base.errors import InvalidInput, RelayError
from relay.contracts.legacy_result import LegacyResult
from relay.contracts.legacy_task import ACTIVE_TASK, COMPANION, LATEST, LegacyTask
from relay.contracts.result import Verdict
from relay.contracts.scopes import RESULTS_FOLDER, matches, slashed
from relay.contracts.values import listing
from relay.legacy.project import Project, read, warn
from relay.workspace import history, result_file
from relay.workspace.git import Git, GitFailed


def check(project: Project, task_file: Path, answer_file: Path) -> list[str]:
    """List every problem of the handoff. Raises InvalidInput if a file cannot be read."""
    if task_file.resolve() != project.file(ACTIVE_TASK).resolve():
        return [f"--task must be the target's active task, {project.root / ACTIVE_TASK}"]
    task, of_task = _parsed(LegacyTask, task_file, "task")
    if task and answer_file.resolve() != project.file(task.result_path).resolve():
        return [f"--result must be the task's result_contract, {project.root / task.result_path}"]
    result, of_result = _parsed(LegacyResult, answer_file, "result")
    return list(problems(project, task, result)) if task and result else of_task + of_result


def problems(
    project: Project, task: LegacyTask, result: LegacyResult, *, as_committed: bool = False
) -> Iterator[str]:
    """Yield each way in which the result disagrees with the task or with Git.

    With `as_committed`, a committed result is compared with its commit instead of the working tree.
    """
    if result.task_id != task.id:
        yield f"task_id is {result.task_id!r}, but the task's id is {task.id!r}"
    if result.result_path != task.result_contract:
        yield f"result_path is {result.result_path!r}, not the task's {task.result_contract!r}"
    if task.result_path not in slashed(result.changed_files):
        yield f"changed_files lacks the result_path, {task.result_path!r}; add it"
    if result.status is Verdict.PASS and result.blockers:
        yield "status is PASS, but there are blockers"
    try:
        if (git := project.git) is None:
            yield f"{project.root} is not in a Git repository, so changed_files cannot be checked"
        elif (base := history.commit_of(git, result.source_commit)) is None:
            yield f"source_commit {result.source_commit!r} is no commit of this repository"
        else:
            end = _commit_with(git, task.result_path) if as_committed else None
            yield from Comparison(project, git, base, end, task, result).problems()
    except GitFailed as error:
        yield str(error)


@dataclass(frozen=True)
class Comparison:
    project: Project
    git: Git
    base: str
    end: str | None
    """The commit to compare with `base`, or None for the working tree."""
    task: LegacyTask
    result: LegacyResult

    def problems(self) -> Iterator[str]:
        git, agreed = self.git, self._committed_task()
        found = (
            history.between(git, self.base, self.end) if self.end else history.since(git, self.base)
        )
        listed = {
            p if p in found.paths else p.replace("\\", "/") for p in self.result.changed_files
        }
        excused = {path for path in found.paths if self._is_earlier_result(path)}
        if agreed.result_path != self.task.result_path and not self._resumes(agreed):
            yield f"result_contract is not the committed task's, {agreed.result_contract!r}"
        yield from self._source_problems(agreed, excused)
        for path in sorted((listed | found.paths) - excused):
            if objection := self._objection(self.task, path):
                yield f"{path!r} is changed, but {objection}"
            elif objection := self._objection(agreed, path):
                yield f"{path!r} is changed, but in the committed task it {objection}"
        for path in sorted(found.paths - listed - found.renamed_from - excused):
            yield f"changed_files lacks {path!r}, which Git reports as changed"
        for path in sorted(listed - found.paths - {self.task.result_path}):
            yield f"changed_files has {path!r}, which Git does not report as changed"

    def _committed_task(self) -> LegacyTask:
        """The task as it was committed for the handoff, ignoring an executor's later edits."""
        task, git = self.task, self.git
        later = history.commits_touching(git, ACTIVE_TASK, f"{self.base}..{self.end or 'HEAD'}")
        versions = [
            version
            for commit in (self.base, *reversed(later))
            if (version := _task_at(git, commit))
            and (version.id == task.id or version.result_path == task.result_path)
        ]
        if not versions:
            warn(f"{ACTIVE_TASK} is not committed, so its scope is taken on trust")
            return task
        edition = (task.result_path, task.source_commit)
        same = (v for v in versions if (v.result_path, v.source_commit) == edition)
        return next(same, versions[-1])

    def _resumes(self, agreed: LegacyTask) -> bool:
        """Whether `task resume` gave the task a new result path that is not committed yet."""
        attempt = self.task.attempt
        return attempt > agreed.attempt and self.task.result_contract == agreed.result_of_attempt(
            attempt
        )

    def _source_problems(self, agreed: LegacyTask, excused: set[str]) -> Iterator[str]:
        task, written = self.task if self._resumes(agreed) else agreed, self.result.source_commit
        if task.source_commit != LATEST:
            if written != task.source_commit:
                yield f"source_commit is {written!r}, but the task's is {task.source_commit!r}"
            return
        branch = task.source_branch
        if (tip := history.commit_of(self.git, branch)) is None:
            yield f"source_branch {branch!r} is not in this repository"
        elif written != self.base or not history.is_ancestor(self.git, self.base, tip):
            yield f"source_commit must be {branch}'s full hash when work began ({tip} now)"
        elif tip != self.base and not self.end:
            # The branch may have moved on, but only by commits of this very handoff.
            moved = history.between(self.git, self.base, tip).paths
            foreign = [p for p in sorted(moved - excused) if self._objection(task, p)]
            if foreign or not moved:
                yield (
                    f"source_commit is behind {branch}, which has moved on to {tip} with other work"
                    + (f": {listing(foreign)}" if foreign else "")
                )

    def _objection(self, task: LegacyTask, path: str) -> str | None:
        if path in (ACTIVE_TASK, self.task.result_path):
            return None
        if {"", ".", ".."} & set(path.split("/")):
            return "is no plain path inside the project"
        committable = any(matches(s, path) for s in slashed(task.completion_commit_contract))
        if path == COMPANION or not task.boundary.objection(path):
            return None if committable else "is outside completion_commit_contract"
        if task.boundary.objection(path) == "forbidden":
            return "is in forbidden_changes"
        allowed = any(matches(scope, path) for scope in slashed(task.allowed_changes))
        return "is outside completion_commit_contract" if allowed else "is outside allowed_changes"

    def _is_earlier_result(self, path: str) -> bool:
        """Whether `path` is a blocked attempt's result, which may still be uncommitted."""
        if not (self.task.resumed_from and path.startswith(RESULTS_FOLDER)):
            return False
        earlier = result_file.read(self.project.root / path)
        return (
            earlier is not None
            and path != self.task.result_path
            and (earlier.task_id, earlier.status) == (self.task.id, Verdict.BLOCKED)
            and slashed([earlier.result_path]) == (path,)
        )


def _parsed(model: type[Model], file: Path, kind: str) -> tuple[Model | None, list[str]]:
    try:
        document = read(file)
    except RelayError as error:
        raise InvalidInput(str(file), [f"{kind}: {error}"]) from None
    try:
        return documents.validate(model, document, str(file)), []
    except InvalidInput as error:
        return None, [f"{kind}: {problem}" for problem in error.problems]


def _commit_with(git: Git, path: str) -> str | None:
    """The last commit that changed the file, or None if the file differs from it."""
    last = history.commits_touching(git, path, "-1")
    return last[0] if last and not history.differs(git, path, last[0]) else None


def _task_at(git: Git, commit: str) -> LegacyTask | None:
    with suppress(InvalidInput):
        data = history.file_at(git, commit, ACTIVE_TASK)
        return documents.validate(LegacyTask, documents.parse_json(data, "", lambda _: None), "")
    return None
