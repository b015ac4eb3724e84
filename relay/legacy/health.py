"""What `doctor` and `status` find. The field names are those of their JSON."""

from dataclasses import dataclass, field
from typing import Any

from relay.base.documents import Model
from relay.base.errors import RelayError
from relay.contracts.legacy_result import LegacyResult
from relay.contracts.legacy_task import ACTIVE_TASK, LegacyTask
from relay.contracts.result import Verdict
from relay.legacy.installation import MANIFEST, read_manifest
from relay.legacy.project import Project, load
from relay.workspace import history


@dataclass
class Examination:
    project: Project
    causes: list[str] = field(default_factory=list)
    """Why something was found invalid."""

    def doctor(self) -> dict[str, Any]:
        installation, present = self._installation(), self.project.has(ACTIVE_TASK)
        valid = self._load(LegacyTask, ACTIVE_TASK) is not None if present else None
        return {
            "ok": installation["valid"] and valid is not False,
            "installation": installation,
            "active_task": {"present": present, "valid": valid},
            "worktree": self._worktree(),
        }

    def status(self) -> dict[str, Any]:
        installation, project = self._installation(), self.project
        if not installation["valid"]:
            return _status("INVALID" if installation["installed"] else "UNINSTALLED")
        if not project.has(ACTIVE_TASK):
            return _status("IDLE")
        if (task := self._load(LegacyTask, ACTIVE_TASK)) is None:
            return _status("INVALID")
        if not project.has(task.result_path):
            return _status("READY", task)
        if (result := self._load(LegacyResult, task.result_path)) is None:
            return _status("INVALID", task)
        git, commits = project.git, []
        if git and history.commit_of(git, "HEAD"):
            commits = history.commits_touching(git, task.result_path, "-1")
        state = "BLOCKED" if result.status is Verdict.BLOCKED else "RESULT_READY"
        return _status(state, task, *commits)

    def _installation(self) -> dict[str, Any]:
        if not self.project.has(MANIFEST):
            return {"installed": False, "valid": False}
        try:
            manifest = read_manifest(self.project)
        except RelayError as error:
            self.causes.append(str(error))
            return {"installed": True, "valid": False}
        if flaw := manifest.flaw(self.project):
            self.causes.append(flaw)
        return {"installed": True, "valid": not flaw, "workflow_version": manifest.workflow_version}

    def _worktree(self) -> dict[str, Any]:
        git = self.project.git
        return {
            "is_git_repository": git is not None,
            "clean": not git.run("status", "--porcelain", "-unormal") if git else None,
            "branch": history.branch(git) if git else None,
            "commit": history.commit_of(git, "HEAD") if git else None,
        }

    def _load(self, model: type[Model], path: str) -> Model | None:
        try:
            return load(model, self.project.file(path))
        except RelayError as error:
            self.causes.append(str(error))
            return None


def _status(
    state: str, task: LegacyTask | None = None, commit: str | None = None
) -> dict[str, Any]:
    return {
        "state": state,
        "task_id": task.id if task else None,
        "result_path": task.result_contract if task else None,
        "observed_result_commit": commit,
    }
