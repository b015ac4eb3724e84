"""Reads the file in which an agent program keeps its subscription login."""

import json
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

HEADER_VALUE = re.compile(r"[!-~]+")
Document = dict[str, Any]


@dataclass(frozen=True)
class Tokens:
    access: str = field(repr=False)
    refresh: str | None = field(default=None, repr=False)
    expires_at: float | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    """Sent with the access token on every call."""
    plan: str | None = None


class LoginFormat(Protocol):
    """One program's login file. The refresh process builds it again, with no arguments."""

    program: str
    sign_in: str
    """The command with which the user signs in."""
    file_name: str
    model_url: str
    refresh_url: str

    def tokens(self, document: Document) -> Tokens | None:
        """None if this is no subscription login. A malformed one may raise."""

    def refresh_request(self, document: Document) -> Document: ...

    def update(self, document: Document, answer: Document) -> None:
        """Copy the new tokens from the server's `answer` into `document`, and keep the rest."""

    def refreshing(self, folder: Path) -> AbstractContextManager[object]:
        """The lock that the program holds while it uses a refresh token."""

    def writing(self, folder: Path) -> AbstractContextManager[object]:
        """The lock that the program holds while it changes the file."""


def read(form: LoginFormat, file: Path) -> tuple[Document, Tokens] | None:
    """None unless the file holds a subscription login."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        document = json.loads(file.read_bytes())
        tokens = form.tokens(document)
        if tokens and all(map(HEADER_VALUE.fullmatch, (tokens.access, *tokens.headers.values()))):
            return document, tokens
    return None
