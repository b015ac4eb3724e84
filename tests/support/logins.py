"""Dummy subscription logins, and a server that stands in for their vendor.

with Vendor("codex", folder, script) as vendor:    # writes the login into `folder`
    vendor.variables                               # what makes Relay use it, and no real host
"""

import base64
import io
import json
import os
import threading
import time
import uuid

from tests.support.model_server import Handler, ModelServer
from tests.support.things import CLAUDE, CODEX

ACCOUNT = "dummy-account"
OWNER = {
    "https://api.openai.com/auth": {"chatgpt_user_id": "dummy-user", "chatgpt_account_id": ACCOUNT}
}
FILES = {"codex": "auth.json", "claude": ".credentials.json"}
PATHS = {
    "codex": ("/backend-api/codex/responses", "/oauth/token"),
    "claude": ("/v1/messages", "/v1/oauth/token"),
}
SPENT = {"codex": (401, {"code": "refresh_token_reused"}), "claude": (400, "invalid_grant")}
SCOPES = ["user:inference", "user:profile"]


def jwt(**claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "unsigned"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


class VendorHandler(Handler):
    def do_GET(self):
        if self.path == "/backend-api/wham/accounts/check":
            region = {"workspace_backend_origin": "https://us.chatgpt.com"}
            account = {"id": ACCOUNT, "account_routing_override": "us", **region}
            return self.reply(200, "application/json", json.dumps({"accounts": [account]}), {})
        # 426 makes Codex give up on a WebSocket at once.
        return self.fail({"status": 426 if "sec-websocket-key" in self.headers else 404})

    def do_POST(self):
        vendor, (model_path, refresh_path) = self.server, PATHS[self.server.agent]
        if self.path == refresh_path:
            return self.refresh(json.loads(self.body()))
        shown = self.headers["authorization"]
        if self.path.partition("?")[0] != model_path or shown != f"Bearer {vendor.access}":
            self.body()
            return self.fail({"status": 401, "message": f"Refused: {shown}"})
        if self.headers["content-encoding"] == "zstd":  # which Python cannot read
            self.body()
            self.rfile = io.BytesIO(b'{"stream": true}')
        return super().do_POST()

    def refresh(self, request):
        vendor, (status, error) = self.server, SPENT[self.server.agent]
        with vendor.lock:
            vendor.refreshes.append(request)
            works = request["refresh_token"] == vendor.refresh
            answer = vendor.rotate() if works else {"error": error}
        vendor.may_answer.wait()
        return self.reply(200 if works else status, "application/json", json.dumps(answer), {})

    def body(self):
        return self.rfile.read(int(self.headers["content-length"]))

    def send_header(self, name, value):
        if (self.server.agent, value) != ("codex", "text/event-stream"):  # as ChatGPT's does
            super().send_header(name, value)


class Vendor(ModelServer):
    """Takes only the newest access token, and each refresh token once."""

    def __init__(self, agent, folder, script=(), *, expires_in=3600):
        super().__init__(script)
        self.RequestHandlerClass = VendorHandler
        self.agent, self.file = agent, folder / FILES[agent]
        self.refreshes, self.issued = [], []
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.variables = {
            {"codex": "CODEX_HOME", "claude": "CLAUDE_CONFIG_DIR"}[agent]: str(folder),
            f"RELAY_{agent.upper()}_LOGIN_ORIGIN": self.url,
            "RELAY_CODEX_BIN": CODEX,
            "RELAY_CLAUDE_BIN": CLAUDE,
        }
        folder.mkdir(parents=True, exist_ok=True)
        self.sign_in(expires_in)

    def rotate(self, expires_in=3600):
        self.access = jwt(exp=int(time.time() + expires_in), jti=uuid.uuid4().hex, **OWNER)
        self.refresh = f"dummy-refresh-{uuid.uuid4().hex}"
        self.issued += [self.access, self.refresh]
        tokens = {"access_token": self.access, "refresh_token": self.refresh}
        return {**tokens, "expires_in": expires_in, "scope": " ".join(SCOPES)}

    def sign_in(self, expires_in=3600):
        """What the user's own program left, a minute ago, after a login or a refresh."""
        self.rotate(expires_in)
        if self.agent == "codex":
            tokens = {"access_token": self.access, "refresh_token": self.refresh}
            tokens |= {"id_token": jwt(**OWNER), "account_id": ACCOUNT}
            login = {"auth_mode": "chatgpt", "tokens": tokens}
            login["last_refresh"] = "2026-01-01T00:00:00Z"
        else:
            tokens = {"accessToken": self.access, "refreshToken": self.refresh}
            tokens |= {"scopes": SCOPES, "subscriptionType": "max"}
            login = {"claudeAiOauth": {**tokens, "expiresAt": int(time.time() + expires_in) * 1000}}
        self.file.write_text(json.dumps(login))
        os.utime(self.file, (time.time() - 60,) * 2)

    def is_signed_in(self):
        return all(token in self.file.read_text() for token in (self.access, self.refresh))

    def tokens_in(self, text):
        return [token for token in self.issued if token in text]
