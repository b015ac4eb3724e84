"""The files in the home's `stack/` folder, through which commands and the supervisor talk."""

import ipaddress
import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

from pydantic import TypeAdapter

from relay import __version__
from relay.base.files import is_locked, locked, write_atomically
from relay.base.home import Home
from relay.base.settings import Settings
from relay.store.tables import REVISION

LARGEST_LOG = 10_000_000
LOOPBACK = "127.0.0.1"
# Releases may share a version number, so the schema is part of what tells two stacks apart.
STACK_VERSION = f"{__version__}+schema.{REVISION}"


@dataclass(frozen=True)
class Ready:
    """How to reach a stack. Written once its servers answer and its schema is current.

    Add no field: the first release fails on one that it does not know.
    """

    version: str
    database_url: str
    redis_url: str
    watch_port: int = 0
    watch_token: str | None = None

    def applied_to(self, settings: Settings) -> Settings:
        """`settings`, with the URLs of this stack's servers."""
        urls = {"RELAY_DATABASE_URL": self.database_url, "RELAY_REDIS_URL": self.redis_url}
        return Settings.load({**settings.variables(), **urls})

    def serves(self, settings: Settings) -> bool:
        """Whether every server that `settings` names is one that this stack uses."""
        return settings.database_url in (None, self.database_url) and settings.redis_url in (
            None,
            self.redis_url,
        )

    def watches(self, settings: Settings) -> bool:
        """Whether the stack's own Watch is the one that these settings ask for."""
        wanted = (settings.watch_port, settings.watch_token)
        return self.serves(settings) and wanted == (self.watch_port, self.watch_token)


@dataclass(frozen=True)
class CrashLoop:
    """A process of the stack that keeps exiting soon after the supervisor starts it."""

    process: str
    cause: str
    log: str | None
    """None if the stack runs in the foreground, where its processes write to the terminal."""

    def __str__(self) -> str:
        where = f"Its log is {self.log}" if self.log else "See the output of `relay service start`"
        return f"The stack's {self.process} process keeps crashing ({self.cause}). {where}."


_READY, _CRASH_LOOPS = TypeAdapter(Ready), TypeAdapter(list[CrashLoop])


class Layout:
    """The paths of one home's stack, and what they say about its state."""

    def __init__(self, home: Home) -> None:
        self.home, self.folder = home, home.stack
        self.postgres = self.folder / "postgres"
        self.backups = self.folder / "backups"
        self.logs = self.folder / "logs"
        self.start_lock = self.folder / "start.lock"
        """Held to start or stop the stack, or to replace its data."""
        self.use_lock = self.folder / "use.lock"
        """Shared by running commands, so that an idle stack does not stop under one."""
        self.supervisor_lock = self.folder / "supervisor.lock"
        """Held by the supervisor. The file contains its process id."""
        self.children_lock = self.folder / "children.lock"
        """Inherited by every server and worker, so it is free once the last has exited."""
        self.keep_up = self.folder / "stay"
        """Exists if the stack must not stop when idle, as after `relay up`."""
        self.no_runner = self.folder / "no-runner"
        """Exists after `relay up --no-runner`."""
        self.ready_file = home.ready_file
        self.failure_file = self.folder / "failure.txt"
        """Why the supervisor failed, for the command that waits for it."""
        self.notice_file = self.folder / "notice.txt"
        """News of a migration, kept until a command has shown it."""
        self.crashes_file = self.folder / "crashes.json"
        self.keys_problem_file = self.folder / "keys-problem.txt"
        """Exists while the keys of `relay service install` cannot be read or saved."""
        self._progress_file = self.folder / "progress.txt"
        self._progress_lock = self.folder / "progress.lock"

    def is_running(self) -> bool:
        return is_locked(self.supervisor_lock)

    def supervisor_pid(self) -> int:
        return int(self.supervisor_lock.read_text())

    def ready(self) -> Ready | None:
        """None unless the stack is up and has finished starting."""
        with suppress(FileNotFoundError):
            if self.is_running():
                return _READY.validate_json(self.ready_file.read_bytes())
        return None

    def crash_loops(self) -> list[CrashLoop]:
        with suppress(FileNotFoundError):
            if self.is_running():
                return _CRASH_LOOPS.validate_json(self.crashes_file.read_bytes())
        return []

    def keys_problem(self) -> str | None:
        with suppress(FileNotFoundError):
            if self.is_running():
                return self.keys_problem_file.read_text()
        return None

    def record_crash_loops(self, loops: list[CrashLoop]) -> None:
        self.write(self.crashes_file, _CRASH_LOOPS.dump_json(loops).decode())

    @contextmanager
    def long_step(self, description: str) -> Iterator[None]:
        """Mark work whose time grows with the data. Commands show it, and wait without a limit."""
        self.write(self._progress_file, description)
        with locked(self._progress_lock):
            yield

    def current_step(self) -> str | None:
        """The description of the `long_step` that a live process is in."""
        return self._progress_file.read_text() if is_locked(self._progress_lock) else None

    def dashboard(self, path: str = "") -> str | None:
        """The URL of a page of the running stack's Watch."""
        ready = self.ready()
        return http_url(LOOPBACK, ready.watch_port) + path if ready else None

    def write(self, file: Path, text: str) -> None:
        with locked(self.folder / "files.lock"):
            write_atomically(file, text.encode(), 0o600)

    def log_file(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def open_log(self, name: str) -> BinaryIO:
        """Open a process's log for appending. One that has grown too large is set aside first."""
        self.logs.mkdir(exist_ok=True)
        file = self.log_file(name)
        if file.exists() and file.stat().st_size > LARGEST_LOG:
            file.replace(file.with_suffix(".old"))
        return file.open("ab")

    def mark_ready(self, ready: Ready) -> None:
        self.write(self.ready_file, json.dumps(asdict(ready)))

    def password(self) -> str:
        """The password of the embedded servers, which is made on first use."""
        file = self.folder / "password"
        if not file.exists():
            self.write(file, secrets.token_hex(24))
        return file.read_text()

    def socket_folder(self) -> Path:
        """A private folder for the servers' sockets. The home's path may be too long for one."""
        note = self.folder / "sockets"
        folder = Path(note.read_text()) if note.exists() else None
        if folder is None or not _is_own_folder(folder):
            folder = Path(tempfile.mkdtemp(prefix="relay-", dir="/tmp"))
            self.write(note, str(folder))
        return folder


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def http_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def _is_own_folder(folder: Path) -> bool:
    return not folder.is_symlink() and folder.is_dir() and folder.stat().st_uid == os.getuid()
