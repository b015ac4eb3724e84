"""The tokens with which a browser acts for a person. Only hashes of them are stored.

`relay open` stores a one-time code. The first browser to present it gets the token, which is good
only at the server process that gave it out.
"""

import hashlib
import secrets
from dataclasses import dataclass, fields
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, Connection, delete, exists, func, insert, or_, select, update

from relay.store.tables import browser_tokens as table

CODE_LIFETIME = timedelta(minutes=5)
CODE_IS_FRESH = table.c.created_at > func.now() - CODE_LIFETIME
IS_LIVE = (table.c.expires_at > func.now()) & or_(table.c.sha256.is_not(None), CODE_IS_FRESH)


@dataclass(frozen=True)
class Token:
    id: str
    person: str
    machine: str
    """The id of the home in which `relay open` ran."""
    browser: str | None
    """The User-Agent that presented the code. None until one has."""
    created_at: datetime
    used_at: datetime
    expires_at: datetime


COLUMNS = [table.c[field.name] for field in fields(Token)]


def issue(
    connection: Connection, person: str, machine: str, lifetime: timedelta
) -> tuple[Token, str]:
    """Return a new token's record and its one-time code."""
    connection.execute(delete(table).where(~IS_LIVE))
    code = secrets.token_urlsafe(18)
    row = insert(table).values(
        id=secrets.token_hex(4),
        person=person,
        machine=machine,
        code_sha256=_hashed(code),
        expires_at=func.now() + lifetime,
    )
    return Token(*connection.execute(row.returning(*COLUMNS)).one()), code


def redeem(connection: Connection, code: str, server: str, browser: str, held: str) -> str | None:
    """Exchange a code for its token, which replaces the one that the browser `held`.

    A code that two browsers present has leaked, so the first one's token is revoked.
    """
    secret, has_code = secrets.token_urlsafe(32), table.c.code_sha256 == _hashed(code)
    unused = update(table).where(has_code, IS_LIVE, table.c.sha256.is_(None))
    given = unused.values(sha256=_hashed(secret, server), browser=browser, used_at=func.now())
    if connection.execute(given).rowcount:
        connection.execute(delete(table).where(table.c.sha256 == _hashed(held, server)))
        return secret
    is_held = table.c.sha256 == _hashed(held, server)
    if connection.scalar(select(exists().where(has_code, is_held, IS_LIVE))):
        return held
    connection.execute(delete(table).where(has_code, CODE_IS_FRESH))
    return None


def use(connection: Connection, secret: str, server: str) -> Token | None:
    """Return the live token that this server gave out, and note that it was used."""
    used = update(table).where(table.c.sha256 == _hashed(secret, server), IS_LIVE)
    row = connection.execute(used.values(used_at=func.now()).returning(*COLUMNS)).first()
    return Token(*row) if row else None


def listed(connection: Connection) -> list[Token]:
    query = select(*COLUMNS).where(IS_LIVE).order_by(table.c.created_at)
    return [Token(*row) for row in connection.execute(query)]


def revoke(connection: Connection, token_id: str) -> list[Token]:
    return _deleted(connection, table.c.id == token_id)


def revoke_all(connection: Connection, person: str) -> list[Token]:
    return _deleted(connection, table.c.person == person)


def used_within(connection: Connection, seconds: float) -> bool:
    recently = table.c.used_at > func.now() - timedelta(seconds=seconds)
    return bool(connection.scalar(select(exists().where(recently))))


def _deleted(connection: Connection, condition: ColumnElement[bool]) -> list[Token]:
    rows = connection.execute(delete(table).where(condition, IS_LIVE).returning(*COLUMNS))
    return [Token(*row) for row in rows]


def _hashed(secret: str, server: str = "") -> str:
    """Secrets are long and random, so they need neither a salt nor a slow hash."""
    return hashlib.sha256(f"{server}:{secret}".encode(errors="backslashreplace")).hexdigest()
