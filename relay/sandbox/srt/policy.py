"""Turns a sandbox's description into a policy of sandbox-runtime."""

import os
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from relay.base import system
from relay.base.errors import Unavailable
from relay.sandbox import exposure, toolchains
from relay.sandbox.spec import SandboxSpec

ROOT = Path("/")
DEVICES = (Path("/dev"), Path("/proc"))
HOMEBREW_DATA = (Path("/opt/homebrew/var"), Path("/usr/local/var"))
SHARED_TEMPORARY = Path("/tmp/claude")
"""sandbox-runtime lets all its sandboxes write here, Claude Code's among them."""
# Rust's HTTP clients, those of Codex and uv among them, panic if they cannot ask for the proxy.
MACH_SERVICES = [
    f"com.apple.SystemConfiguration.{name}" for name in ("configd", "DNSConfiguration")
]


def build(
    sandbox_spec: SandboxSpec,
    readable: Sequence[Path],
    writable: Sequence[Path],
    *,
    open_loopback: bool,
) -> dict[str, Any]:
    """The policy that shows the system's folders, `readable` and `writable`, and nothing else."""
    writable = [folder.resolve() for folder in writable]
    verifies_certificates = sandbox_spec.network or "HTTPS_PROXY" in sandbox_spec.variables
    return {
        "filesystem": {
            name: [{"path": str(path), "literal": True} for path in paths]
            for name, paths in _files(sandbox_spec, readable, writable).items()
        },
        # Linux gives the sandbox a loopback of its own, and shows it no socket of the machine.
        # The other keys of `network` are for macOS.
        "network": {
            "allowedDomains": [],
            "deniedDomains": [],
            "allowAllUnixSockets": not system.MACOS,
            "allowUnixSockets": list(map(str, writable)),
            "allowLocalPorts": sorted(set(sandbox_spec.ports)),
            "allowLocalBinding": open_loopback,
            "allowMachLookup": MACH_SERVICES,
        },
        "enableWeakerNetworkIsolation": verifies_certificates,  # macOS does that in `trustd`
        "allowPty": True,
    }


def as_on_macos(options: Sequence[str], readable: Sequence[Path]) -> list[str]:
    """More options for bubblewrap, to follow those that sandbox-runtime gives it.

    It hides a folder behind a tmpfs, which takes writes and lacks the links to `readable`.
    """
    denied = [place for option, place in pairwise(options) if option == "--tmpfs"]
    shown = [place for option, place in pairwise(options) if option in ("--bind", "--ro-bind")]
    more = []
    if str(SHARED_TEMPORARY) in shown:
        more += ["--tmpfs", str(SHARED_TEMPORARY), "--remount-ro", str(SHARED_TEMPORARY)]
    for link in _links_to(readable):
        above = [place for place in (*denied, *shown) if link.is_relative_to(place)]
        if max(above, key=len) in denied:
            more += ["--symlink", os.readlink(link), str(link)]
    return [*more, *(word for place in denied for word in ("--remount-ro", place))]


def _files(
    sandbox_spec: SandboxSpec, readable: Sequence[Path], writable: Sequence[Path]
) -> dict[str, list[Path]]:
    """No path is denied inside an allowed one, since the two systems would not agree on that."""
    private = (sandbox_spec.workspace, *sandbox_spec.hidden)
    hidden = {path.resolve() for path in private}
    shown = [part for path in readable for part in _without(_existing(path), hidden)]
    system_folders = [folder for folder in toolchains.SYSTEM if not folder.is_symlink()]
    if sandbox_spec.network:
        shown.append(Path("/etc/resolv.conf").resolve())
    in_system = [
        *(
            path
            for path in (*hidden, sandbox_spec.user_home.resolve(), *HOMEBREW_DATA)
            if path.exists() and any(folder in path.parents for folder in system_folders)
        ),
        *exposure.private_paths(Path("/etc").resolve()),
    ]
    for file in sandbox_spec.key_files:
        visible = [] if any(map(file.is_relative_to, in_system)) else system_folders
        exposure.require_hidden(file, ((path, path) for path in (*visible, *shown, *writable)))
    links = _links_to(readable) if system.MACOS else []  # this shows a link, but not its target
    return {
        "denyRead": [*_without(ROOT, {*system_folders, *DEVICES}), *in_system],
        "allowRead": [*toolchains.outermost([*shown, *writable]), *links],
        "allowWrite": list(writable),
        "denyWrite": _never_written(writable) if system.MACOS else [],
    }


def _never_written(writable: Sequence[Path]) -> list[Path]:
    """On macOS a denied name also keeps its folder from being replaced, as a mount does on Linux.

    Otherwise a command could leave a link in place of the copy, for Relay to follow.
    """
    return [SHARED_TEMPORARY.resolve(), *(folder / ".relay-pin" for folder in writable)]


def _links_to(paths: Sequence[Path]) -> list[Path]:
    """The links that are followed on the way to these paths."""
    pending, found = list(paths), set()
    for path in pending:
        for step in filter(Path.is_symlink, (path, *path.parents)):
            if (link := step.parent.resolve() / step.name) not in found:
                found.add(link)
                pending.append(link.parent / link.readlink())
    return sorted(found)


def _existing(path: Path) -> Path:
    try:
        return path.resolve(strict=True)
    except OSError as error:
        raise Unavailable(f"The sandbox could not start: {error}") from None


def _without(path: Path, left_out: Collection[Path]) -> Iterator[Path]:
    """The fewest paths that cover all of `path` but `left_out`. Links cover nothing."""
    if not any(other.is_relative_to(path) for other in left_out):
        yield path
    elif path not in left_out:
        for name in sorted(os.listdir(path)):
            if not os.path.islink(path / name):
                yield from _without(path / name, left_out)
