"""Relay's home: the local stack's data, this machine's identity, and caches."""

import hashlib
import json
import re
import secrets
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from relay.base.files import locked, write_atomically

PARTS = ("stack", "machine", "cache")


@dataclass(frozen=True)
class Home:
    path: Path

    @cached_property
    def stack(self) -> Path:
        """The embedded servers' data, locks and logs."""
        return self._private("stack")

    @property
    def ready_file(self) -> Path:
        """Holds the ports of the stack, while that is up."""
        return self.path / "stack" / "ready.json"

    @cached_property
    def machine(self) -> Path:
        """The folder for this machine's id, its signing key and the journals of its deliveries."""
        return self._private("machine")

    @property
    def cache(self) -> Path:
        """Object stores and copies. Everything here can be rebuilt from Postgres."""
        return self._private("cache")

    @property
    def checkouts(self) -> Path:
        """Where `relay checkout` puts a worktree by default. Relay never removes one."""
        return self._private("checkouts")

    @cached_property
    def machine_id(self) -> str:
        file = self.machine / "id"
        with locked(self.machine / "id.lock"):
            if not file.exists():
                write_atomically(file, secrets.token_hex(8).encode())
            return file.read_text()

    @property
    def machine_name(self) -> str:
        host = re.sub(r"[^\w.-]", "", socket.gethostname()).lstrip(".-")[:50] or "host"
        return f"{host}-{self.machine_id[:6]}"

    @cached_property
    def signing_key_file(self) -> Path:
        return self.path / "machine" / "signing" / "key.pem"

    def pulse_file(self, role: str) -> Path:
        """Where a worker in this role writes its process id, every few seconds while it works."""
        return self.machine / f"{role}.pulse"

    @cached_property
    def variables_file(self) -> Path:
        return self.path / "stack" / "variables.json"

    def variables(self) -> dict[str, str]:
        """The environment variables that commands have passed to the running stack."""
        try:
            return dict(json.loads(self.variables_file.read_bytes()))
        except FileNotFoundError:
            return {}

    def variables_digest(self) -> str:
        """A hash of `variables`.

        Runners announce it, so a command can tell when they have its variables.
        """
        return hashlib.sha256(json.dumps(self.variables(), sort_keys=True).encode()).hexdigest()

    def hand_over(self, variables: Mapping[str, str], *, keep: bool = False) -> None:
        """Add variables for the running stack. Unless `keep`, they replace those that it has."""
        with locked(self.stack / "files.lock"):
            known = self.variables()
            merged = {**variables, **known} if keep else {**known, **variables}
            if merged != known:
                write_atomically(self.variables_file, json.dumps(merged).encode(), 0o600)

    def _private(self, name: str) -> Path:
        folder = self.path / name
        if not (folder / ".gitignore").exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")  # a home may lie inside a repository
        return folder
