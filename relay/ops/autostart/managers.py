"""The user's service manager: systemd on Linux, launchd on macOS."""

import hashlib
import os
import plistlib
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from relay.base.errors import Unavailable
from relay.base.home import Home
from relay.ops.autostart.record import Installation

ENTRY_POINT = "relay.ops.autostart"
RESTART_SECONDS, STOP_SECONDS = 5, 120
UNIT = """\
# Written by `relay service install`. To change it, use `systemctl --user edit {name}`.
[Unit]
Description=Relay
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart=:{command}
Restart=on-failure
RestartSec={restart_seconds}
# Only the supervisor gets SIGTERM, and stops the rest in order.
KillMode=mixed
TimeoutStopSec={stop_seconds}
# Relay caps each sandbox in a cgroup of its own, and one that passes its cap ends alone.
Delegate=yes
TasksMax=infinity
OOMPolicy=continue

[Install]
WantedBy=default.target
"""


class Manager(Protocol):
    """Controls one home's unit. Each method raises Unavailable with the manager's own words."""

    @property
    def file(self) -> Path: ...

    def enable(self) -> None:
        """Write the unit, and have it start from now on."""

    def disable(self) -> None:
        """Remove the unit."""

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def when(self) -> str:
        """When the unit starts, as a sentence for the user."""


def manager_of(home: Home, installation: Installation) -> Manager:
    name = f"gpt-relay-{hashlib.sha256(os.fsencode(home.path)).hexdigest()[:8]}"
    argv = (installation.python, "-P", "-m", ENTRY_POINT, str(home.path))
    # Cron and the agents' MCP clients leave out the variables by which a manager is found.
    variables = {**installation.variables, **os.environ}
    return (Launchd if sys.platform == "darwin" else Systemd)(name, argv, variables)


@dataclass(frozen=True)
class _Unit:
    name: str
    argv: tuple[str, ...]
    variables: Mapping[str, str]

    def _run(self, *argv: str) -> str:
        try:
            done = subprocess.run(
                argv,
                env=self.variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=STOP_SECONDS + 10,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Unavailable(f"`{' '.join(argv)}` did not run: {error}.") from None
        if done.returncode:
            said = " ".join(done.stderr.split()).rstrip(".")
            raise Unavailable(f"`{' '.join(argv)}` failed: {said}.")
        return done.stdout.strip()


class Systemd(_Unit):
    @property
    def file(self) -> Path:
        config = self.variables.get("XDG_CONFIG_HOME") or Path.home() / ".config"
        return Path(config, "systemd", "user", f"{self.name}.service")

    def enable(self) -> None:
        unit = UNIT.format(
            name=self.name,
            command=" ".join(map(_quote_for_systemd, self.argv)),
            restart_seconds=RESTART_SECONDS,
            stop_seconds=STOP_SECONDS,
        )
        self._systemctl("show-environment")  # `enable` alone would succeed with no manager running
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.write_bytes(os.fsencode(unit))
        # By its path, since the manager may have another XDG_CONFIG_HOME than this shell.
        self._systemctl("enable", str(self.file))

    def disable(self) -> None:
        try:
            self._systemctl("disable", self.file.name)
        finally:
            self.file.unlink(missing_ok=True)

    def start(self) -> None:
        self._systemctl("start", self.file.name)

    def stop(self) -> None:
        self._systemctl("stop", self.file.name)

    def when(self) -> str:
        with suppress(Unavailable):
            user = str(os.getuid())
            if self._run("loginctl", "show-user", user, "--property=Linger") == "Linger=yes":
                return "It starts at boot."
        return (
            "It starts when you log in, and stops when you log out. "
            "`loginctl enable-linger` makes it run from boot on."
        )

    def _systemctl(self, *arguments: str) -> None:
        self._run("systemctl", "--user", *arguments)


class Launchd(_Unit):
    @property
    def file(self) -> Path:
        return Path.home() / "Library" / "LaunchAgents" / f"{self.name}.plist"

    def enable(self) -> None:
        job = {
            "Label": self.name,
            "ProgramArguments": self.argv,
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ThrottleInterval": RESTART_SECONDS,
            "ExitTimeOut": STOP_SECONDS,
            "SoftResourceLimits": {"NumberOfFiles": 8192},  # the default is 256
            "ProcessType": "Interactive",  # or launchd would throttle the builds' CPU and disk
        }
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.write_bytes(plistlib.dumps(job))

    def disable(self) -> None:
        self.stop()
        self.file.unlink(missing_ok=True)

    def start(self) -> None:
        if not self._is_loaded():
            self._run("launchctl", "bootstrap", self._domain, str(self.file))
        self._run("launchctl", "kickstart", f"{self._domain}/{self.name}")

    def stop(self) -> None:
        if self._is_loaded():
            self._run("launchctl", "bootout", f"{self._domain}/{self.name}")

    def when(self) -> str:
        return "It starts when you log in, and stops when you log out."

    @property
    def _domain(self) -> str:
        return f"gui/{os.getuid()}"

    def _is_loaded(self) -> bool:
        with suppress(Unavailable):
            self._run("launchctl", "print", f"{self._domain}/{self.name}")
            return True
        return False


def _quote_for_systemd(word: str) -> str:
    """See "Quoting" in systemd.syntax(7). The `:` before the command keeps `$` as it is."""
    escapes = {"\\": "\\\\", '"': '\\"', "%": "%%", "\n": "\\n", "\r": "\\r"}
    return f'"{word.translate(str.maketrans(escapes))}"'
