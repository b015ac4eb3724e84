"""Serves the repositories of a folder over HTTP, with Git LFS's batch API, to one token only."""

import base64
import json
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.things import PATH

TOKEN = "dummy-git-token"
LOGIN = "Basic " + base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body, stored = (
            self.rfile.read(int(self.headers["content-length"] or 0)),
            self.server.objects,
        )
        folder, _, name = self.path.rpartition("/")
        if folder == "/storage":  # as at GitHub, an object's address is all that it takes
            return self.send(200, stored.setdefault(name, body) if body else stored[name])
        if self.headers["authorization"] != LOGIN:
            return self.send(401)
        if name == "batch":
            return self.send(200, self.batch(json.loads(body)), "application/vnd.git-lfs+json")
        return self.send(404) if "/info/lfs" in folder else self.send(200, *self.backend(body))

    do_GET = do_POST = do_PUT = answer

    def batch(self, asked):
        action = asked["operation"]
        for each in asked["objects"]:
            if (each["oid"] in self.server.objects) == (action == "download"):
                href = f"{self.server.url}/storage/{each['oid']}"
                each |= {"authenticated": True, "actions": {action: {"href": href}}}
            elif action == "download":
                each["error"] = {"code": 404, "message": "No such object"}
        return json.dumps({"objects": asked["objects"]}).encode()

    def backend(self, body):
        path, _, query = self.path.partition("?")
        variables = {
            "PATH": PATH,
            "GIT_PROJECT_ROOT": self.server.root,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["content-type"] or "",
            "REMOTE_USER": "test",
            "GIT_PROTOCOL": self.headers["git-protocol"] or "",
        }
        done = subprocess.run(
            ["git", "http-backend"], input=body, env=variables, capture_output=True
        )
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        return content, head.decode().partition("Content-Type: ")[2].partition("\r")[0]

    def send(self, status, content=b"", kind="application/octet-stream"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *args):
        pass


@contextmanager
def serving(root):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.objects, server.url = root, {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
