"""Helpers for executors that run an outside program."""

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

from relay.base import limits, system
from relay.base.errors import Unavailable
from relay.base.files import open_beneath
from relay.base.settings import Settings
from relay.contracts.result import Claim, Verdict
from relay.executors.base import MAX_TEXT, Assignment, Report, Transcript, timeout_failure
from relay.executors.registry import BUILT_IN
from relay.sandbox import bubblewrap, toolchains
from relay.sandbox.process import CutOff, LineSplitter, Output
from relay.sandbox.spec import Sandbox, SandboxSpec, View
from relay.sandbox.srt import runtime

SESSION_ID = re.compile(r"[\w-]{1,100}", re.ASCII)
TOOLS = Path("/run/relay-tools")  # Codex ignores a bubblewrap under /tmp
# A success is remembered, so that a brief fault cannot make a command run unsandboxed.
_find_bubblewrap = cache(bubblewrap.find)
_find_srt = cache(runtime.find)


def working_sandbox(settings: Settings) -> Sandbox:
    """The sandbox that the settings choose. Raises Unavailable if it does not work here.

    Bubblewrap is the machine's own, or one that came with an agent.
    """
    if settings.sandbox != "bubblewrap":
        return _find_srt(settings.srt_bin, open_loopback=settings.sandbox == "srt-loopback")
    if system.MACOS:
        raise Unavailable("bubblewrap runs only on Linux. Unset RELAY_SANDBOX.")
    bundled = (e.bundled_bubblewrap(settings) for e in BUILT_IN if e.bundled_bubblewrap)
    return _find_bubblewrap(settings.bwrap_bin, next(filter(None, bundled), None))


def version(argv: tuple[str, ...], fix: str) -> str:
    """What `argv --version` prints, cached until the program changes. `fix` ends the error."""
    try:
        return _version(argv, os.stat(argv[0]).st_mtime_ns)
    except (OSError, subprocess.SubprocessError) as error:
        raise Unavailable(f"{argv[0]} does not run ({error}). {fix}") from None


def with_program(sandbox_spec: SandboxSpec, argv: Sequence[str]) -> SandboxSpec:
    """Make the files that `argv` names, and the installations they belong to, readable inside."""
    files = [path for path in map(Path, argv) if path.is_absolute() and path.is_file()]
    installations = toolchains.readable_for([], files, sandbox_spec.user_home)
    return replace(sandbox_spec, readable=[*sandbox_spec.readable, *files, *installations])


def with_tools(
    sandbox_spec: SandboxSpec, bwrap: Path | None, scripts: Mapping[str, str]
) -> SandboxSpec:
    """Put a bubblewrap and shell scripts in TOOLS, which is read-only and first on the PATH."""
    mounts = {TOOLS / "bwrap": bwrap} if bwrap else {}
    for name, text in scripts.items():
        script = mounts[TOOLS / name] = sandbox_spec.folder("tools") / name
        script.write_text(f"#!/bin/sh\n{text}\n", "utf-8")
        script.chmod(0o755)
    return replace(
        sandbox_spec,
        read_only_mounts={**sandbox_spec.read_only_mounts, **mounts},
        variables={**sandbox_spec.variables, "PATH": f"{TOOLS}:{sandbox_spec.variables['PATH']}"},
    )


def writable_roots(sandbox_spec: SandboxSpec, view: View) -> list[str]:
    """What an agent's own sandbox must let commands write to, besides the files of the copy."""
    repository = (view.workdir, *view.workdir.parents)[sandbox_spec.prefix.count("/")] / ".git"
    return [str(view.home), *([str(repository)] if repository.is_dir() else [])]


def run_to_exit(
    assignment: Assignment, argv: Sequence[str], sandbox_spec: SandboxSpec | None = None
) -> Report:
    """Run a program with the prompt on stdin, and show its output. Exit code 0 claims a pass."""
    output, splitter, shown = Output(MAX_TEXT), LineSplitter(MAX_TEXT), 0
    sandbox_spec = sandbox_spec or assignment.sandbox_spec
    try:
        with assignment.sandbox.start(sandbox_spec, argv, merge_stderr=True) as process:
            process.send(assignment.prompt.encode(), last=True)
            for chunk in process.chunks(assignment.watchdog):
                output.add(chunk)
                assignment.record(chunk)
                for line in splitter.feed(chunk) if shown <= limits.TRACE_EVENT_COUNT else ():
                    assignment.progress("output", line.decode(errors="replace"))
                    shown += 1
    except CutOff as error:
        return Report(timeout_failure(error))
    for line in splitter.lines(iter(())):
        assignment.progress("output", line.decode(errors="replace"))
    if process.exit_code == 0:
        return Report(Claim(status=Verdict.PASS, summary="The command exited with 0."))
    summary = f"The command exited with {process.exit_code}.\n{output.text()}".strip()
    return Report(Claim(status=Verdict.FAIL, summary=summary))


def read_transcript(state: Path, pattern: str, session_id: str | None) -> Transcript | None:
    """Read a session's JSON lines, without one that is still being written.

    The agent can write to `state`, so no link in it is followed.
    """
    if session_id is None:
        return None
    for found in state.glob(pattern.format(session_id)):
        with suppress(OSError), open_beneath(state, found.relative_to(state)) as file:
            if (size := os.fstat(file.fileno()).st_size) <= limits.SESSION:
                lines, end, _ = file.read(size).rpartition(b"\n")
                return Transcript(session_id, lines + end) if end else None
    return None


@lru_cache
def _version(argv: tuple[str, ...], _installed_at: int) -> str:
    with tempfile.TemporaryDirectory(prefix="relay-probe-") as home:
        said = subprocess.check_output(
            [*argv, "--version"],
            env={"HOME": home, "PATH": os.environ.get("PATH", os.defpath)},
            cwd=home,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=20,
        )
    return said.decode(errors="replace").strip()[:100]
