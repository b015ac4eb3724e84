"""Runs programs without bubblewrap. Their only isolation is that they work in a copy."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from relay.sandbox import lending
from relay.sandbox.caps.guard import Guard
from relay.sandbox.process import Process
from relay.sandbox.spec import SandboxSpec, View

REAPER = Path(__file__).with_name("reaper.py")


class NoSandbox:
    name = "none"
    confines = False
    nests = True

    def view(self, sandbox_spec: SandboxSpec) -> View:
        return View(sandbox_spec.copy, sandbox_spec.folder("home"), sandbox_spec.folder("state"))

    @contextmanager
    def start(
        self, sandbox_spec: SandboxSpec, argv: Sequence[str], *, merge_stderr: bool
    ) -> Iterator[Process]:
        _link_mounts(sandbox_spec)
        # Not in the scratch folder: programs put sockets here, whose paths are 107 bytes at most.
        with (
            tempfile.TemporaryDirectory(prefix="relay-", ignore_cleanup_errors=True) as short,
            Guard(sandbox_spec, Path(short)) as guard,
        ):
            argv, variables = guard.command(argv), {**_variables(sandbox_spec), "TMPDIR": short}
            with reaped(argv, sandbox_spec.copy, variables, merge_stderr=merge_stderr) as process:
                guard.watch(process)
                yield process


@contextmanager
def reaped(
    argv: Sequence[str], folder: Path, variables: Mapping[str, str], *, merge_stderr: bool
) -> Iterator[Process]:
    """Run a program. It and its descendants are killed when this block or this process ends."""
    their_end, our_end = os.pipe()
    with open(our_end, "wb") as lifeline:
        with open(their_end, "rb"):
            child = subprocess.Popen(
                [sys.executable, "-IS", REAPER, str(their_end), *argv],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if merge_stderr else subprocess.PIPE,
                env=variables,
                cwd=folder,
                pass_fds=[their_end],
                start_new_session=True,
            )

        def kill() -> None:
            lifeline.close()
            child.wait()

        with closing(Process(child, kill)) as process:
            yield process


def _link_mounts(sandbox_spec: SandboxSpec) -> None:
    """Stand in for mounts with symbolic links, and for the project's small folders with copies."""
    home, workspace = sandbox_spec.user_home, sandbox_spec.workspace
    lent = {place: each.top for place, each in sandbox_spec.lent.items()}
    for place, source in {**sandbox_spec.read_only_mounts, **lent}.items():
        if inside := place.is_relative_to(workspace):
            link = lending.in_copy(sandbox_spec, place)
        elif place.is_relative_to(home):
            link = sandbox_spec.folder("home") / place.relative_to(home)
        else:
            continue  # a variable names it, at its own path
        if os.path.lexists(link):
            continue
        link.parent.mkdir(parents=True, exist_ok=True)
        if inside and place in lent and source.is_dir() and lending.is_small(source):
            lending.copy_folder(source, link)
        else:
            link.symlink_to(source)


def _variables(sandbox_spec: SandboxSpec) -> dict[str, str]:
    folders = map(Path, sandbox_spec.variables.get("PATH", os.defpath).split(os.pathsep))
    path = [
        sandbox_spec.copy / f.relative_to(sandbox_spec.workspace)
        if f.is_relative_to(sandbox_spec.workspace)
        else f
        for f in folders
    ]
    variables = {
        **sandbox_spec.variables,
        "PATH": os.pathsep.join(map(str, path)),
        "HOME": str(sandbox_spec.folder("home")),
    }
    if any((lent.top / "pyvenv.cfg").exists() for lent in sandbox_spec.lent.values()):
        # An editable install names the original's path, and nothing is mounted over that here.
        entries = (variables.get("PYTHONPATH"), sandbox_spec.copy / "src", sandbox_spec.copy)
        variables["PYTHONPATH"] = os.pathsep.join(str(entry) for entry in entries if entry)
    return variables
