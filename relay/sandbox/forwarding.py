"""Forwards connections from a sandbox's loopback to the same ports on the host's."""

import selectors
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from pathlib import Path

from relay.sandbox import toolchains

PYTHON = Path(sys.executable).resolve()
LISTENER = Path(__file__).with_name("listener.py").read_text()
MAX_PORTS = 250
MAX_CONNECTIONS = 128
Handler = Callable[[socket.socket], object]


def with_listener(argv: Sequence[str], ports: Sequence[int], channel: socket.socket) -> list[str]:
    """`argv`, behind the program that opens `ports` in the sandbox and sends them to `serve`."""
    listed = ",".join(map(str, sorted(set(ports))))
    return [str(PYTHON), "-ISc", LISTENER, str(channel.fileno()), listed, *argv]


def listener_needs(user_home: Path) -> list[Path]:
    """What the sandbox must show for that program to run."""
    return toolchains.readable_for([PYTHON.parent], [], user_home)


@contextmanager
def serve(channel: socket.socket) -> Iterator[None]:
    """Take the listening sockets that `listener.py` sends over `channel`, and serve them."""
    _, descriptors, _, _ = socket.recv_fds(channel, 1, MAX_PORTS)
    with accepting([socket.socket(fileno=descriptor) for descriptor in descriptors], _forward):
        yield


@contextmanager
def accepting(listeners: Sequence[socket.socket], handle: Handler) -> Iterator[None]:
    """Handle each connection on its own thread. All are shut down when the block ends."""
    connections: set[socket.socket] = set()

    def serve_connection(connection: socket.socket) -> None:
        with connection, suppress(OSError):
            handle(connection)
        connections.discard(connection)

    def accept() -> None:
        while True:
            for key, _ in selector.select():
                if key.data is None:
                    return
                with suppress(OSError):
                    connection = key.data.accept()[0]
                    if len(connections) >= MAX_CONNECTIONS:
                        connection.close()
                        continue
                    connections.add(connection)
                    _spawn(serve_connection, connection)

    with ExitStack() as stack:
        selector = stack.enter_context(selectors.PollSelector())
        stop_reader, stop_writer = map(stack.enter_context, socket.socketpair())
        selector.register(stop_reader, selectors.EVENT_READ)
        for listener in listeners:
            selector.register(stack.enter_context(listener), selectors.EVENT_READ, listener)
        acceptor = _spawn(accept)
        try:
            yield
        finally:
            stop_writer.close()
            acceptor.join()
            for connection in list(connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def on_loopback(handle: Handler) -> Iterator[int]:
    """Serve on a free port of the host's loopback, and yield the port."""
    listener = socket.create_server(("127.0.0.1", 0))
    with accepting([listener], handle):
        yield listener.getsockname()[1]


def splice(
    inside: socket.socket, outside: socket.socket, on_received: Callable[[], None] = lambda: None
) -> None:
    """Copy both ways until the outside has finished or the inside is gone."""
    _spawn(_pump, inside, outside)
    _pump(outside, inside, on_received)
    with suppress(OSError):
        inside.shutdown(socket.SHUT_RDWR)


def _spawn(target: Callable[..., None], *sockets: socket.socket) -> threading.Thread:
    """Start a daemon thread in the caller's context, so that its logs carry the job's ids."""
    thread = threading.Thread(target=copy_context().run, args=(target, *sockets), daemon=True)
    thread.start()
    return thread


def _forward(inside: socket.socket) -> None:
    with socket.create_connection(inside.getsockname()) as outside:
        splice(inside, outside)


def _pump(
    source: socket.socket, sink: socket.socket, on_data: Callable[[], None] = lambda: None
) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            on_data()
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
