"""Running without bubblewrap. The copy is then the only boundary."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from relay.sandbox.process import Process
from relay.sandbox.spec import Room, View

REAPER = Path(__file__).with_name("reaper.py")


class Bare:
    name = "none"
    confines = False

    def view(self, room: Room) -> View:
        return View(room.copy, room.folder("home"), room.folder("state"))

    @contextmanager
    def start(self, room: Room, argv: Sequence[str], *, merge_stderr: bool) -> Iterator[Process]:
        _link_lent(room)
        # Not in the room's scratch: programs put sockets here, whose paths hold 107 bytes.
        with tempfile.TemporaryDirectory(prefix="relay-", ignore_cleanup_errors=True) as short:
            variables = {**_variables(room), "TMPDIR": short}
            with reaped(argv, room.copy, variables, merge_stderr=merge_stderr) as process:
                yield process


@contextmanager
def reaped(
    argv: Sequence[str], folder: Path, variables: Mapping[str, str], *, merge_stderr: bool
) -> Iterator[Process]:
    """The program and all that it starts end with this block, or with this process."""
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


def _link_lent(room: Room) -> None:
    for place, source in room.lent.items():
        inside = place.is_relative_to(room.workspace)
        base, top = (room.copy, room.workspace) if inside else (room.folder("home"), room.user_home)
        if not os.path.lexists(link := base / place.relative_to(top)):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)


def _variables(room: Room) -> dict[str, str]:
    folders = map(Path, room.variables.get("PATH", os.defpath).split(os.pathsep))
    path = [
        room.copy / f.relative_to(room.workspace) if f.is_relative_to(room.workspace) else f
        for f in folders
    ]
    variables = {
        **room.variables,
        "PATH": os.pathsep.join(map(str, path)),
        "HOME": str(room.folder("home")),
    }
    if any((source / "pyvenv.cfg").exists() for source in room.lent.values()):
        # An editable install names the original's path, and nothing is mounted over that here.
        variables["PYTHONPATH"] = os.pathsep.join(map(str, (room.copy / "src", room.copy)))
    return variables
