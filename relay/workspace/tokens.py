"""The token for a Git host: a variable's, or the one that `gh` holds. It is never stored."""

import subprocess

from relay.base.errors import Unavailable
from relay.base.settings import Settings

GH_SECONDS = 20


def from_variable(settings: Settings, name: str) -> str:
    token = settings.environment().get(name, "").strip()
    if not _fits_a_header(token):
        raise Unavailable(
            f"{name} holds no token. Set it for the control worker, or for `relay up`."
        )
    return token


def from_gh(settings: Settings, host: str) -> str:
    """Ask `gh` each time, so that a new login takes effect at once."""
    try:
        answer = subprocess.run(
            ["gh", "auth", "token", "--hostname", host],
            env=settings.environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=GH_SECONDS,
            check=False,
        )
    except OSError:
        raise Unavailable("`gh` is not on PATH. Install it, or give --token-env.") from None
    except subprocess.TimeoutExpired:
        raise Unavailable("`gh auth token` does not answer. Unlock the keyring.") from None
    token = answer.stdout.decode(errors="replace").strip()
    if answer.returncode or not _fits_a_header(token):
        raise Unavailable(f"`gh` has no token for {host}. Run `gh auth login --hostname {host}`.")
    return token


def _fits_a_header(token: str) -> bool:
    return bool(token) and token.isascii() and token.isprintable()
