"""Dummy subscription logins, and a server that stands in for their vendor.

with Vendor("codex", folder, script) as vendor:    # writes the login into `folder`
    vendor.variables                               # what makes Relay use it, and no real host
"""

import base64
import json
import threading
import time
import uuid

from tests.support.model_server import Handler, ModelServer
from tests.support.things import CLAUDE, CODEX

ACCOUNT = "dummy-account"
FILES = {"codex": "auth.json", "claude": ".credentials.json"}
PATHS = {
    "codex": ("/backend-api/codex/responses", "/oauth/token"),
    "claude": ("/v1/messages", "/v1/oauth/token"),
}


def jwt(**claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "unsigned"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


class VendorHandler(Handler):
    def do_POST(self):
        vendor, (model_path, refresh_path) = self.server, PATHS[self.server.agent]
        if self.path == refresh_path:
            return self.refresh(json.loads(self.body()))
        shown = self.headers["authorization"]
        if self.path.partition("?")[0] != model_path or shown != f"Bearer {vendor.access}":
            self.body()
            vendor.refused.append(shown)
            return self.fail({"status": 401, "message": f"Refused: {shown}"})
        return super().do_POST()

    def refresh(self, request):
        vendor = self.server
        with vendor.lock:
            vendor.refreshes.append(request)
            if vendor.refresh_status:
                return self.fail({"status": vendor.refresh_status})
            works = request["refresh_token"] == vendor.refresh
            answer = vendor.rotate() if works else {"error": "invalid_grant"}
        vendor.may_answer.wait()
        return self.reply(200 if works else 400, "application/json", json.dumps(answer), {})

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
        self.refreshes, self.refused, self.refresh_status = [], [], None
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
        self.access = jwt(exp=int(time.time() + expires_in), jti=uuid.uuid4().hex)
        self.refresh = f"dummy-refresh-{uuid.uuid4().hex}"
        tokens = {"access_token": self.access, "refresh_token": self.refresh}
        return {**tokens, "expires_in": expires_in}

    def sign_in(self, expires_in=3600):
        """What the user's own program leaves after a login, or a refresh."""
        self.rotate(expires_in)
        if self.agent == "codex":
            tokens = {"access_token": self.access, "refresh_token": self.refresh}
            tokens |= {"id_token": jwt(email="user@example.com"), "account_id": ACCOUNT}
            login = {"auth_mode": "chatgpt", "tokens": tokens}
            login["last_refresh"] = "2026-01-01T00:00:00Z"
        else:
            tokens = {"accessToken": self.access, "refreshToken": self.refresh}
            tokens |= {"scopes": ["user:inference", "user:profile"], "subscriptionType": "max"}
            login = {"claudeAiOauth": {**tokens, "expiresAt": int(time.time() + expires_in) * 1000}}
        self.file.write_text(json.dumps({**login, "unrelated": "kept"}))

    def is_signed_in(self):
        return all(token in self.file.read_text() for token in (self.access, self.refresh))
