"""Carries connections from a sandbox's own loopback to the same ports on the machine's."""

import selectors
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context

MOST_PORTS = 250
MOST_CONNECTIONS = 128
Handler = Callable[[socket.socket], object]


@contextmanager
def serve(channel: socket.socket) -> Iterator[None]:
    """Take the listening sockets that `listener.py` sends over `channel`, and serve them."""
    _, descriptors, _, _ = socket.recv_fds(channel, 1, MOST_PORTS)
    with accepting([socket.socket(fileno=descriptor) for descriptor in descriptors], _forward):
        yield


@contextmanager
def accepting(listeners: Sequence[socket.socket], handle: Handler) -> Iterator[None]:
    """Give each connection a thread. When the block ends, all are cut."""
    connections: set[socket.socket] = set()

    def attend(connection: socket.socket) -> None:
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
                    if len(connections) >= MOST_CONNECTIONS:
                        connection.close()
                        continue
                    connections.add(connection)
                    _spawn(attend, connection)

    with ExitStack() as stack:
        selector = stack.enter_context(selectors.PollSelector())
        alarm, bell = map(stack.enter_context, socket.socketpair())
        selector.register(alarm, selectors.EVENT_READ)
        for listener in listeners:
            selector.register(stack.enter_context(listener), selectors.EVENT_READ, listener)
        acceptor = _spawn(accept)
        try:
            yield
        finally:
            bell.close()
            acceptor.join()
            for connection in list(connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def on_loopback(handle: Handler) -> Iterator[int]:
    """Serve on a free port of the machine's loopback, and yield it."""
    listener = socket.create_server(("127.0.0.1", 0))
    with accepting([listener], handle):
        yield listener.getsockname()[1]


def splice(inside: socket.socket, outside: socket.socket) -> None:
    """Copy both ways until the outside has finished or the inside is gone."""
    _spawn(_pump, inside, outside)
    _pump(outside, inside)
    with suppress(OSError):
        inside.shutdown(socket.SHUT_RDWR)


def _spawn(target: Callable[..., None], *sockets: socket.socket) -> threading.Thread:
    """In the caller's context, so that what the thread logs carries the job's ids."""
    thread = threading.Thread(target=copy_context().run, args=(target, *sockets), daemon=True)
    thread.start()
    return thread


def _forward(inside: socket.socket) -> None:
    with socket.create_connection(inside.getsockname()) as outside:
        splice(inside, outside)


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
