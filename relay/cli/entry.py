"""The `relay` program. It hands its command to the running stack, which has done the imports.

Only the standard library may be imported here. `handed_over.py` is the other end:

    stack    its `interpreter()`, and the id of the process that will run the command
    command  its descriptors, then its arguments, environment and the settings of its streams
    stack    any number of calls to make for it (see `base/foreground.py`), then the exit code

Nothing has run before the second message, so until then this process can do the work itself.
"""

import os
import pickle
import signal
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader

COMMANDS = {
    *("run", "amend", "rerun", "steer", "review", "chat", "conversation", "finding"),
    *("status", "inbox", "list", "watch", "logs", "diff", "spending"),
    *("dismiss", "human", "approval", "workflow", "signal"),
}
"""The others manage the stack, serve, or run the user's hooks and checks where they are started."""
COMPLETION_VARIABLE = "_RELAY_COMPLETE"
"""Set by the shell's completion script, whatever the program is called."""
SOCKET_NAME = "commands.sock"
GREETING_SECONDS = 1
VANISHED = (
    "relay: The stack's process that ran this command was killed. What it had submitted is kept: "
    "see `relay status`."
)


def main() -> None:
    if _can_be_handed_over(sys.argv[1:]) and (found := _find_stack()):
        os._exit(_hand_over(*found))
    from relay.cli.main import main as run_here

    run_here()


def interpreter() -> tuple[object, ...]:
    """What two Python processes must share to run a command alike, and cannot change later."""
    without_script = sys.path[0 if sys.flags.safe_path else 1 :]
    options = sys.flags.optimize, sys.flags.dev_mode, sys.warnoptions
    return sys.version, without_script, sys.getfilesystemencoding(), options


def peer_of(connection: socket.socket) -> tuple[int, int]:
    """The process and the user at the other end, as the kernel knows them."""
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return struct.unpack("iIxxxx", credentials)
    raise OSError("Only Linux hands commands over.")


def _can_be_handed_over(arguments: list[str]) -> bool:
    if sys.platform != "linux" or not (sys.stdin and sys.stdout and sys.stderr):
        return False
    if COMPLETION_VARIABLE in os.environ:
        return True
    return (
        bool(arguments)
        and arguments[0] in COMMANDS
        and "serve" not in arguments
        and not any(word.startswith("--db") for word in arguments)  # it may start another stack
        and not ("-" in arguments and sys.stdin.isatty())
        # These name something else in another process, as does the shell's `<(…)`.
        and not any("/dev/" in word or "/proc/" in word for word in arguments)
    )


def _find_stack() -> tuple[socket.socket, BufferedReader, int] | None:
    """A connection to a process that will run the command, its messages, and its id."""
    connection = socket.socket(socket.AF_UNIX)
    messages = connection.makefile("rb")
    with suppress(OSError, EOFError):
        with open(os.path.join(_home(), "stack", "sockets"), "rb") as note:
            connection.settimeout(GREETING_SECONDS)
            connection.connect(os.path.join(os.fsdecode(note.read()), SOCKET_NAME))
        # After a reboot, anyone could have made a folder of that name.
        if peer_of(connection)[1] == os.geteuid():
            theirs, pid = pickle.load(messages)
            if theirs == interpreter():
                connection.settimeout(None)
                return connection, messages, pid
    messages.close()
    connection.close()
    return None


def _home() -> str:
    """Where to look for a stack. Any will do, as the command reads its own settings anew."""
    named = os.environ.get("RELAY_HOME") or os.environ.get("GPT_CONTROL_HOME")
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return os.path.expanduser(named or f"{data}/gpt-relay")


def _hand_over(connection: socket.socket, messages: BufferedReader, pid: int) -> int:
    """Stand in for the process `pid` until it ends, and return its exit code."""
    forwarded = _forward_signals(pid)
    lifeline, _held = os.pipe()  # the other process is killed when this end closes
    streams = [
        {name: getattr(stream, name) for name in ("encoding", "errors", "write_through")}
        for stream in (sys.stdin, sys.stdout, sys.stderr)
    ]
    with suppress(OSError, EOFError):
        socket.send_fds(connection, [b"."], [0, 1, 2, lifeline])
        connection.sendall(pickle.dumps((sys.argv, dict(os.environ), streams)))
        while not isinstance(message := pickle.load(messages), int):
            _start_call(connection, message)
        return message
    if forwarded:
        signal.signal(forwarded[-1], signal.SIG_DFL)
        signal.raise_signal(forwarded[-1])
    print(VANISHED, file=sys.stderr, flush=True)
    return 1


def _forward_signals(pid: int) -> list[int]:
    """Pass on the signals that a command handles. Returns the list of those that came."""
    forwarded: list[int] = []

    def send(number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(pid, number)

    def forward(number: int, _: object) -> None:
        forwarded.append(number)
        send(number)

    def stop_both(number: int, _: object) -> None:
        send(signal.SIGSTOP)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)  # returns at `fg` or `bg`
        signal.signal(number, stop_both)
        send(signal.SIGCONT)

    handlers = {signal.SIGINT: forward, signal.SIGTERM: forward, signal.SIGTSTP: stop_both}
    for number, handler in handlers.items():
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)
    return forwarded


def _start_call(connection: socket.socket, call: Callable[[], object]) -> None:
    """Make a call on a thread of its own, so that the command's end need not wait for it."""
    import threading

    def answer() -> None:
        try:
            outcome: tuple[object, Exception | None] = call(), None
        except Exception as error:  # noqa: BLE001 (it is raised in the other process)
            outcome = None, error
        with suppress(OSError):
            connection.sendall(pickle.dumps(outcome))

    threading.Thread(target=answer, daemon=True).start()
