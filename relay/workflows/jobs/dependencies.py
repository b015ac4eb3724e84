"""Gives a copy its dependencies: the folders that `setup` builds, or those that `share` lends."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from relay.base.errors import Fenced, Unavailable
from relay.base.files import locked, write_atomically
from relay.contracts.result import Check
from relay.contracts.values import listing
from relay.sandbox.spec import Sandbox
from relay.workflows.jobs.context import Job
from relay.workflows.jobs.sandbox_spec import build_sandbox_spec, run_command, user_home, workspace
from relay.workspace import names
from relay.workspace.copies import Copy
from relay.workspace.snapshot import is_shared

# Where package managers install to, outside the project.
HOME_STORES = (
    *(".m2/repository", "go/pkg/mod", ".cargo/registry", ".cargo/git", ".gem", ".nuget/packages"),
    *(".local/share/uv/python", ".local/share/virtualenvs", ".cache/pypoetry/virtualenvs"),
)


@dataclass
class Dependencies:
    read_only_mounts: dict[Path, Path] = field(default_factory=dict)
    """Folders to mount read-only, as the path in the sandbox to the path on this machine."""
    paths: set[str] = field(default_factory=set)
    """The paths added to the copy, which do not count as the agent's work."""
    from_workspace: bool = False
    products: list[str] = field(default_factory=list)
    """What `setup` built from the sources of `built_from`, such as dist/."""
    built_from: str | None = None


class SetupFailed(Unavailable):
    def __init__(self, check: Check) -> None:
        super().__init__(
            f"The setup command `{check.command}` failed ({check.ending}):\n{check.tail}"
        )
        self.check = check


def provide(job: Job, sandbox: Sandbox, copy: Copy, fresh_for: str | None = None) -> Dependencies:
    """Give `copy` its dependencies.

    With `fresh_for`, `setup` runs on that tree, and no cache is read or written.
    """
    spec, found = job.spec, Dependencies()
    if spec.config.setup:
        built = Copy(
            job.store, copy.scratch / "setup" if fresh_for else _cache_folder(job, sandbox)
        )
        found.built_from, made = _run_setup(
            job, sandbox, built, fresh_for or spec.origin.trusted_tree
        )
        found.products = [
            p for p in made if not (is_shared(p, spec.config.share) or names.is_inert(p))
        ]
        _take_from_setup(job, built, made, copy, found)
    if not fresh_for and job.at_origin:
        for path in spec.origin.shared:
            folder = Path(spec.origin.root, path)
            if path not in found.paths and folder.is_dir() and _is_free(copy, path):
                found.read_only_mounts[folder] = folder
                found.paths.add(path)
                found.from_workspace = True
    elif not spec.config.setup and spec.origin.shared:
        job.trace.add(
            "warning",
            f"{job.runner} runs this without {listing(spec.origin.shared)}, since `share` lends "
            "only on the task's own machine. With `setup` in relay.toml, any runner installs them.",
        )
    return found


def _cache_folder(job: Job, sandbox: Sandbox) -> Path:
    """Return the cache folder for `setup`, named by a hash of its expected inputs."""
    origin, setup = job.spec.origin, job.spec.config.setup
    words = {word.removeprefix("./") for command in setup for word in command.split()}
    inputs = {
        path: entry.blob
        for path, entry in job.store.entries(origin.trusted_tree).items()
        if names.is_manifest(path) or path in words or (path == "Makefile" and "make" in words)
    }
    places = [origin.root, str(workspace(job)), origin.variables.get("PATH")]
    key = json.dumps([places, setup, inputs, sandbox.name])
    return job.settings.home.cache / "setup" / hashlib.sha256(key.encode()).hexdigest()[:16]


def _run_setup(job: Job, sandbox: Sandbox, copy: Copy, tree: str) -> tuple[str, list[str]]:
    """Run `setup` unless it has run. Return the tree that it ran on, and the paths it made."""
    done = copy.folder / "made.json"
    copy.folder.mkdir(parents=True, exist_ok=True)
    with _wait_for_lock(job, copy.folder / "lock"):
        if not done.exists():
            copy.reset(tree)
            with build_sandbox_spec(
                job, copy, {}, job.spec.config.secrets.setup, installing=True
            ) as sandbox_spec:
                for command in job.spec.config.setup:
                    ran = run_command(
                        job, sandbox, sandbox_spec, command, job.spec.config.timeouts.setup
                    )
                    if ran.exit_code != 0:
                        raise SetupFailed(ran)
            made = [path for path in copy.untracked() if not names.is_tool_cache(path)]
            write_atomically(done, json.dumps([tree, made]).encode())
        tree, made = json.loads(done.read_bytes())
    return tree, made


def _take_from_setup(
    job: Job, built: Copy, made: list[str], copy: Copy, found: Dependencies
) -> None:
    root = workspace(job)
    for path in filter(lambda path: _is_free(copy, path), made):
        source = built.path / path
        found.paths.add(path)
        if source.is_symlink() or source.is_file():
            shutil.copy2(source, copy.path / path, follow_symlinks=False)
        elif source.is_dir() and is_shared(path, job.spec.config.share):
            found.read_only_mounts[root / path] = source
        elif source.is_dir():  # build products, which a check may want to rebuild
            shutil.copytree(source, copy.path / path, symlinks=True)
    home = built.scratch / "home"
    for store in HOME_STORES:
        if os.path.realpath(home / store) == str(home / store) and any((home / store).glob("*")):
            found.read_only_mounts[user_home(job) / store] = home / store


def _is_free(copy: Copy, path: str) -> bool:
    """Whether `path` is unused, and is reached through no link that an agent could have planted."""
    place = copy.path / path
    real = os.path.realpath(place.parent) == str(place.parent)
    return real and place.parent.is_dir() and not os.path.lexists(place)


@contextmanager
def _wait_for_lock(job: Job, lock: Path) -> Iterator[None]:
    with ExitStack() as stack:
        while True:
            try:
                stack.enter_context(locked(lock, wait=False))
                break
            except BlockingIOError:
                if job.stopped():
                    raise Fenced("The job was stopped.") from None
                time.sleep(0.1)
        yield
