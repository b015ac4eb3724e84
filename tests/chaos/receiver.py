"""A loopback server that counts notices, and what commands do outside their copy."""

import json
import threading
import zlib
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REFUSES_ONE_IN = 20


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.count(self.server.effects, self.path.lstrip("/"))
        self.answer(200)

    def do_POST(self):
        """The body is that of Apprise's `json://`. Some notices are refused at their first try."""
        if body := self.rfile.read(int(self.headers["content-length"])):
            title = json.loads(body)["title"].partition(": ")[0]
            if zlib.crc32(title.encode()) % REFUSES_ONE_IN or title in self.server.refused:
                self.server.count(self.server.notices, title)
                self.answer(200)
            else:
                self.server.refused.add(title)
                self.answer(500)

    def answer(self, status):
        self.send_response(status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.notices, self.effects, self.refused = Counter(), Counter(), set()
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def count(self, counter, name):
        with self._lock:
            counter[name] += 1

    def effect(self, name):
        """A command that counts under `name`, in a workspace that forwards to this server."""
        talk = f"printf 'GET /{name} HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
        return f'bash -c "exec 3<>/dev/tcp/127.0.0.1/{self.server_port}; {talk}"'

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
