"""Says how to let bubblewrap run where AppArmor forbids user namespaces, as on Ubuntu 24.04."""

import shlex
from contextlib import suppress
from pathlib import Path

RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
PROFILE_FILE = "/etc/apparmor.d/bwrap"


def remedy(program: str | None) -> str | None:
    """Commands that exempt `program`, or the system's bubblewrap. None if nothing is restricted."""
    with suppress(OSError):
        if RESTRICTION.read_text().strip() == "1":
            commands = "".join(f"  {command}\n" for command in _commands(program))
            return f"AppArmor forbids it user namespaces. Run\n{commands}and try again."
    return None


def _commands(program: str | None) -> list[str]:
    # Ubuntu's own bwrap-userns-restrict denies the capabilities that an agent's sandbox needs.
    path = Path(program).resolve() if program and "/" in program else "/usr/bin/bwrap"
    profile = f'abi <abi/4.0>, profile bwrap "{path}" flags=(unconfined) {{ userns, }}'
    return [
        *([] if program else ["sudo apt install bubblewrap"]),
        f"echo {shlex.quote(profile)} | sudo tee {PROFILE_FILE}",
        f"sudo apparmor_parser -r {PROFILE_FILE}",
    ]
