"""The stack's files, which are all that commands and the supervisor share."""

import ipaddress
import json
import os
import secrets
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

from relay.base.files import is_locked, locked, write_atomically
from relay.base.home import Home
from relay.base.settings import Settings

LARGEST_LOG = 10_000_000
LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Ready:
    """Written by the supervisor once the servers answer and the schema is current."""

    version: str
    database_url: str
    redis_url: str
    watch_port: int = 0
    watch_token: str | None = None

    def applied_to(self, settings: Settings) -> Settings:
        urls = {"RELAY_DATABASE_URL": self.database_url, "RELAY_REDIS_URL": self.redis_url}
        return Settings.load({**settings.variables(), **urls})

    def serves(self, settings: Settings) -> bool:
        return settings.database_url in (None, self.database_url) and settings.redis_url in (
            None,
            self.redis_url,
        )

    def watches(self, settings: Settings) -> bool:
        """Whether the stack's own Watch is the one that these settings ask for."""
        wanted = (settings.watch_port, settings.watch_token)
        return self.serves(settings) and wanted == (self.watch_port, self.watch_token)


class Layout:
    def __init__(self, home: Home) -> None:
        self.home, self.folder = home, home.stack
        self.postgres = self.folder / "postgres"
        self.logs = self.folder / "logs"
        self.starting = self.folder / "start.lock"
        """Held to start or stop the stack."""
        self.using = self.folder / "use.lock"
        """Shared by running commands, so that the stack does not stop by itself under one."""
        self.running = self.folder / "supervisor.lock"
        """Held by the supervisor, and holding its process id."""
        self.children = self.folder / "children.lock"
        """Inherited by all that the supervisor starts, so it is free once the last has gone."""
        self.stay = self.folder / "stay"
        """Present when a person started the stack, which then never stops by itself."""
        self.no_runner = self.folder / "no-runner"
        self.ready_file = self.folder / "ready.json"
        self.failure = self.folder / "failure.txt"

    def is_running(self) -> bool:
        return is_locked(self.running)

    def ready(self) -> Ready | None:
        try:
            return Ready(**json.loads(self.ready_file.read_bytes())) if self.is_running() else None
        except FileNotFoundError:
            return None

    def dashboard(self, path: str = "") -> str | None:
        ready = self.ready()
        return http_url(LOOPBACK, ready.watch_port) + path if ready else None

    def write(self, file: Path, text: str) -> None:
        with locked(self.folder / "files.lock"):
            write_atomically(file, text.encode(), 0o600)

    def open_log(self, name: str) -> BinaryIO:
        self.logs.mkdir(exist_ok=True)
        file = self.logs / f"{name}.log"
        if file.exists() and file.stat().st_size > LARGEST_LOG:
            file.replace(file.with_suffix(".old"))
        return file.open("ab")

    def mark_ready(self, ready: Ready) -> None:
        self.write(self.ready_file, json.dumps(asdict(ready)))

    def password(self) -> str:
        file = self.folder / "password"
        if not file.exists():
            self.write(file, secrets.token_hex(24))
        return file.read_text()

    def socket_folder(self) -> Path:
        """Private, and not in the home, whose path may be too long for a socket."""
        note = self.folder / "sockets"
        folder = Path(note.read_text()) if note.exists() else None
        if folder is None or not _is_ours(folder):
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


def _is_ours(folder: Path) -> bool:
    return not folder.is_symlink() and folder.is_dir() and folder.stat().st_uid == os.getuid()
