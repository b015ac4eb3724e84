"""The files in which Codex and Claude Code keep a login, and the locks that they take on them."""

import base64
import json
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol

from relay.base.errors import TryLater
from relay.base.files import locked

FIT_FOR_A_HEADER = re.compile(r"[!-~]+")
LOCK_PATIENCE = 75
Document = dict[str, Any]


@dataclass(frozen=True)
class Tokens:
    access: str = field(repr=False)
    refresh: str | None = field(default=None, repr=False)
    expires_at: float | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    """What goes with the access token on every call."""
    plan: str | None = None


class Format(Protocol):
    program: str
    sign_in: str
    file_name: str
    model_url: str
    refresh_url: str

    def tokens(self, document: Document) -> Tokens | None:
        """None if this is no subscription login. A malformed one may raise."""

    def refresh_request(self, document: Document) -> Document: ...

    def update(self, document: Document, answer: Document) -> None:
        """Put in the server's answer to a refresh, and leave all else as it is."""

    def refreshing(self, folder: Path) -> AbstractContextManager[object]:
        """The lock that the program holds while it spends a refresh token."""

    def writing(self, folder: Path) -> AbstractContextManager[object]:
        """The lock that it holds while it changes the file."""


class CodexFormat:
    program = "Codex"
    sign_in = "codex login"
    file_name = "auth.json"
    model_url = "https://chatgpt.com/backend-api/codex"
    refresh_url = "https://auth.openai.com/oauth/token"
    client_id = "app_EMoamEEZ73f0CkXaXp7hrann"

    def tokens(self, document: Document) -> Tokens | None:
        mode = document.get("auth_mode") or ("key" if document.get("OPENAI_API_KEY") else "chatgpt")
        if mode != "chatgpt":
            return None
        saved = document["tokens"]
        claims = _claims(saved.get("id_token")).get("https://api.openai.com/auth", {})
        headers = {}
        if account := saved.get("account_id") or claims.get("chatgpt_account_id"):
            headers["chatgpt-account-id"] = account
        if claims.get("chatgpt_account_is_fedramp"):
            headers["x-openai-fedramp"] = "true"
        expiry = _claims(saved["access_token"]).get("exp")
        expires_at = float(expiry) if expiry else None
        return Tokens(saved["access_token"], saved.get("refresh_token"), expires_at, headers)

    def refresh_request(self, document: Document) -> Document:
        return {"client_id": self.client_id}

    def update(self, document: Document, answer: Document) -> None:
        names = ("id_token", "access_token", "refresh_token")
        document["tokens"].update({name: answer[name] for name in names if answer.get(name)})
        document["last_refresh"] = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

    def refreshing(self, folder: Path) -> AbstractContextManager[object]:
        return nullcontext()

    def writing(self, folder: Path) -> AbstractContextManager[object]:
        return locked(folder / "auth.json.lock")


class ClaudeFormat:
    program = "Claude Code"
    sign_in = "claude /login"
    file_name = ".credentials.json"
    model_url = "https://api.anthropic.com"
    refresh_url = "https://platform.claude.com/v1/oauth/token"
    client_id = "9d1c250a-e61b-44d9-88ed-5944d1962f5e"

    def tokens(self, document: Document) -> Tokens | None:
        saved = document["claudeAiOauth"]
        if "user:inference" not in saved["scopes"]:  # a Console login, which pays by a key
            return None
        expires_at = saved["expiresAt"] / 1000 if saved.get("expiresAt") else None
        plan = str(saved.get("subscriptionType") or "") or None
        return Tokens(saved["accessToken"], saved.get("refreshToken"), expires_at, plan=plan)

    def refresh_request(self, document: Document) -> Document:
        saved = document["claudeAiOauth"]
        client_id = saved.get("clientId") or self.client_id
        return {"client_id": client_id, "scope": " ".join(saved["scopes"])}

    def update(self, document: Document, answer: Document) -> None:
        saved = document["claudeAiOauth"]
        saved["accessToken"] = answer["access_token"]
        saved["refreshToken"] = answer.get("refresh_token") or saved["refreshToken"]
        saved["expiresAt"] = _milliseconds_after(answer.get("expires_in"))
        if expiry := _milliseconds_after(answer.get("refresh_token_expires_in")):
            saved["refreshTokenExpiresAt"] = expiry

    def refreshing(self, folder: Path) -> AbstractContextManager[object]:
        return _folder_lock(folder / ".oauth_refresh.lock", stale_seconds=60)

    def writing(self, folder: Path) -> AbstractContextManager[object]:
        return _folder_lock(folder / ".storage-write.lock", stale_seconds=15)


FORMATS: Mapping[str, Format] = {"codex": CodexFormat(), "claude": ClaudeFormat()}


def read(form: Format, file: Path) -> tuple[Document, Tokens] | None:
    """None unless the file holds a subscription login."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        document = json.loads(file.read_bytes())
        tokens = form.tokens(document)
        if tokens and all(
            map(FIT_FOR_A_HEADER.fullmatch, (tokens.access, *tokens.headers.values()))
        ):
            return document, tokens
    return None


def _claims(token: Any) -> Document:
    """What a JWT says of itself. The server is the one to check it."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        return dict(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    return {}


def _milliseconds_after(seconds: Any) -> int | None:
    return int((time.time() + seconds) * 1000) if isinstance(seconds, int | float) else None


@contextmanager
def _folder_lock(path: Path, stale_seconds: float) -> Iterator[None]:
    """Claude Code's kind of lock: a folder, which its holder keeps touching."""
    deadline = time.monotonic() + LOCK_PATIENCE
    while not _take(path, stale_seconds):
        if time.monotonic() > deadline:
            raise TryLater(f"Another program keeps holding {path}.")
        time.sleep(0.1)
    released = threading.Event()

    def touch() -> None:
        with suppress(OSError):
            while not released.wait(2):
                os.utime(path)

    threading.Thread(target=touch, daemon=True).start()
    try:
        yield
    finally:
        released.set()
        with suppress(OSError):
            path.rmdir()


def _take(path: Path, stale_seconds: float) -> bool:
    with suppress(FileNotFoundError):
        if time.time() - path.stat().st_mtime > stale_seconds:
            path.rmdir()
    with suppress(FileExistsError):
        path.mkdir()
        return True
    return False
