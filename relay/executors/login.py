"""A subscription login as the gateway's credential. Relay keeps no copy of the user's file."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from relay.base.errors import TryLater, Unavailable
from relay.base.files import locked
from relay.executors.login_files import LoginFormat, Tokens, read
from relay.gateway.model_api import AuthHeaders

# The programs refresh five minutes ahead. Being later lets one that is running go first.
SECONDS_AHEAD = 60


@dataclass(frozen=True)
class LongLivedToken:
    """A login that is given in an environment variable, and is never refreshed."""

    value: str = field(repr=False)
    variable: str
    command: str
    """The command that makes a new one."""


@dataclass(frozen=True)
class Login:
    """Reads the login's file for each call, and refreshes it there when it is about to expire."""

    form: LoginFormat
    folder: Path
    origin: str | None = None
    """Replaces the scheme and host of the vendor's URLs."""
    token: LongLivedToken | None = None
    """Used in place of the file."""

    @property
    def file(self) -> Path:
        return self.folder / self.form.file_name

    @property
    def model_url(self) -> str:
        return self._at_origin(self.form.model_url)

    def tokens(self) -> Tokens | None:
        if self.token:
            return Tokens(self.token.value)
        found = read(self.form, self.file)
        return found[1] if found else None

    def auth_headers(self, refused: AuthHeaders | None = None) -> AuthHeaders:
        tokens = self._saved()
        expiring = tokens.expires_at and tokens.expires_at < time.time() + SECONDS_AHEAD
        if tokens.refresh and (expiring or (refused and refused.secret == tokens.access)):
            self._refresh_once(tokens)
            tokens = self._saved()
        return AuthHeaders(
            tokens.access, {**tokens.headers, "authorization": f"Bearer {tokens.access}"}
        )

    def rejection_message(self, status: int) -> str:
        fix = (
            f"Run `{self.token.command}`, and set {self.token.variable} to the new token."
            if self.token
            else f"Run `{self.form.sign_in}` on this machine."
        )
        return f"The model's server refused the {self.form.program} login ({status}). {fix}"

    def _saved(self) -> Tokens:
        for _ in range(5):  # some releases rewrite the file in place
            if tokens := self.tokens():
                return tokens
            time.sleep(0.1)
        program, sign_in = self.form.program, self.form.sign_in
        raise Unavailable(f"{program} has been signed out. Run `{sign_in}` on this machine.")

    def _refresh_once(self, stale: Tokens) -> None:
        """Refresh, unless another of Relay's processes has while this one waited for the lock."""
        try:
            with locked(self.file.resolve().with_name(".relay-refresh.lock")) as lock:
                if self._saved().access == stale.access:
                    self._run_refresh(stale, lock)
        except OSError as error:
            raise self._unwritable(error.strerror) from None

    def _run_refresh(self, stale: Tokens, lock: int) -> None:
        """The child inherits the lock, so it stays held if this process dies."""
        format_class = f"{type(self.form).__module__}:{type(self.form).__qualname__}"
        arguments = (format_class, self.file, self._at_origin(self.form.refresh_url))
        done = subprocess.run(
            [sys.executable, "-P", "-m", "relay.executors.login_refresh", *arguments],
            input=stale.access.encode(),
            stdout=subprocess.PIPE,
            pass_fds=[lock],
            start_new_session=True,
            check=False,
        )
        said = done.stdout.decode(errors="replace")
        if done.returncode == os.EX_UNAVAILABLE:
            raise Unavailable(said)
        if done.returncode == os.EX_CANTCREAT:
            raise self._unwritable(said)
        if done.returncode:
            raise TryLater(said or f"The refresh of the login ended with {done.returncode}.")

    def _unwritable(self, reason: str | None) -> Unavailable:
        return Unavailable(
            f"The {self.form.program} login needs a refresh, which could not be saved to "
            f"{self.file} ({reason}). Make its folder writable; in a container, mount the folder."
        )

    def _at_origin(self, url: str) -> str:
        return self.origin.rstrip("/") + urlsplit(url).path if self.origin else url
