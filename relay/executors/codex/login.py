"""How Codex stores and refreshes a ChatGPT login."""

import base64
import json
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from relay.base.files import locked
from relay.executors.login_files import Document, Tokens


class CodexLoginFormat:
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


def _claims(token: Any) -> Document:
    """A JWT's claims, unverified: the server checks the signature."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        return dict(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    return {}
