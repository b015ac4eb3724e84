"""Gathers the instruction files of a project that its agent would not find by itself."""

from collections.abc import Iterator
from pathlib import Path

from relay.base import limits
from relay.executors.descriptor import ExecutorDescriptor
from relay.executors.project_files import ProjectFiles
from relay.workflows.jobs.context import Job
from relay.workspace.copies import Copy

AGENTS_FILES = ("AGENTS.override.md", "AGENTS.md")
"""Of these, only the first that a folder has counts."""
CLAUDE_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")


def project_files(job: Job, copy: Copy) -> ProjectFiles:
    origin = job.spec.origin
    working_tree = Path(origin.root) if job.at_origin else None
    depth = len(Path(origin.checkout.subfolder).parts) if origin.checkout else 0
    return ProjectFiles(copy.path, working_tree, job.environment.hidden.paths, depth)


def gather(project: ProjectFiles, executor: ExecutorDescriptor) -> dict[str, str]:
    """Each file's text by its name, from the outermost folder to the workspace."""
    found: dict[str, str] = {}
    for name in _names(project, to_the_root=executor.loads_instructions):
        file = (project.outside_copy if executor.loads_instructions else project.find)(name)
        if file and (text := _read(file)) not in found.values():  # one often links to the other
            found[name] = text
    return found


def _names(project: ProjectFiles, *, to_the_root: bool) -> Iterator[str]:
    """Codex looks up to the top of the repository, and Claude Code all the way."""
    tree = project.working_tree
    for level in range(len(tree.parents) if tree and to_the_root else project.depth, -1, -1):
        up = "../" * level
        if level <= project.depth:
            yield from [up + name for name in AGENTS_FILES if project.find(up + name)][:1]
        # Above the workspace, a `.claude` is as likely to be the user's own.
        yield from (up + name for name in CLAUDE_FILES if not (level and "/" in name))


def _read(file: Path) -> str:
    try:
        if not file.is_file():
            return ""
        with file.open("rb") as opened:
            return opened.read(limits.GUIDANCE).decode("utf-8-sig", errors="replace")
    except PermissionError:
        return ""
