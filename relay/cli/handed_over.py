"""Runs, in a fork of the supervisor, a command that `entry.py` hands over.

The fork takes on the caller's streams, folder, environment, umask, limits and priority. It serves
only a caller with exactly its own rights, so nothing leaves a sandbox this way.
"""

import fcntl
import importlib
import os
import pickle
import resource
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import BufferedReader, TextIOWrapper
from pathlib import Path
from typing import Any

from relay.base import foreground
from relay.cli import entry
from relay.cli.main import main as run_command
from relay.cli.main import relay

assert sys.platform == "linux"

UNFLUSHED = 120
FEWEST_DESCRIPTORS = 64  # the numbers that the supervisor had open stay taken
RIGHTS = ("Uid", "Gid", "Groups", "CapEff", "NoNewPrivs", "Seccomp", "Seccomp_filters")
NAMESPACES = ("user", "mnt", "net", "pid", "ipc", "uts")
LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]


def preload() -> None:
    """Import the commands, in the supervisor."""
    for name in entry.COMMANDS:
        relay.load(name)
    importlib.import_module("relay.ops.references")  # resolves ids


def main(descriptor: str) -> None:
    connection = socket.socket(fileno=int(descriptor))
    connection.set_inheritable(False)
    messages = connection.makefile("rb")
    try:
        if not _become_caller(connection, messages):
            return
    except (OSError, EOFError):  # the caller has gone, or does the work itself
        return
    foreground.delegate = partial(_call_in_caller, connection, messages, threading.Lock())
    code = _run()
    os.closerange(0, 3)  # whoever reads the output need not wait for this process to be cleared up
    connection.sendall(pickle.dumps(code))


def _become_caller(connection: socket.socket, messages: BufferedReader) -> bool:
    caller, _ = entry.peer_of(connection)
    status = _status(caller)
    if _rights(caller, status) != _rights(os.getpid(), _status(os.getpid())):
        return False
    if 0 <= resource.prlimit(caller, resource.RLIMIT_NOFILE)[0] < FEWEST_DESCRIPTORS:
        return False
    os.chdir(f"/proc/{caller}/cwd")
    os.umask(int(status["Umask"], 8))
    os.setpriority(os.PRIO_PROCESS, 0, os.getpriority(os.PRIO_PROCESS, caller))
    for limit in LIMITS:
        hard = resource.getrlimit(limit)[1]
        finite = {resource.prlimit(caller, limit)[0], hard} - {resource.RLIM_INFINITY}
        resource.setrlimit(limit, (min(finite, default=resource.RLIM_INFINITY), hard))
    connection.sendall(pickle.dumps((entry.interpreter(), os.getpid())))
    _, descriptors, _, _ = socket.recv_fds(connection, 1, 4)
    sys.argv, variables, settings = pickle.load(messages)
    *streams, lifeline = descriptors
    _die_when_closed(lifeline)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin, sys.stdout, sys.stderr = (_stream(n, **given) for n, given in enumerate(settings))
    os.environ.clear()
    os.environ.update(variables)
    time.tzset()
    tempfile.tempdir = None
    return True


def _status(pid: int) -> dict[str, str]:
    lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    return {name: value for name, _, value in (line.partition(":") for line in lines)}


def _rights(pid: int, status: dict[str, str]) -> list[object]:
    places = [os.stat(f"/proc/{pid}/{name}") for name in ("root", *map("ns/".__add__, NAMESPACES))]
    return [*map(status.get, RIGHTS), *((place.st_dev, place.st_ino) for place in places)]


def _die_when_closed(pipe: int) -> None:
    """Have the kernel kill this process, even a stopped one, when the pipe's other end closes."""
    os.set_inheritable(pipe, False)
    fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        os.read(pipe, 1)
        raise EOFError  # it had closed already


def _stream(number: int, *, encoding: str, errors: str, write_through: bool) -> TextIOWrapper:
    """A standard stream, buffered as Python would have done it at its start."""
    unbuffered = write_through and number > 0
    binary = os.fdopen(number, "wb" if number else "rb", 0 if unbuffered else -1, closefd=False)
    by_line = number == 2 or binary.isatty()
    return TextIOWrapper(binary, encoding, errors, "\n", by_line, write_through)


def _call_in_caller(
    connection: socket.socket,
    messages: BufferedReader,
    one_at_a_time: threading.Lock,
    function: Callable[..., Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    with one_at_a_time:
        connection.sendall(pickle.dumps(partial(function, *args, **kwargs)))
        result, error = pickle.load(messages)
    if error:
        raise error
    return result


def _run() -> int:
    """Run the command, and return the code with which Python would then exit."""
    code = 1
    try:
        run_command()
        code = 0
    except SystemExit as ended:
        if isinstance(ended.code, int | None):
            code = ended.code or 0
        else:
            print(ended.code, file=sys.stderr)
    except Exception:  # noqa: BLE001 (as Python does with any that nothing has caught)
        traceback.print_exc()
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            code = UNFLUSHED
    return code
