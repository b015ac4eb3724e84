"""Bytes that belong to a workflow or a conversation: `artifact://<owner>/<sha256>`."""

import hashlib
import mmap
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import ColumnElement, Connection, LargeBinary, func, select

from relay.base import limits
from relay.base.errors import NotFound
from relay.store.tables import artifacts, owners

SCHEME = "artifact://"
# Stored exactly, secrets and all, so no view serves them.
PRIVATE_KINDS = {"contract", "session", "prompt", "attachment", "answer", "webhook"}
READ_AT_ONCE = 16 * limits.MIB


class Pruned(NotFound):
    code = "pruned"


def named(owner: str, sha256: str) -> str:
    """The `artifact://` reference for this hash."""
    return f"{SCHEME}{owner}/{sha256}"


def keys(name: str) -> dict[str, str]:
    """The reverse of `named`."""
    owner, _, sha256 = name.removeprefix(SCHEME).partition("/")
    return {"owner": owner, "sha256": sha256}


def reference(owner: str, data: bytes) -> str:
    return named(owner, hashlib.sha256(data).hexdigest())


def get(connection: Connection, name: str, *, private: bool = False) -> bytes:
    data: bytes = _select(connection, name, artifacts.c.data, private=private)
    return data


def kind(connection: Connection, name: str) -> str:
    return str(_select(connection, name, artifacts.c.kind))


def size(connection: Connection, name: str) -> int:
    return int(_select(connection, name, func.octet_length(artifacts.c.data)))


def read(connection: Connection, name: str, start: int, end: int) -> bytes:
    part = func.substr(artifacts.c.data, start + 1, end - start, type_=LargeBinary)
    data: bytes = _select(connection, name, part)
    return data


@contextmanager
def mapped(connection: Connection, name: str) -> Iterator[bytes | mmap.mmap]:
    """The whole artifact. A large one is mapped from a file without a name, to spare memory."""
    if (total := size(connection, name)) <= READ_AT_ONCE:
        yield get(connection, name)
        return
    with tempfile.TemporaryFile() as file:
        for start in range(0, total, READ_AT_ONCE):
            file.write(read(connection, name, start, start + READ_AT_ONCE))
        file.flush()
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data


def check_kept(connection: Connection, owner: str) -> None:
    """Raise Pruned if retention has removed this owner's files."""
    if when := connection.scalar(select(owners.c.pruned_at).where(owners.c.id == owner)):
        raise Pruned(
            f"{owner} was pruned on {when:%Y-%m-%d}: its record is kept, but its files are gone. "
            "RELAY_KEEP_DAYS sets how long they stay."
        )


def _select(
    connection: Connection, name: str, column: ColumnElement[Any], *, private: bool = False
) -> Any:
    query = select(column).select_from(artifacts).filter_by(**keys(name))
    found = connection.scalar(query if private else query.where(~artifacts.c.private))
    if found is None:
        check_kept(connection, keys(name)["owner"])
        raise NotFound(f"There is no artifact to show at {name}.")
    return found
