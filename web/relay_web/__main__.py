"""`python -P -m relay_web watch|ingress …`, which commands and the supervisor start.

Settings come from the environment, since arguments can be read by every user of the machine.
"""

import signal
import socket
from contextlib import suppress

import click

from relay.base.settings import Settings
from relay.cli.main import report_errors
from relay.client import Client
from relay.ops.stack.layout import LOOPBACK, Layout
from relay.worker.features import create_engine
from relay_web import server
from relay_web.watch import app as watch_app


@click.group()
def main() -> None:
    pass


@main.command()
@click.option("--host", default=LOOPBACK)
@click.option("--allow-remote", is_flag=True)
@click.option("--json", "as_json", is_flag=True)
@click.option("--fd", type=int, help="The supervisor's socket.")
def watch(host: str, allow_remote: bool, as_json: bool, fd: int | None) -> None:
    settings = Settings.load()
    if fd is not None:
        return _serve_watch(settings, socket.socket(fileno=fd), allow_remote=False)
    ready = Layout(settings.home).ready()
    if ready and ready.watches(settings) and host in (LOOPBACK, "localhost") and not allow_remote:
        return _keep_stack_up(settings, as_json=as_json)
    listener = server.listen(host, settings.watch_port)  # before a new stack can take the port
    with Client.connect(settings) as client:
        client.database.close()  # a forked worker must not share its connection
        server.announce("Watch", *listener.getsockname()[:2], as_json=as_json)
        return _serve_watch(client.settings, listener, allow_remote=allow_remote)


@main.command()
@click.option("--host", required=True)
@click.option("--port", type=int, required=True)
@click.option("--max-bytes", type=int, required=True)
@click.option("--json", "as_json", is_flag=True)
def ingress(host: str, port: int, max_bytes: int, as_json: bool) -> None:
    from relay_web.ingress import THREADS, create  # loads the triggers, which Watch does not need

    listener = server.listen(host, port)
    with Client.connect() as client:
        client.database.close()
        server.announce("The ingress", *listener.getsockname()[:2], as_json=as_json)
        server.serve(
            lambda: create(create_engine(client.settings), max_bytes),
            listener,
            threads=THREADS,
            grace=10,
        )


def _serve_watch(settings: Settings, listener: socket.socket, *, allow_remote: bool) -> None:
    server.serve(
        lambda: watch_app.create(create_engine(settings), allow_remote=allow_remote),
        listener,
        threads=watch_app.THREADS,
        grace=2,
    )


def _keep_stack_up(settings: Settings, *, as_json: bool) -> None:
    """Print the address and stay connected, as the local stack already serves this Watch."""
    with Client.connect(settings), suppress(KeyboardInterrupt):
        server.announce("Watch", LOOPBACK, settings.watch_port, as_json=as_json)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        signal.pause()


if __name__ == "__main__":
    with report_errors():
        main()
