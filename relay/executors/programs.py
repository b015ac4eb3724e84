"""What agent programs have in common: a version, a sandbox, and a file for each session."""

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

from relay.base import limits
from relay.base.errors import Unavailable
from relay.base.settings import Settings
from relay.executors.base import Transcript
from relay.executors.codex.program import bundled_bubblewrap
from relay.sandbox import bubblewrap, toolchains
from relay.sandbox.spec import Sandbox

SESSION_ID = re.compile(r"[\w-]{1,100}", re.ASCII)
# A success is remembered, so that a passing fault cannot send a command out of the sandbox.
_find_bubblewrap = cache(bubblewrap.find)


def working_sandbox(settings: Settings) -> Sandbox:
    return _find_bubblewrap(settings.bwrap_bin, bundled_bubblewrap(settings.codex_bin))


def version(argv: tuple[str, ...], fix: str) -> str:
    try:
        return _version(argv, os.stat(argv[0]).st_mtime_ns)
    except (OSError, subprocess.SubprocessError) as error:
        raise Unavailable(f"{argv[0]} does not run ({error}). {fix}") from None


def readable_for(argv: Sequence[str], home: Path) -> list[Path]:
    files = [path for path in map(Path, argv) if path.is_absolute() and path.is_file()]
    return [*files, *toolchains.readable_for([], files, home)]


def collect(state: Path, pattern: str, session_id: str) -> Transcript | None:
    """The agent could write this folder, so only a plain file that lies inside it will do."""
    for file in state.glob(pattern.format(session_id)):
        inside = Path(os.path.realpath(file)).is_relative_to(state.resolve())
        if inside and file.is_file() and file.stat().st_size <= limits.SESSION:
            return Transcript(session_id, file.read_bytes())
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
