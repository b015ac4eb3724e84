"""`python -P -m relay_tasks.monitor HOST PORT`: a read-only Flower."""

import base64
import hmac
import logging
import os
import signal
import sys
from typing import Any

from flower.app import Flower  # type: ignore[import-untyped]
from flower.options import options  # type: ignore[import-untyped]
from flower.urls import settings as page_settings  # type: ignore[import-untyped]
from tornado.httputil import HTTPServerRequest
from tornado.web import ErrorHandler, RedirectHandler, RequestHandler

from relay.base.errors import RelayError
from relay.base.settings import Settings
from relay.client import Client
from relay.ops.stack.layout import is_loopback
from relay_tasks.app import create_app

FORGET_WORKERS_SECONDS = 3600


class AskForLogin(RequestHandler):
    def prepare(self) -> None:
        self.set_status(401)
        self.set_header("WWW-Authenticate", 'Basic realm="Relay"')
        self.finish()

    def check_xsrf_cookie(self) -> None:
        """Skip the check: this handler changes nothing, so there is nothing to forge."""


class Monitor(Flower):  # type: ignore[misc]
    def find_handler(self, request: HTTPServerRequest, **more: Any) -> Any:
        """Require the login or, if none is set, a loopback host name.

        Flower's own login leaves out /metrics, and without one it answers to any host name.
        """
        if request.path != "/healthcheck":
            if options.basic_auth and not _is_logged_in(request):
                return self.get_handler_delegate(request, AskForLogin)
            if not options.basic_auth and not is_loopback(request.host_name.strip("[]")):
                return self.get_handler_delegate(request, ErrorHandler, {"status_code": 403})
        return super().find_handler(request, **more)

    def update_workers(self, workername: str | None = None) -> None:
        """Do nothing: workers take no remote commands, so they cannot be inspected."""


def _is_logged_in(request: HTTPServerRequest) -> bool:
    expected = b"Basic " + base64.b64encode(options.basic_auth[0].encode())
    return hmac.compare_digest(request.headers.get("Authorization", "").encode(), expected)


def serve(settings: Settings, host: str, port: int) -> None:
    os.environ.pop("FLOWER_UNAUTHENTICATED_API", None)  # it would let any web page read the API
    options.address, options.port = host, port
    options.basic_auth = [settings.flower_login] if settings.flower_login else []
    options.read_only, options.enable_events = True, False
    options.purge_offline_workers = FORGET_WORKERS_SECONDS
    options.tasks_columns = "name,args,uuid,state,started,runtime,worker"
    monitor = Monitor(capp=create_app(settings), options=options, **page_settings)
    monitor.add_handlers(".*", [("/worker/(.+)", RedirectHandler, {"url": "/tasks?worker={0}"})])
    port = monitor.start_http_server()
    print(f"Flower is at http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
    monitor.start()


def main(host: str, port: str) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s flower %(message)s")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(0))
    try:
        with Client.connect() as client:  # which keeps a local stack from stopping by itself
            serve(client.settings, host, int(port))
    except RelayError as error:
        sys.exit(f"relay: {error}")
    except OSError as error:
        sys.exit(f"relay: Flower cannot listen on {host}:{port} ({error}). Try --host or --port.")


if __name__ == "__main__":
    main(*sys.argv[1:])
