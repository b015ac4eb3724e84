"""Bytes that belong to a workflow or a conversation: `artifact://<owner>/<sha256>`."""

import hashlib

from sqlalchemy import Connection, select

from relay.base.errors import NotFound
from relay.store.tables import artifacts, owners

SCHEME = "artifact://"
# Stored exactly, secrets and all, so no view serves them.
PRIVATE_KINDS = {"contract", "session", "prompt", "attachment", "answer", "webhook"}


class Pruned(NotFound):
    code = "pruned"


def named(owner: str, sha256: str) -> str:
    """The `artifact://` reference for this hash."""
    return f"{SCHEME}{owner}/{sha256}"


def reference(owner: str, data: bytes) -> str:
    return named(owner, hashlib.sha256(data).hexdigest())


def get(connection: Connection, name: str, *, private: bool = False) -> bytes:
    owner, _, sha256 = name.removeprefix(SCHEME).partition("/")
    query = select(artifacts.c.data).where(artifacts.c.owner == owner, artifacts.c.sha256 == sha256)
    data: bytes | None = connection.scalar(query if private else query.where(~artifacts.c.private))
    if data is None:
        check_kept(connection, owner)
        raise NotFound(f"There is no artifact to show at {name}.")
    return data


def check_kept(connection: Connection, owner: str) -> None:
    """Raise Pruned if retention has removed this owner's files."""
    if when := connection.scalar(select(owners.c.pruned_at).where(owners.c.id == owner)):
        raise Pruned(
            f"{owner} was pruned on {when:%Y-%m-%d}: its record is kept, but its files are gone. "
            "RELAY_KEEP_DAYS sets how long they stay."
        )
