"""Exchanges a login's single-use refresh token for new tokens, and saves them.

It is a process of its own: if a runner died between the two steps, the user would be signed out.
"""

import json
import os
import pkgutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx2

from relay.base.errors import TryLater, Unavailable
from relay.base.files import write_atomically
from relay.executors.login_files import Document, LoginFormat, read

CONCURRENT_REFRESH_SECONDS = 2


def refresh(form: LoginFormat, file: Path, url: str, stale: str) -> None:
    """Replace the access token `stale`, unless someone else has."""
    with form.refreshing(file.parent):
        with form.writing(file.parent):
            found = read(form, file)
            if found is None or found[1].access != stale:
                return
            document, tokens = found
            _save(file, document)  # if saving fails, let it fail before the token is used up
        grant = {"grant_type": "refresh_token", "refresh_token": tokens.refresh}
        try:
            answer = _request_tokens(form, url, form.refresh_request(document) | grant)
        except Unavailable:
            if _is_replaced_soon(form, file, stale):
                return
            raise
        with form.writing(file.parent):
            # The user may have signed out, or in as someone else, in the meantime.
            if (found := read(form, file)) and found[1].refresh == tokens.refresh:
                form.update(found[0], answer)
                _save(file, found[0])


def _request_tokens(form: LoginFormat, url: str, request: Document) -> Document:
    failed = f"The {form.program} login could not be refreshed"
    try:
        response = httpx2.post(url, json=request, timeout=httpx2.Timeout(60, connect=10))
    except httpx2.HTTPError as error:
        raise TryLater(f"{failed}: {url} is out of reach ({error}).") from None
    status = response.status_code
    if response.is_client_error and status not in (408, 429):
        raise Unavailable(f"{failed} ({status}). Run `{form.sign_in}` on this machine.")
    with suppress(ValueError):
        match response.json():
            case {"access_token": str(token)} as answer if token and response.is_success:
                return dict(answer)
    raise TryLater(f"{failed}: {url} answered {status}, with no token.")


def _is_replaced_soon(form: LoginFormat, file: Path, stale: str) -> bool:
    """The user's own agent may have just used the token, and be about to save the new one."""
    deadline = time.monotonic() + CONCURRENT_REFRESH_SECONDS
    while time.monotonic() < deadline:
        if (found := read(form, file)) and found[1].access != stale:
            return True
        time.sleep(0.05)
    return False


def _save(file: Path, document: Document) -> None:
    write_atomically(file.resolve(), json.dumps(document, indent=2).encode(), 0o600)


def main() -> int:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    format_class, file, url = sys.argv[1:]
    try:
        refresh(pkgutil.resolve_name(format_class)(), Path(file), url, sys.stdin.read())
    except (TryLater, Unavailable) as error:
        sys.stdout.write(str(error))
        return os.EX_TEMPFAIL if error.retryable else os.EX_UNAVAILABLE
    except OSError as error:
        sys.stdout.write(error.strerror or "")
        return os.EX_CANTCREAT
    return os.EX_OK


if __name__ == "__main__":
    sys.exit(main())
