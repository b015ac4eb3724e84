"""What `relay service install` recorded in a home."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from relay.base import documents
from relay.base.files import write_atomically
from relay.base.home import Home

KeyStore = Literal["file", "keyring"]


class Installation(BaseModel, frozen=True):
    python: str
    """The interpreter that the unit runs."""
    variables: dict[str, str]
    """The environment that the stack starts with. Keys are not among them."""
    key_store: KeyStore
    runner: bool

    @property
    def runs_this_relay(self) -> bool:
        """`python` and `python3` of one virtual environment are the same."""
        return Path(self.python).parent == Path(sys.executable).parent

    def write(self, home: Home) -> None:
        folder_of(home).mkdir(mode=0o700, exist_ok=True)
        write_atomically(_file(home), documents.to_json(self.model_dump()), 0o600)


def installed(home: Home) -> Installation | None:
    file = _file(home)
    with suppress(FileNotFoundError):
        document = documents.parse_json(file.read_bytes(), str(file))
        return documents.validate(Installation, document, str(file))
    return None


def folder_of(home: Home) -> Path:
    """Holds the record and, unless they are in the keyring, the keys."""
    return home.machine / "service"


def _file(home: Home) -> Path:
    return folder_of(home) / "installation.json"
