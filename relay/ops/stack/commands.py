"""Takes the commands that `relay` hands over, and runs each in a fork of the supervisor."""

import logging
import socket
import sys

from relay.ops.stack.forks import COMMAND, Fork, Forker
from relay.ops.stack.layout import Layout

log = logging.getLogger(__name__)

SOCKET_NAME = "commands.sock"
"""In the folder of the stack's sockets, where `cli/entry.py` looks for it."""


class CommandListener:
    """A command is no part of the stack: it holds none of its locks, and may outlive it."""

    def __init__(self, layout: Layout, forker: Forker) -> None:
        self._forker = forker
        self._running: list[Fork] = []
        (path := layout.socket_folder() / SOCKET_NAME).unlink(missing_ok=True)
        self.socket = socket.create_server(str(path), family=socket.AF_UNIX)

    def serve(self) -> None:
        """Start the command that is waiting. One that is turned away runs in its own process."""
        try:
            with self.socket.accept()[0] as connection:
                if self._forker.is_current():
                    number, output = connection.fileno(), sys.stderr.fileno()
                    self._running.append(
                        self._forker.start(
                            [COMMAND, str(number)], {}, output=output, pass_fds=[number]
                        )
                    )
        except OSError as error:
            log.warning("A command was turned away: %s", error)

    def reap(self) -> None:
        self._running = [fork for fork in self._running if fork.poll() is None]

    def close(self) -> None:
        self.socket.close()
