"""A stand-in for Chrome Bridge with a chat page behind it. `stand_in` sets one up.

As in the real one, a small command hands each request to a server on loopback.
"""

import ast
import json
import shlex
import socketserver
import sys
import threading
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

SITE = "https://chat.test"
TOKEN = "dummy-bridge-token"
PNG = b"\x89PNG\r\n\x1a\n a screenshot"
COPY = '<button data-testid="copy-turn-action-button">Copy</button>'
# A turn runs this some twenty times, and importing `json` or `socket` would triple its cost.
COMMAND = """
import _socket, sys
port, *argv = sys.argv[1:]
connection = _socket.socket()
if connection.connect_ex(("127.0.0.1", int(port))):
    if argv[0] == "ready":
        print('{"ready": false, "reason": "browser unavailable"}')
        sys.exit(1)
    print("Error: browser unavailable.", file=sys.stderr)
    sys.exit(111)
connection.sendall(repr(argv).encode() + b"\\n")
reply = b"".join(iter(lambda: connection.recv(65536), b"")).decode()
print(reply)
sys.exit('"success": false' in reply or '"ready": false' in reply)
"""


@dataclass
class Frame:
    """What one look at the page shows of an answer. The last frame stays."""

    html: str
    stop: bool = False
    copy: bool = True


def writing(text):
    return Frame(f"<p>{escape(text)}</p>", stop=True, copy=False)


def written(text):
    return Frame(f"<p>{escape(text)}</p>")


@dataclass
class Tab:
    url: str
    draft: str = ""
    files: dict = field(default_factory=dict)
    busy_looks: int = 0
    """For so many looks, an upload disables the send button."""
    empty_looks: int = 0
    """For so many looks, the history has not loaded."""


@dataclass
class Browser:
    answers: list
    variables: dict = field(default_factory=dict)
    sessions: dict = field(default_factory=dict)
    tabs: dict = field(default_factory=dict)
    chats: dict = field(default_factory=dict)
    """By URL, the frames that each answer has still to show."""
    sent: list = field(default_factory=list)
    """Each prompt, with its files by base name."""
    commands: list = field(default_factory=list)
    failures: dict = field(default_factory=dict)
    """A reply to give in place of a command's own; under "*", of every command's."""
    logged_in: bool = True
    last_tab: int = 0

    def restart(self):
        self.sessions.clear()
        self.tabs.clear()

    def handle(self, request):
        if "argv" in request:
            self.commands.append(request["argv"])
            name, *arguments = request["argv"]
        elif request["token"] != TOKEN:
            return {"success": False, "error": "unauthorized"}
        else:
            name = request["action"]
            arguments = [request["payload"][key] for key in ("tabId", "selector", "text")]
        failure = self.failures.get(name) or self.failures.get("*")
        if name == "ready":
            endpoint = f"127.0.0.1:{self.variables['BRIDGE_PORT']}"
            reason = failure and failure["error"]
            return {"ready": not failure, "endpoint": endpoint, "reason": reason}
        if failure:
            return {"success": False, **failure}
        if name == "getTabs":
            tabs = [{"id": id, "url": t.url, "status": "complete"} for id, t in self.tabs.items()]
            return {"success": True, "result": tabs}
        if name == "taskSession":
            return self.session(*arguments)
        if not (tab := self.tabs.get(int(arguments[0]))):
            return {"success": False, "error": "policy denied: tab origin unresolved"}
        return {"success": True, "result": getattr(self, name)(tab, *arguments[1:]) or {}}

    def session(self, verb, id, value=None):
        if verb == "create":
            name, id = id, str(uuid.uuid4())
            self.sessions[id] = {"sessionId": id, "name": name, "state": "working", "tabIds": []}
        if not (session := self.sessions.get(id)):
            return {"success": False, "error": "unknown task session"}
        tabs = session["tabIds"] = [tab for tab in session["tabIds"] if tab in self.tabs]
        if verb == "navigate":
            if not tabs:
                self.last_tab += 1
                tabs.append(self.last_tab)
            self.tabs[tabs[0]] = Tab(value, empty_looks=3 if value in self.chats else 0)
            return {"success": True, "result": {"sessionId": id, "tabId": tabs[0]}}
        if verb == "state":
            session["state"] = value
        if verb == "close":
            for tab in self.sessions.pop(id)["tabIds"]:
                del self.tabs[tab]
        return {"success": True, "result": session}

    def uploadFile(self, tab, selector, *paths):
        tab.files |= {Path(path).name: Path(path).read_bytes() for path in paths}
        tab.busy_looks = 3

    def fill(self, tab, selector, text):
        tab.draft = text

    def click(self, tab, selector):
        if "stop-button" in selector:
            frames = self.chats[tab.url][-1]
            frames[:] = [Frame(frames[0].html)]
        elif not tab.busy_looks:
            if tab.url not in self.chats:
                tab.url = f"{SITE}/c/{uuid.uuid4()}"
            answer = self.answers[min(len(self.sent), len(self.answers) - 1)]
            frames = [written(answer)] if isinstance(answer, str) else list(answer)
            self.chats.setdefault(tab.url, []).append(frames)
            self.sent.append((tab.draft, tab.files))
            tab.draft, tab.files = "", {}

    def screenshot(self, tab, path):
        Path(path).write_bytes(PNG)

    def getHTML(self, tab, path):
        parts = [] if self.logged_in else ['<button data-testid="login-button">Log in</button>']
        frame = None
        for frames in [] if tab.empty_looks else self.chats.get(tab.url, []):
            parts.append(f'<div data-message-author-role="user">A prompt.</div>{COPY}')
            # None stands for an answer that has not begun.
            if frame := frames.pop(0) if len(frames) > 1 else frames[0]:
                body = f'<div class="markdown prose">{frame.html}</div>'
                parts.append(f'<div data-message-author-role="assistant">{body}</div>')
                parts.append(COPY if frame.copy else "")
        parts.append('<input type="file"><div id="prompt-textarea" contenteditable="true"></div>')
        if frame and frame.stop:
            parts.append('<button data-testid="stop-button"></button>')
        elif tab.draft:
            parts.append(f'<button data-testid="send-button"{" disabled" * bool(tab.busy_looks)}>')
        tab.busy_looks, tab.empty_looks = max(0, tab.busy_looks - 1), max(0, tab.empty_looks - 1)
        Path(path).write_text(f"<html><body>{''.join(parts)}</body></html>")


@contextmanager
def stand_in(folder, *answers):
    """Yields a Browser, whose `variables` point Relay at it.

    An answer is a text or a list of frames. They are given in order, and the last one repeats.
    """
    browser = Browser(list(answers) or ["An answer."])

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            if line := self.rfile.readline().decode():
                request = {"argv": ast.literal_eval(line)} if line[0] == "[" else json.loads(line)
                with suppress(ConnectionError):  # a stopped turn kills its command
                    self.wfile.write(json.dumps(browser.handle(request)).encode() + b"\n")

    folder.mkdir(parents=True, exist_ok=True)
    (script := folder / "test_client.py").write_text(COMMAND)
    (folder / "bridge_token.txt").write_text(TOKEN + "\n")
    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        port = str(server.server_address[1])
        browser.variables = {
            "GPT_CONTROL_BRIDGE": shlex.join([sys.executable, "-IS", str(script), port]),
            "GPT_CONTROL_POLL_MS": "5",
            "BRIDGE_PORT": port,
            "RELAY_CHAT_ORIGIN": SITE,
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield browser
        finally:
            server.shutdown()
