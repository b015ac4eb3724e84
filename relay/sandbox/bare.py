"""Runs programs without a sandbox. Their only isolation is that they work in a copy."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from relay.base import system
from relay.sandbox import lending, unmounted
from relay.sandbox.caps.guard import Guard
from relay.sandbox.process import Process
from relay.sandbox.spec import SandboxSpec, View

REAPER = Path(__file__).with_name("reaper.py")


class NoSandbox:
    name = "none"
    confines = False
    nests = True
    shares_loopback = True

    def view(self, sandbox_spec: SandboxSpec) -> View:
        return unmounted.view(sandbox_spec)

    @contextmanager
    def start(
        self, sandbox_spec: SandboxSpec, argv: Sequence[str], *, merge_stderr: bool
    ) -> Iterator[Process]:
        _link_mounts(sandbox_spec)
        with (
            unmounted.temporary_folder() as temporary,
            Guard(sandbox_spec, temporary) as guard,
        ):
            argv, variables = guard.command(argv), unmounted.variables(sandbox_spec, temporary)
            with reaped(argv, sandbox_spec.copy, variables, merge_stderr=merge_stderr) as process:
                guard.watch(process)
                yield process


@contextmanager
def reaped(
    argv: Sequence[str],
    folder: Path,
    variables: Mapping[str, str],
    *,
    merge_stderr: bool,
    passed: Sequence[int] = (),
) -> Iterator[Process]:
    """Run a program. It and its descendants are killed when this block or this process ends.

    It inherits the `passed` descriptors.
    """
    their_end, our_end = os.pipe()
    descriptors = [their_end, *passed]
    flags = "-I" if system.MACOS else "-IS"  # only there does the reaper need psutil
    with open(our_end, "wb") as lifeline:
        with open(their_end, "rb"):
            child = subprocess.Popen(
                [sys.executable, flags, REAPER, ",".join(map(str, descriptors)), *argv],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if merge_stderr else subprocess.PIPE,
                env=variables,
                cwd=folder,
                pass_fds=descriptors,
                start_new_session=True,
            )

        def kill() -> None:
            lifeline.close()
            child.wait()

        with closing(Process(child, kill)) as process:
            yield process


def _link_mounts(sandbox_spec: SandboxSpec) -> None:
    """Stand in for mounts with symbolic links, and for the project's small folders with copies."""
    lent = {place: each.top for place, each in sandbox_spec.lent.items()}
    for place, source in {**sandbox_spec.read_only_mounts, **lent}.items():
        if (path := unmounted.make_room(sandbox_spec, place)) is None:
            continue
        inside = place in lent and place.is_relative_to(sandbox_spec.workspace)
        if inside and source.is_dir() and lending.is_small(source):
            lending.copy_folder(source, path)
            unmounted.relocate(sandbox_spec, place, path)
        else:
            path.symlink_to(source)
