"""How Claude Code stores and refreshes a subscription login."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from relay.base.errors import TryLater
from relay.executors.login_files import Document, Tokens

LOCK_TIMEOUT_SECONDS = 75


class ClaudeLoginFormat:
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


def _milliseconds_after(seconds: Any) -> int | None:
    return int((time.time() + seconds) * 1000) if isinstance(seconds, int | float) else None


@contextmanager
def _folder_lock(path: Path, stale_seconds: float) -> Iterator[None]:
    """Lock as Claude Code does: create a folder, and keep its modification time fresh."""
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while not _try_lock(path, stale_seconds):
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


def _try_lock(path: Path, stale_seconds: float) -> bool:
    with suppress(FileNotFoundError):
        if time.time() - path.stat().st_mtime > stale_seconds:
            path.rmdir()
    with suppress(FileExistsError):
        path.mkdir()
        return True
    return False
