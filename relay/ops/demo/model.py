"""A model on loopback that says what its script says, to either agent."""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from relay.ops.demo.streams import Json, as_stream, messages_events, responses_events

Line = str | Json
"""A shell command to run, or the structured answer that ends a turn."""


@contextmanager
def serving(script: Sequence[Line]) -> Iterator[str]:
    """Yields the server's URL."""
    lines = iter(script)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            reply = {"responses": _to_codex, "messages": _to_claude}.get(
                self.path.partition("?")[0].rpartition("/")[2]
            )
            if reply is None or (line := next(lines, None)) is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(as_stream(reply(line, request["model"])).encode())
            return None

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _to_codex(line: Line, model: str) -> list[Json]:
    if isinstance(line, str):
        return responses_events({"tool": "exec_command", "input": {"cmd": line}}, model)
    return responses_events({"text": json.dumps(line)}, model)


def _to_claude(line: Line, model: str) -> list[Json]:
    if isinstance(line, str):
        return messages_events({"tool": "Bash", "input": {"command": line}}, model)
    return messages_events({"tool": "StructuredOutput", "input": line}, model)
