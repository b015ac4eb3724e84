"""Builds the sandbox for one command: its toolchains, dependencies, variables and network."""

import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from relay.base.errors import Unavailable
from relay.base.home import PARTS
from relay.base.settings import Settings, secret_variable
from relay.contracts.authorization import Flag
from relay.contracts.result import Check
from relay.contracts.spec import WorkflowSpec
from relay.contracts.values import tail
from relay.executors.programs import working_sandbox
from relay.executors.registry import EXECUTORS
from relay.sandbox import proxy, toolchains
from relay.sandbox.bare import NoSandbox
from relay.sandbox.process import Output, TimedOut, Watchdog
from relay.sandbox.spec import Sandbox, SandboxSpec, shell
from relay.workflows import needs
from relay.workflows.jobs.context import Job
from relay.workspace.copies import Copy

TAIL_LENGTH = 4000
# Test runners would otherwise watch for ever, and `uv run` would reinstall into a read-only .venv.
UNATTENDED = {"CI": "1", "UV_NO_SYNC": "1"}
PROGRAM_FOLDERS = ("bin", ".bin")
FALLBACK_MOUNT = Path("/relay-workspace")


def user_home(job: Job) -> Path:
    """Return the home folder that holds toolchains and mounts. The sandbox hides the rest of it."""
    return Path(job.spec.origin.user_home) if job.at_origin else Path.home().resolve()


def workspace(job: Job) -> Path:
    """Return the copy's path in the sandbox.

    That is the workspace's own path, unless it overlaps this runner's system folders or tools, or
    contains its home.
    """
    root = Path(job.spec.origin.root)
    if job.at_origin:
        return root
    home = user_home(job)
    folders = [Path(f) for f in os.environ.get("PATH", os.defpath).split(":") if os.path.isabs(f)]
    agents = [e.program.configured(job.settings) for e in EXECUTORS.values() if e.program]
    programs = map(Path, (sys.executable, *agents))
    tools = toolchains.readable_for(folders, filter(Path.is_absolute, programs), home)
    read_only = any(map(root.is_relative_to, (*toolchains.SYSTEM, *tools)))
    covers = any(needed.is_relative_to(root) for needed in (home, *tools))
    return FALLBACK_MOUNT / root.name if read_only or covers else root


@contextmanager
def build_sandbox_spec(
    job: Job,
    copy: Copy,
    read_only_mounts: Mapping[Path, Path],
    secrets: Sequence[str],
    *,
    installing: bool = False,
) -> Iterator[SandboxSpec]:
    spec, settings = job.spec, job.settings
    root, home, local = workspace(job), user_home(job), job.at_origin
    variables = {"LANG": "C.UTF-8", **(spec.origin.variables if local else {})}
    variables |= {} if installing else UNATTENDED
    path = [
        Path(entry)
        for entry in (variables if local else os.environ).get("PATH", os.defpath).split(":")
    ]
    path = [folder for folder in path if folder.is_absolute()]
    # As under `uv run` or `npm run`, the project's own programs come first.
    own = [
        place / name
        for place, source in read_only_mounts.items()
        for name in PROGRAM_FOLDERS
        if place.parent == root and (source / name).is_dir()
    ]
    interpreters = [
        f for source in read_only_mounts.values() for f in toolchains.interpreter_folders(source)
    ]
    outside = [folder for folder in (*path, *interpreters) if not folder.is_relative_to(root)]
    sandbox_spec = SandboxSpec(
        copy=copy.path,
        workspace=root,
        scratch=copy.scratch,
        user_home=home,
        variables={
            **variables,
            "PATH": ":".join(map(str, (*own, *path))),
            **_secrets(job, secrets),
        },
        readable=[
            *toolchains.readable_for(outside, [], home),
            *_mounts(spec.config.mounts, home),
            *(source.resolve() for source in read_only_mounts.values() if source.is_symlink()),
        ],
        read_only_mounts=read_only_mounts,
        hidden=[settings.home.path / part for part in PARTS],
        network=installing or Flag.NETWORK in job.state.flags(spec),
        ports=spec.config.forward,
    )
    if sandbox_spec.network or not spec.config.hosts:
        yield sandbox_spec
        return
    with proxy.serving(spec.config.hosts) as (port, pointers):
        yield replace(
            sandbox_spec,
            ports=[*sandbox_spec.ports, port],
            variables={**sandbox_spec.variables, **pointers},
        )


def run_command(
    job: Job, sandbox: Sandbox, sandbox_spec: SandboxSpec, command: str, seconds: float
) -> Check:
    job.trace.add("command", command)
    job.trace.flush()
    output, started = Output(), time.monotonic()
    try:
        with sandbox.start(sandbox_spec, shell(command), merge_stderr=True) as process:
            process.send(b"", last=True)
            for chunk in process.chunks(Watchdog(seconds, stopped=job.stopped)):
                output.add(chunk)
        exit_code = process.exit_code
    except TimedOut:
        exit_code = None
    text = job.engine.redactor.text(output.text())
    return Check(
        command=command,
        exit_code=exit_code,
        seconds=round(time.monotonic() - started, 3),
        output=job.put("check_output", text.encode()),
        tail=tail(text.strip(), TAIL_LENGTH),
    )


def _secrets(job: Job, names: Sequence[str]) -> dict[str, str]:
    variables, root = job.settings.environment(), job.spec.origin.root
    handed = {n: variables[key] for n in names if (key := secret_variable(root, n)) in variables}
    known = {**variables, **handed}
    if missing := [name for name in names if name not in known]:
        raise Unavailable(
            f"relay.toml names the secret {missing[0]}, which the runner lacks. Set that variable."
        )
    return {name: known[name] for name in names}


def _mounts(mounts: Sequence[str], home: Path) -> list[Path]:
    paths = [Path(os.path.normpath(home / mount.removeprefix("~/"))) for mount in mounts]
    for path in paths:
        if not path.exists():
            raise Unavailable(f"relay.toml mounts {path}, which does not exist on the runner.")
    return paths


def sandbox_for(spec: WorkflowSpec, settings: Settings) -> Sandbox:
    """Return the sandbox to use.

    If none works, raise, unless the user opted out or the work is their own command.
    """
    if not spec.sandbox:
        return NoSandbox()
    try:
        return working_sandbox(settings)
    except Unavailable as error:
        if needs.needs_sandbox(spec):
            raise Unavailable(f"{error} Or run the task with --no-sandbox.") from None
        return NoSandbox()
