"""The token for a Git host: a variable's, or that of `gh`'s login. It is never stored."""

import subprocess

from relay.base.errors import Unavailable
from relay.base.settings import Settings

GH_SECONDS = 20
# The variables that `gh` reads, in its order.
VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
ENTERPRISE_VARIABLES = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")


def variable_for(settings: Settings, host: str) -> str | None:
    """The variable that is set, and that `gh` would prefer to its login for `host`."""
    hosted = host == "github.com" or host.endswith((".github.com", ".ghe.com"))
    names = VARIABLES if hosted else ENTERPRISE_VARIABLES
    return next((name for name in names if settings.environment().get(name)), None)


def from_variable(settings: Settings, name: str) -> str:
    token = settings.environment().get(name, "").strip()
    if not _fits_a_header(token):
        raise Unavailable(
            f"{name} holds no token. Set it for the control worker, or for `relay up`."
        )
    return token


def from_gh(settings: Settings, host: str) -> str:
    """Ask `gh` each time, so that a new login takes effect at once.

    It gets no variable with a token: a stale one would hide that login, and in a codespace `gh`
    gives GITHUB_TOKEN for any host.
    """
    hidden = (*VARIABLES, *ENTERPRISE_VARIABLES)
    variables = {k: v for k, v in settings.environment().items() if k not in hidden}
    try:
        answer = subprocess.run(
            ["gh", "auth", "token", "--hostname", host],
            env=variables | {"GH_NO_UPDATE_NOTIFIER": "1"},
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
        raise Unavailable(
            f"`gh` has no token for {host}. Run `gh auth login --hostname {host}`, "
            "or unlock the keyring."
        )
    return token


def refusal(host: str, variable: str | None) -> str:
    """What to say, after the server's name, when it takes the token for none."""
    said = "it is revoked or has expired"
    if variable:
        cure = "Set a new one for the control worker, or for `relay up`."
        return f"refuses the token in {variable}: {said}. {cure}"
    return f"refuses the token of `gh`: {said}. Run `gh auth login --hostname {host}`."


def _fits_a_header(token: str) -> bool:
    return bool(token) and token.isascii() and token.isprintable()
