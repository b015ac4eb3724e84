"""A model server on loopback that answers from a script."""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from relay.ops.demo.streams import Json, as_stream, messages_events, responses_events

EVENTS_BY_PATH = {"/v1/responses": responses_events, "/v1/messages": messages_events}


@contextmanager
def serving(replies: Sequence[Json]) -> Iterator[str]:
    """Yield the server's URL. Each model call gets the next of `replies`."""
    remaining = iter(replies)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            events = EVENTS_BY_PATH.get(self.path.partition("?")[0])
            if events is None or (reply := next(remaining, None)) is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(as_stream(events(reply, request["model"])).encode())
            return None

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
