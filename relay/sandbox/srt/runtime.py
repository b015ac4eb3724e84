"""Finds sandbox-runtime, and runs programs in it."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relay.base import system
from relay.base.errors import Unavailable
from relay.contracts.values import tail
from relay.sandbox import forwarding, unmounted
from relay.sandbox.bare import reaped
from relay.sandbox.caps.guard import Guard
from relay.sandbox.process import Process, TimedOut, Watchdog
from relay.sandbox.spec import SHELL, SandboxSpec, View, shell
from relay.sandbox.srt import layout, policy

PACKAGE = "@anthropic-ai/sandbox-runtime"
OLDEST = (0, 0, 84)  # that is known to have literal paths and `allowLocalPorts`
INSTALL = f"Install it with `npm install -g {PACKAGE}`, or set RELAY_SRT_BIN."
# macOS shows all of the user's files a second time, under /System/Volumes/Data.
PROBE = """
refuses() { if (: < "$1") 2> /dev/null; then echo "it let a command open $1"; exit 1; fi; }
refuses ../outside
refuses "/System/Volumes/Data$PWD/../outside"
[ "$1" = 0 ] || refuses "/dev/tcp/127.0.0.1/$1"
: > inside
"""
WRAP = Path(__file__).with_name("wrap.mjs")


@dataclass(frozen=True)
class SandboxRuntime:
    node: str
    package: Path
    open_loopback: bool = False
    """Whether commands on macOS may listen on the machine's loopback, and reach all its ports."""

    confines = True
    nests = False

    @property
    def name(self) -> str:
        return "srt-loopback" if self.open_loopback else "srt"

    @property
    def shares_loopback(self) -> bool:
        return self.open_loopback and system.MACOS

    def view(self, sandbox_spec: SandboxSpec) -> View:
        return unmounted.view(sandbox_spec)

    @contextmanager
    def start(
        self, sandbox_spec: SandboxSpec, argv: Sequence[str], *, merge_stderr: bool
    ) -> Iterator[Process]:
        forwards = bool(sandbox_spec.ports) and not (sandbox_spec.network or system.MACOS)
        readable, writable = layout.lay_out(sandbox_spec)
        with ExitStack() as stack:
            temporary = stack.enter_context(unmounted.temporary_folder())
            guard = stack.enter_context(Guard(sandbox_spec, temporary))
            status, their_status = map(stack.enter_context, socket.socketpair())
            channel, their_channel = map(stack.enter_context, socket.socketpair())
            passed = [their_status.fileno()]
            if forwards:
                argv = forwarding.with_listener(argv, sandbox_spec.ports, their_channel)
                readable += forwarding.listener_needs(sandbox_spec.user_home)
                passed.append(their_channel.fileno())
            rules = policy.build(
                sandbox_spec, readable, [*writable, temporary], open_loopback=self.open_loopback
            )
            command = f"printf . >&{passed[0]} && exec {shlex.join(argv)} {passed[0]}>&-"
            wrapped = self._wrap(sandbox_spec, rules, command, temporary)
            if "--" in wrapped:  # it ends bubblewrap's options
                end = wrapped.index("--")
                wrapped[end:end] = policy.as_on_macos(wrapped[:end], readable)
            wrapped = guard.command(wrapped)
            variables = layout.variables(sandbox_spec, temporary)
            process = stack.enter_context(
                reaped(
                    wrapped, sandbox_spec.copy, variables, merge_stderr=merge_stderr, passed=passed
                )
            )
            their_status.close()
            their_channel.close()
            if not status.recv(1):
                process.finish(Watchdog(20))
                raise Unavailable(f"The sandbox could not start: {process.stderr}")
            guard.watch(process)
            if forwards:
                stack.enter_context(forwarding.serve(channel))
            yield process

    def _wrap(
        self, sandbox_spec: SandboxSpec, rules: dict[str, Any], command: str, temporary: Path
    ) -> list[str]:
        """The command line that runs `command` confined."""
        request = {
            "library": (self.package / "dist/index.js").as_uri(),
            "policy": rules,
            "network": sandbox_spec.network,
            "shell": SHELL,
            "command": command,
        }
        # Not run in the copy, since it forbids writing files such as .gitmodules where it runs.
        empty, path = sandbox_spec.folder("empty"), os.environ.get("PATH", os.defpath)
        done = subprocess.run(
            [self.node, WRAP],
            input=json.dumps(request).encode(),
            env={"PATH": path, "HOME": str(empty), "CLAUDE_CODE_TMPDIR": str(temporary)},
            cwd=empty,
            capture_output=True,
            check=False,
        )
        if done.returncode != 0:
            said = tail(done.stderr.decode(errors="replace").strip(), 1000)
            raise Unavailable(f"The sandbox could not start: {said}")
        program, *arguments = shlex.split(os.fsdecode(done.stdout))
        # It runs unconfined, so it is not looked up on the PATH that leads into the copy.
        if (found := shutil.which(program, path=f"{path}:{os.defpath}")) is None:
            raise Unavailable(f"The sandbox could not start: `{program}` is not installed.")
        return [found, *arguments]


def find(program: str, *, open_loopback: bool = False) -> SandboxRuntime:
    """Return the sandbox-runtime that the `srt` program belongs to, if it works here."""
    if (found := shutil.which(program)) is None:
        raise Unavailable(f"sandbox-runtime was not found as `{program}`. {INSTALL}")
    package = Path(found).resolve().parent.parent
    if (version := _version(package)) is None:
        raise Unavailable(
            f"{found} is not a link into {PACKAGE}. "
            "Set RELAY_SRT_BIN to that package's dist/cli.js."
        )
    if version < OLDEST:
        needed = ".".join(map(str, OLDEST))
        raise Unavailable(f"sandbox-runtime is older than {needed}. {INSTALL}")
    sandbox = SandboxRuntime(_node(), package, open_loopback)
    if failure := _probe(sandbox):
        needs = (
            "Start Relay outside any agent's sandbox, since macOS allows none in another"
            if system.MACOS
            else "On Linux it needs bubblewrap and ripgrep, and user namespaces"
        )
        raise Unavailable(f"sandbox-runtime cannot run here ({failure}). {needs}.")
    return sandbox


def _node() -> str:
    """The program itself. A version manager's shim needs variables that `_wrap` does not pass."""
    try:
        argv = ["node", "--print", "process.execPath"]
        return subprocess.check_output(
            argv, stdin=subprocess.DEVNULL, text=True, timeout=20
        ).strip()
    except (OSError, subprocess.SubprocessError) as error:
        fix = "`brew install node`" if system.MACOS else "`apt install nodejs`"
        raise Unavailable(
            f"sandbox-runtime needs Node ({error}). Install it, as with {fix}."
        ) from None


def _version(package: Path) -> tuple[int, ...] | None:
    with suppress(OSError, ValueError):
        match json.loads((package / "package.json").read_bytes()):
            case {"name": name, "version": str(version)} if name == PACKAGE:
                return tuple(map(int, version.partition("-")[0].split(".")))
    return None


def _probe(sandbox: SandboxRuntime) -> str | None:
    """Why the sandbox does not start or does not confine, if so. Its versions differ much."""
    with (
        tempfile.TemporaryDirectory(prefix="relay-probe-") as name,
        socket.create_server(("127.0.0.1", 0)) as server,
    ):
        folder, port = Path(name), server.getsockname()[1]
        (folder / "copy").mkdir()
        (folder / "outside").touch()
        sandbox_spec = SandboxSpec(
            folder / "copy", Path("/workspace"), folder / "scratch", Path("/home/relay"), {}
        )
        argv = [*shell(PROBE), "probe", "0" if sandbox.shares_loopback else str(port)]
        try:
            with sandbox.start(sandbox_spec, argv, merge_stderr=True) as process:
                said = b"".join(process.chunks(Watchdog(20))).decode(errors="replace").strip()
        except (OSError, TimedOut, Unavailable) as error:
            return str(error)
    return None if process.exit_code == 0 else said or f"exit {process.exit_code}"
