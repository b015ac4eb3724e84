"""The sandbox on Linux: its own processes, network and home, with only the copy writable."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import psutil

from relay.base.errors import Unavailable
from relay.sandbox import apparmor, exposure, forwarding, lending, toolchains
from relay.sandbox.caps.guard import Guard
from relay.sandbox.lending import Method
from relay.sandbox.process import Process, TimedOut, Watchdog
from relay.sandbox.spec import SHELL, SandboxSpec, View

STATE = Path("/run/relay")
LOGIN = Path("/run/relay-login")
# Root is mapped to an ordinary id: agents refuse some work as root, and cannot nest a sandbox.
UID, GID = os.getuid() or 1000, os.getgid() or 1000
ISOLATION = (
    *("--unshare-all", "--unshare-user", "--uid", str(UID), "--gid", str(GID)),
    *("--die-with-parent", "--new-session", "--cap-drop", "ALL"),
)
# --die-with-parent misses a runner that dies while the sandbox is being built. This waits inside
# for the end of a pipe that only the runner holds. Being process 2 shows that `kill` stays inside.
LIFELINE = """
([ $$ = 2 ] && { read -r _ < "/proc/self/fd/$1" || kill -9 -1; } &) > /dev/null 2>&1
[ -z "$2" ] || { ulimit -u "$2" || ulimit -p "$2"; } 2> /dev/null
shift 2
exec "$@"
"""
SPARE_PROCESSES = 4096
"""Past the cap by this many, forks fail: a fork bomb outruns the watchdog. Only inside does that
limit count the sandbox's processes alone. Bash calls it `-u`, and dash `-p`."""
HAS_OVERLAYS = ("--overlay-src", "/", "--version")


class Mount(NamedTuple):
    options: Sequence[str]
    """Those of bubblewrap, but for the place."""
    source: Path
    place: Path


class Bubblewrap:
    name = "bubblewrap"
    confines = True
    nests = True
    shares_loopback = False

    def __init__(self, program: str) -> None:
        self.program = program

    def view(self, sandbox_spec: SandboxSpec) -> View:
        return View(sandbox_spec.workspace, sandbox_spec.user_home, STATE, LOGIN)

    @contextmanager
    def start(
        self, sandbox_spec: SandboxSpec, argv: Sequence[str], *, merge_stderr: bool
    ) -> Iterator[Process]:
        forwards = bool(sandbox_spec.ports) and not sandbox_spec.network
        caps = sandbox_spec.caps
        most_processes = str(caps.processes.value + SPARE_PROCESSES) if caps else ""
        options = _options(self.program, sandbox_spec)
        with ExitStack() as stack:
            guard = stack.enter_context(Guard(sandbox_spec))
            info, their_info = map(stack.enter_context, socket.socketpair())
            channel, their_channel = map(stack.enter_context, socket.socketpair())
            lifeline, held = os.pipe()
            stack.callback(os.close, lifeline)
            stack.callback(os.close, held)
            passed = [info.fileno(), their_info.fileno(), lifeline]
            if forwards:
                argv = forwarding.with_listener(argv, sandbox_spec.ports, their_channel)
                passed.append(their_channel.fileno())
            child = subprocess.Popen(
                [
                    *guard.command([self.program]),
                    *("--json-status-fd", str(their_info.fileno())),
                    # With no reader of its status, bubblewrap would exit and orphan its child.
                    *("--sync-fd", str(info.fileno())),
                    *options,
                    *("--", "/bin/sh", "-c", LIFELINE, "relay", str(lifeline), most_processes),
                    *argv,
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if merge_stderr else subprocess.PIPE,
                env={
                    **sandbox_spec.variables,
                    "HOME": str(sandbox_spec.user_home),
                    "TMPDIR": "/tmp",
                },
                cwd="/",
                pass_fds=passed,
                start_new_session=True,
            )
            their_info.close()
            their_channel.close()
            status = stack.enter_context(info.makefile("rb"))
            init = _find_init(status.readline())
            process = stack.enter_context(closing(Process(child, lambda: _kill(child, init))))
            guard.watch(process)
            if forwards:
                stack.enter_context(forwarding.serve(channel))
            yield process
            if process.exit_code == 1 and b"exit-code" not in status.read():
                raise Unavailable(f"The sandbox could not start: {process.stderr}")


def find(explicit: str | None, fallback: Path | None) -> Bubblewrap:
    """Return a bubblewrap that works here: `explicit`, else the system's, else `fallback`.

    One that has overlays, which came with version 0.11, goes before one that has none.
    """
    system = shutil.which("bwrap")
    candidates = [explicit] if explicit else [str(c) for c in (system, fallback) if c]
    problem = "bubblewrap is not installed. Install it, as with `apt install bubblewrap`."
    for program in sorted(candidates, key=lambda program: not _succeeds(program, *HAS_OVERLAYS)):
        if (failure := _probe(Bubblewrap(program))) is None:
            return Bubblewrap(program)
        remedy = apparmor.remedy(explicit) or (
            "It needs Linux with user namespaces; "
            "docs/explanation/security.md says how to allow them."
        )
        problem = f"bubblewrap cannot run here ({failure}). {remedy}"
    raise Unavailable(problem)


def _succeeds(*argv: str) -> bool:
    with suppress(OSError):
        return subprocess.run(argv, capture_output=True, env={}, check=False).returncode == 0
    return False


def _probe(sandbox: Bubblewrap) -> str | None:
    """Run an empty command in the sandbox. Returns why it failed, or None if it ran."""
    with tempfile.TemporaryDirectory(prefix="relay-probe-") as name:
        folder = Path(name)
        sandbox_spec = SandboxSpec(
            folder, Path("/workspace"), folder / "scratch", Path("/home/relay"), {}
        )
        try:
            with sandbox.start(sandbox_spec, [SHELL, "-c", ":"], merge_stderr=True) as process:
                said = b"".join(process.chunks(Watchdog(20))).decode(errors="replace").strip()
        except (OSError, TimedOut, Unavailable) as error:
            return str(error)
    return None if process.exit_code == 0 else said or f"exit {process.exit_code}"


def _find_init(status: bytes) -> psutil.Process | None:
    """The sandbox's init process, which is the last in it to exit.

    Not a pidfd: the Python of conda-forge is built without those.
    """
    with suppress(ValueError, psutil.NoSuchProcess):
        return psutil.Process(json.loads(status)["child-pid"])
    return None


def _kill(child: "subprocess.Popen[bytes]", init: psutil.Process | None) -> None:
    if init is not None:
        with suppress(psutil.NoSuchProcess):
            init.kill()
            while init.is_running() and init.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.001)
    child.kill()
    child.wait()


def _options(program: str, sandbox_spec: SandboxSpec) -> list[str]:
    size = _size_option(program, sandbox_spec)
    options = [*ISOLATION, *size, "--tmpfs", "/", *_system()]
    options += [*size, "--tmpfs", "/dev/shm", "--remount-ro", "/dev"]
    if sandbox_spec.network:
        resolver = str(Path("/etc/resolv.conf").resolve())
        options += ["--share-net", "--ro-bind-try", resolver, resolver]
    accounts, readable = sandbox_spec.scratch / "passwd", _readable(sandbox_spec)
    mounts = [
        _writable(sandbox_spec.folder("tmp"), Path("/tmp")),
        _writable(sandbox_spec.folder("var-tmp"), Path("/var/tmp")),
        _writable(sandbox_spec.folder("home"), sandbox_spec.user_home),
        _writable(sandbox_spec.folder("state"), STATE),
        _read_only(accounts, Path("/etc/passwd")),
        *_repository(sandbox_spec),
        *(_read_only(path, path) for path in readable),
        _writable(sandbox_spec.copy, sandbox_spec.workspace),
        *(_read_only(source, place) for place, source in sandbox_spec.read_only_mounts.items()),
        *_lent(program, sandbox_spec),
        *([_writable(folder, LOGIN)] if (folder := sandbox_spec.login_folder) else []),
    ]
    user = sandbox_spec.variables.get("USER", "relay")
    accounts.write_text(
        f"root:x:0:0::/root:{SHELL}\n{user}:x:{UID}:{GID}::{sandbox_spec.user_home}:{SHELL}\n"
    )
    shown = [*toolchains.SYSTEM, *readable, *sandbox_spec.lent]
    mounts += [
        _read_only(sandbox_spec.folder("empty"), path)
        for path in sandbox_spec.hidden
        if path.is_dir()
        and any(path.is_relative_to(folder) for folder in shown)
        and not path.is_relative_to(sandbox_spec.workspace)
    ]
    mounts.sort(key=lambda mount: len(mount.place.parts))
    for file in sandbox_spec.key_files:
        system = ((folder, folder) for folder in toolchains.SYSTEM)
        exposure.require_hidden(file, [*system, *((each.source, each.place) for each in mounts)])
    for mount in mounts:
        options += [*mount.options, str(mount.place)]
    return [*options, "--chdir", str(sandbox_spec.workspace)]


def _size_option(program: str, sandbox_spec: SandboxSpec) -> list[str]:
    """For the next tmpfs, which could otherwise take half of the machine's memory."""
    caps = sandbox_spec.caps
    return ["--size", str(caps.memory.value)] if caps and _has_sizes(program) else []


@cache
def _has_sizes(program: str) -> bool:
    """They came with version 0.7, and a setuid bubblewrap refuses them."""
    return _succeeds(program, "--size", "1", "--version")


def _writable(source: Path, place: Path) -> Mount:
    return Mount(["--bind", str(source)], source, place)


def _read_only(source: Path, place: Path) -> Mount:
    return Mount(["--ro-bind", str(source)], source, place)


def _repository(sandbox_spec: SandboxSpec) -> Iterator[Mount]:
    """Mount the `.git` of a copy that is a subfolder of its repository.

    The folders between them are on the same device, or Git would stop looking.
    """
    if depth := sandbox_spec.prefix.count("/"):
        top = sandbox_spec.workspace.parents[depth - 1]
        yield _writable(sandbox_spec.folder("top"), top)
        yield _writable(sandbox_spec.top / ".git", top / ".git")


def _readable(sandbox_spec: SandboxSpec) -> list[Path]:
    python = forwarding.listener_needs(sandbox_spec.user_home) if sandbox_spec.ports else []
    paths = toolchains.outermost([*sandbox_spec.readable, *python])
    return [path for path in paths if not path.is_relative_to(sandbox_spec.workspace)]


def _lent(program: str, sandbox_spec: SandboxSpec) -> Iterator[Mount]:
    for place, lent in sandbox_spec.lent.items():
        for file in sandbox_spec.key_files:  # a folder that is copied is among no mounts
            exposure.require_hidden(file, [(layer, place) for layer in lent.layers])
        overlay = lending.overlay_options(sandbox_spec, place)
        # Whether one can be mounted depends on bubblewrap, the kernel and both file systems.
        trial = (program, *ISOLATION, *_system(), *overlay, "/lent", SHELL, "-c", ":")
        match lending.prepare(sandbox_spec, place, partial(_succeeds, *trial)):
            case Method.OVERLAY:
                yield Mount(overlay, lent.top, place)
            case Method.PRIVATE:
                yield _writable(lending.private_folder(sandbox_spec, place), place)
            case Method.READ_ONLY:
                yield _read_only(lent.top, place)


@cache
def _system() -> list[str]:
    options = ["--proc", "/proc", "--dev", "/dev"]
    for path in toolchains.SYSTEM:
        if path.is_symlink():
            options += ["--symlink", os.readlink(path), str(path)]
        elif path.exists():
            options += ["--ro-bind", str(path), str(path)]
    for path in exposure.private_paths(Path("/etc")):
        empty = ["--tmpfs", str(path), "--remount-ro"]
        options += [*(empty if path.is_dir() else ["--ro-bind", os.devnull]), str(path)]
    return options
