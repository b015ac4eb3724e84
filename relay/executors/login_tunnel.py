"""A signed-in program's only way out of the sandbox: a tunnel to its vendor's hosts.

A refresh token works once. So refreshes take turns here, and a turn that ends waits for its own.
"""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from relay.base.files import locked
from relay.executors.login import Login
from relay.sandbox import proxy
from relay.sandbox.forwarding import Handler

LOCK_FILE = ".relay-refresh.lock"
SAVING_SECONDS = 2
"""How long a program may take between the server's answer and its file, or the reverse."""
REFRESH_SECONDS = 60
LAST_REFRESH_SECONDS = 15


class LoginTunnel:
    """`is_open` is asked for each connection, and `on_received` hears of the vendor's answers."""

    def __init__(
        self, login: Login, is_open: Callable[[], bool], on_received: Callable[[], None]
    ) -> None:
        self._login, self._is_open, self._ending = login, is_open, False
        self._hosts = (*login.form.model_hosts, login.form.refresh_host)
        self._refreshing = threading.Lock()
        self.failure: str | None = None
        """Why the last connection could not be made, if it could not."""
        self.authority: bytes | None
        """Certificates that the program must trust, besides the public ones."""
        if login.origin:
            from relay.gateway.redirect import Redirect  # loads the cryptography

            redirect = Redirect(login.origin, self._hosts)
            self.authority, self._reach = redirect.authority, redirect.connect
        else:
            self.authority, self._reach = _users_authority(login), proxy.tunnel
        self._reach = partial(self._reach, on_received=on_received)

    def serving(self, *, anywhere: bool) -> AbstractContextManager[tuple[int, dict[str, str]]]:
        """As `proxy.serving`. `anywhere` is for a program that no sandbox keeps in."""
        return proxy.serving(["*:*"] if anywhere else self._hosts, self._connect)

    def finish_refresh(self) -> bool:
        """Start no further refresh, and wait for one that is under way. Returns whether one was."""
        self._ending, under_way = True, self._refreshing.locked()
        if self._refreshing.acquire(timeout=LAST_REFRESH_SECONDS):
            self._refreshing.release()
        return under_way

    @contextmanager
    def _connect(self, host: str, port: int) -> Iterator[Handler]:
        if not self._is_open():
            raise ConnectionRefusedError
        with ExitStack() as stack:
            if not proxy.is_among(f"{host}:{port}", self._hosts):
                yield stack.enter_context(proxy.tunnel(host, port))
                return
            if refreshes := host == self._login.form.refresh_host and not self._login.token:
                stack.enter_context(self._turn_to_refresh())
            try:
                serve, self.failure = stack.enter_context(self._reach(host, port)), None
            except OSError as error:
                self.failure = f"{host}: {error}"
                raise
            yield partial(self._serve_until_saved, serve) if refreshes else serve

    @contextmanager
    def _turn_to_refresh(self) -> Iterator[None]:
        """The program read its refresh token before it connected. Refuse it if that may be spent.

        It then reads the file again, and finds the new login.
        """
        asked, file = time.time(), self._login.file
        with locked(file.with_name(LOCK_FILE)), self._refreshing:
            if self._ending or asked - SAVING_SECONDS < file.stat().st_mtime <= time.time():
                raise ConnectionRefusedError
            yield

    def _serve_until_saved(self, serve: Handler, connection: socket.socket) -> None:
        """Then close the connection, so that the next refresh has to wait for its turn too."""

        def quietly() -> None:
            with suppress(OSError):
                serve(connection)

        stale, deadline = self._login.tokens(), time.monotonic() + REFRESH_SECONDS
        serving = threading.Thread(target=quietly, daemon=True)
        serving.start()
        # No tokens at all: some releases empty the file before they write it.
        while self._login.tokens() in (stale, frozenset()) and time.monotonic() < deadline:
            if not serving.is_alive():
                deadline = min(deadline, time.monotonic() + SAVING_SECONDS)
            time.sleep(0.02)
        connection.shutdown(socket.SHUT_RDWR)


def _users_authority(login: Login) -> bytes | None:
    """The private authority that the runner's environment names, as behind a company's proxy."""
    named = os.environ.get(login.form.authority_variable) or os.environ.get("SSL_CERT_FILE")
    return Path(named).read_bytes() if named and os.path.isfile(named) else None
