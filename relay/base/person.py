"""The name under which Relay records what someone starts and decides."""

import getpass
import os

from relay.base.files import printable


def current() -> str:
    try:
        return printable(getpass.getuser())
    except (KeyError, OSError):
        return f"user {os.getuid()}"
