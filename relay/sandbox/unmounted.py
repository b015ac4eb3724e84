"""Lays out a sandbox that cannot mount. Links, copies and variables stand in for the mounts."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from relay.base.files import remove
from relay.sandbox import virtualenvs
from relay.sandbox.spec import SandboxSpec, View

ACTIVE_ENVIRONMENTS = ("VIRTUAL_ENV", "CONDA_PREFIX")


def view(sandbox_spec: SandboxSpec) -> View:
    return View(sandbox_spec.copy, sandbox_spec.folder("home"), sandbox_spec.folder("state"))


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A TMPDIR with a short path. Programs put sockets there, whose paths hold 103 bytes."""
    folder = Path(tempfile.mkdtemp(prefix="relay-", dir="/tmp")).resolve()
    try:
        yield folder
    finally:
        remove(folder)


def original_top(sandbox_spec: SandboxSpec) -> Path:
    """The top of the workspace's repository."""
    return (sandbox_spec.workspace, *sandbox_spec.workspace.parents)[sandbox_spec.prefix.count("/")]


def located(sandbox_spec: SandboxSpec, place: Path) -> Path:
    """The private path that stands for `place`: in the copy, in the home, or beside them."""
    if place.is_relative_to(top := original_top(sandbox_spec)):
        return sandbox_spec.top / place.relative_to(top)
    if place.is_relative_to(sandbox_spec.user_home):
        return sandbox_spec.folder("home") / place.relative_to(sandbox_spec.user_home)
    return sandbox_spec.folder("elsewhere") / place.relative_to("/")


def make_room(sandbox_spec: SandboxSpec, place: Path) -> Path | None:
    """Return the path that stands for `place`, with its folders made. None if it is taken.

    It is also taken if it lies behind a link, which an earlier command could have planted.
    """
    path, own = located(sandbox_spec, place), (sandbox_spec.top, sandbox_spec.scratch)
    below = (folder for folder in path.parents if any(top in folder.parents for top in own))
    if os.path.lexists(path) or any(f.is_symlink() or f.is_file() for f in below):
        return None
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def relocate(sandbox_spec: SandboxSpec, place: Path, copied: Path) -> None:
    """If the folder lent at `place` is a virtualenv, make `copied` work on the copy."""
    original, sources = sandbox_spec.lent[place].top, _sources(sandbox_spec, place)
    virtualenvs.relocate(copied, original, *sources)


def variables(sandbox_spec: SandboxSpec, temporary: Path) -> dict[str, str]:
    """The sandbox's variables, with the paths of the repository leading into the copy."""
    given, copy = sandbox_spec.variables, sandbox_spec.copy
    found = {
        **given,
        **{
            name: _moved(sandbox_spec, given[name]) for name in ACTIVE_ENVIRONMENTS if name in given
        },
        "PATH": ":".join(_moved(sandbox_spec, f) for f in given.get("PATH", os.defpath).split(":")),
        "HOME": str(sandbox_spec.folder("home")),
        "TMPDIR": str(temporary),
    }
    if _would_import_the_original(sandbox_spec):
        entries = (given.get("PYTHONPATH"), copy / "src", copy)
        found["PYTHONPATH"] = ":".join(str(entry) for entry in entries if entry)
    return found


def _moved(sandbox_spec: SandboxSpec, value: str) -> str:
    path, top = Path(value), original_top(sandbox_spec)
    places = (sandbox_spec.workspace, *(p for p in sandbox_spec.lent if p.is_relative_to(top)))
    own = (sandbox_spec.scratch, sandbox_spec.copy)  # Relay's home may lie in the workspace
    moves = any(map(path.is_relative_to, places)) and not any(map(path.is_relative_to, own))
    return str(located(sandbox_spec, path)) if moves else value


def _sources(sandbox_spec: SandboxSpec, place: Path) -> tuple[Path, Path]:
    """The folder in which what is lent at `place` was made, and the same folder of the copy."""
    original = sandbox_spec.lent[place].top
    if original != place and place.is_relative_to(sandbox_spec.workspace):  # `setup` made it
        depth = len(place.relative_to(sandbox_spec.workspace).parts)
        return original.parents[depth - 1], sandbox_spec.copy
    return original_top(sandbox_spec), sandbox_spec.top


def _would_import_the_original(sandbox_spec: SandboxSpec) -> bool:
    """Whether a Python environment that was not copied has the project installed as editable."""
    on_path = {Path(f).parent for f in sandbox_spec.variables.get("PATH", "").split(":")}
    environments = dict.fromkeys(on_path - set(sandbox_spec.lent), sandbox_spec.workspace)
    for place, lent in sandbox_spec.lent.items():
        if located(sandbox_spec, place).resolve() == lent.top.resolve():
            environments[lent.top] = _sources(sandbox_spec, place)[0]
    return any(virtualenvs.imports_from(*pair) for pair in environments.items())
