"""Installs and uninstalls the managed files, and the manifest that lists them."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from importlib import resources
from pathlib import PurePosixPath
from typing import Any

from pydantic import Field, StrictStr

from relay.base import documents
from relay.base.errors import InvalidInput, Refused
from relay.base.files import replace_unchanged
from relay.contracts.legacy_task import ACTIVE_TASK, COMPANION
from relay.contracts.values import Value, listing, timestamp
from relay.legacy import VERSION, facts
from relay.legacy.project import Project, load, warn
from relay.workspace import history

MANIFEST = "docs/.agent-workflow-install.json"
GUIDE = "docs/agent-workflow.md"
OWNERSHIP_MARK = "Ran-sh/chatgpt_workflow"
KNOWN_VERSION = re.compile(r"1\.[89]\.\d+")
TEMPLATES = {
    GUIDE: "guide.md",
    "docs/agent-short-triggers.md": "triggers.md",
    "docs/agent-tasks/README.md": "tasks.md",
    "docs/agent-tasks/TEMPLATE_TASK.json": "task.json",
    "docs/agent-tasks/TEMPLATE_IMPLEMENT.md": "implement.md",
    "docs/agent-tasks/TEMPLATE_TEST_ONLY.md": "test_only.md",
    "docs/agent-tasks/TEMPLATE_REVIEW_ONLY.md": "review_only.md",
    "docs/agent-results/README.md": "results.md",
    ".agent-workflow/schema/task-contract.schema.json": "task.schema.json",
    ".agent-workflow/schema/result-contract.schema.json": "result.schema.json",
}
NODE_FILES = (
    ".agent-workflow/validator/validate-contract.mjs",
    ".agent-workflow/lib/path-policy.mjs",
)
MANAGED = (*TEMPLATES, *NODE_FILES, MANIFEST)


class Manifest(Value):
    source_repository: Any = None
    workflow_version: Any = None
    generated_files: tuple[StrictStr, ...]
    generated_dirs: tuple[StrictStr, ...] = ()
    file_sha256: dict[str, StrictStr] = Field(default_factory=dict)
    """Empty where the Node.js tool did the install."""

    def flaw(self, project: Project) -> str | None:
        """Why the installation is invalid, or None if it is valid."""
        if self.source_repository != OWNERSHIP_MARK:
            return f"{MANIFEST} is another tool's."
        if not KNOWN_VERSION.fullmatch(str(self.workflow_version)):
            return f"Version {self.workflow_version} is neither 1.8 nor 1.9."
        if not self.generated_files:
            return f"{MANIFEST} lists no files."
        if missing := [p for p in self.generated_files if not (project.root / p).is_file()]:
            return f"Missing: {listing(missing)}. Restore that, or uninstall and install again."
        return None


def read_manifest(project: Project) -> Manifest:
    try:
        return load(Manifest, project.file(MANIFEST))
    except InvalidInput as error:  # it is no contract, so it gets no INVALID line
        raise Refused(str(error)) from None


def install(project: Project) -> int:
    """Write all the managed files or none, and return their number."""
    if project.has(MANIFEST):
        raise Refused(f"Agent Workflow is already installed in {project.root}. Uninstall it first.")
    if taken := [path for path in TEMPLATES if project.has(path)]:
        raise Refused(f"Install would overwrite {listing(taken)}. Move that away first.")
    detected, templates = facts.detect(project.root), resources.files(__package__) / "templates"
    files = {path: (templates / name).read_bytes() for path, name in TEMPLATES.items()}
    files[GUIDE] += b"\n" + detected.as_markdown().encode(errors="backslashreplace")
    folders = [folder for folder in _folders(files) if not project.has(folder)]
    manifest = {
        "schema_version": 1,
        "source_repository": OWNERSHIP_MARK,
        "workflow_version": VERSION,
        "project": project.root.name,
        "installed_at": timestamp(datetime.now(UTC)),
        "generated_files": [*files, MANIFEST],
        "generated_dirs": folders,
        "project_facts": detected.model_dump(),
        "file_sha256": {path: _digest(data) for path, data in files.items()},
    }
    files[MANIFEST] = documents.to_json(manifest)
    try:
        for path, data in files.items():
            project.create(path, data)
    except OSError:
        _remove(project, files, folders)
        raise
    return len(files)


def uninstall(project: Project) -> list[str]:
    """Remove the managed files. Returns those that were kept because they were edited."""
    if not project.has(MANIFEST):
        raise Refused(f"Agent Workflow is not installed in {project.root}: it has no {MANIFEST}.")
    manifest = read_manifest(project)
    if active := [path for path in (ACTIVE_TASK, COMPANION) if project.has(path)]:
        raise Refused(f"{active[0]} exists. Finish the task, or delete it, and then uninstall.")
    if manifest.source_repository != OWNERSHIP_MARK:
        raise Refused(f"{MANIFEST} is another tool's, so nothing was removed.")
    foreign = [path for path in manifest.generated_files if path not in MANAGED]
    foreign += [folder for folder in manifest.generated_dirs if folder not in _folders(MANAGED)]
    if foreign:
        raise Refused(f"{MANIFEST} lists {foreign[0]!r}, which is not managed. Take it out.")
    present = [p for p in manifest.generated_files if p != MANIFEST and project.has(p)]
    # Read before they are judged, so that a save after the verdict is noticed.
    files = {
        p: project.file(p).read_bytes() for p in (*present, MANIFEST) if project.file(p).is_file()
    }
    edited = [path for path in present if _is_edited(project, manifest, path)]
    unedited = {path: data for path, data in files.items() if path not in edited}
    return edited + _remove(project, unedited, manifest.generated_dirs)


def _is_edited(project: Project, manifest: Manifest, path: str) -> bool:
    """Whether a managed file has changed since the install.

    This uses the manifest's hash, else the commit that added the manifest, else modification times.
    """
    file, git = project.file(path), project.git
    if not file.is_file():
        return True
    if path in manifest.file_sha256:
        return _digest(file.read_bytes()) != manifest.file_sha256[path]
    if (
        git
        and (added := _installing_commit(project))
        and (first := history.file_at(git, added, path))
    ):
        return _digest(file.read_bytes()) != _digest(first)
    return file.stat().st_mtime_ns > project.file(MANIFEST).stat().st_mtime_ns


def _installing_commit(project: Project) -> str | None:
    """The first commit that has the manifest's current content."""
    git = project.git
    if git is None or history.commit_of(git, "HEAD") is None:
        return None
    current = _digest(project.file(MANIFEST).read_bytes())
    commits = reversed(history.commits_touching(git, MANIFEST))
    return next((c for c in commits if _digest(history.file_at(git, c, MANIFEST)) == current), None)


def _digest(data: bytes) -> str:
    """SHA-256 with CRLF read as LF, so that a checkout that converts line endings is no edit."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def _folders(paths: Iterable[str]) -> list[str]:
    """The parent folders of these paths, shallowest first."""
    above = (str(folder) for path in paths for folder in PurePosixPath(path).parents[:-1])
    return sorted(dict.fromkeys(above), key=lambda folder: folder.count("/"))


def _remove(project: Project, files: Mapping[str, bytes], folders: Iterable[str]) -> list[str]:
    """Delete each file that still holds these bytes. Returns the others."""
    edited = []
    for path in filter(project.has, files):
        try:
            replace_unchanged(project.file(path), files[path], None)
        except FileExistsError as error:
            warn(str(error))
            edited.append(path)
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):  # it holds something of the user's
            project.file(folder).rmdir()
    return edited
