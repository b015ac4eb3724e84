"""Gives a sandbox its own writable view of a lent folder, so that the original never changes."""

import hashlib
import os
import subprocess
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path

from relay.base import limits, system
from relay.base.errors import Unavailable
from relay.contracts.values import clip
from relay.sandbox.spec import Fallback, SandboxSpec

SMALL_COUNT, SMALL_SIZE = 1000, 32 * limits.MIB
COPY = (
    ("/bin/cp", "-a", "-c")  # the first on PATH may be GNU's
    if system.MACOS
    else ("cp", "-a", "--no-preserve=ownership", "--reflink=auto")
)


class Method(StrEnum):
    IN_COPY = "in the copy"
    """Copied to its place in the copy. Unlike a mount, it can be removed and made again."""
    OVERLAY = "overlay"
    """Mounted beneath a private folder, which takes what is written."""
    PRIVATE = "private"
    """The private folder is mounted by itself."""
    READ_ONLY = "read-only"


def private_folder(sandbox_spec: SandboxSpec, place: Path) -> Path:
    """Return the folder that takes what commands write at `place`. It may not exist."""
    name = hashlib.sha256(os.fsencode(place)).hexdigest()[:16]
    return sandbox_spec.scratch / "lent" / name / "changes"


def prepare(sandbox_spec: SandboxSpec, place: Path, can_overlay: Callable[[], bool]) -> Method:
    """Choose how to lend `place`, and set that up. Later commands in the same copy reuse it."""
    private = private_folder(sandbox_spec, place)
    chosen = private.with_name("method")
    if not chosen.exists():
        private.mkdir(parents=True, exist_ok=True)
        private.with_name("work").mkdir(exist_ok=True)
        chosen.write_text(_set_up(sandbox_spec, place, can_overlay))
    return Method(chosen.read_text())


def overlay_options(sandbox_spec: SandboxSpec, place: Path) -> list[str]:
    """The options of bubblewrap that mount the overlay, but for their last word: where."""
    private = private_folder(sandbox_spec, place)
    sources = [w for layer in sandbox_spec.lent[place].layers for w in ("--overlay-src", layer)]
    return [*map(str, (*sources, "--overlay", private, private.with_name("work")))]


def copy_folder(source: Path, target: Path) -> None:
    """Copy with times and links, and share the blocks where the file system can."""
    argv = [*COPY, "--", f"{source}/.", str(target)]
    done = subprocess.run(argv, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        raise Unavailable(f"{source} could not be copied. {clip(done.stderr.strip(), 500)}")


def is_small(folder: Path) -> bool:
    count = size = 0
    for parent, folders, files in os.walk(folder):
        count += len(folders) + len(files)
        if count > SMALL_COUNT:
            return False
        size += sum(os.lstat(f"{parent}/{name}").st_size for name in files)
    return size <= SMALL_SIZE


def in_copy(sandbox_spec: SandboxSpec, place: Path) -> Path:
    return sandbox_spec.copy / place.relative_to(sandbox_spec.workspace)


def _set_up(sandbox_spec: SandboxSpec, place: Path, can_overlay: Callable[[], bool]) -> Method:
    lent = sandbox_spec.lent[place]
    if not lent.top.is_dir():
        return Method.READ_ONLY
    in_project = lent.fallback is Fallback.COPY and place.is_relative_to(sandbox_spec.workspace)
    # An overlay cannot change a file whose owner or group the sandbox does not know.
    status = lent.top.stat()
    is_own = (status.st_uid, status.st_gid) == (os.getuid(), os.getgid())
    if is_own and not (in_project and is_small(lent.top)) and can_overlay():
        return Method.OVERLAY
    if in_project:
        copy_folder(lent.top, in_copy(sandbox_spec, place))
        return Method.IN_COPY
    if lent.fallback is Fallback.COPY:
        copy_folder(lent.top, private_folder(sandbox_spec, place))
    return Method.READ_ONLY if lent.fallback is Fallback.READ_ONLY else Method.PRIVATE
