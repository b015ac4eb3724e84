"""The name under which Relay records what someone starts and decides. Nothing verifies it."""

import getpass
import os

from relay.base import names
from relay.base.settings import Settings


def current(settings: Settings) -> str:
    """RELAY_USER, or else the login."""
    try:
        return settings.user or names.made_from(getpass.getuser())
    except (KeyError, OSError):
        return f"user {os.getuid()}"
