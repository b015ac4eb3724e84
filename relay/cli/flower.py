"""`relay flower`."""

import os
import re

import click

from relay.base.errors import Refused
from relay.base.system import PYTHON_MODULE
from relay.cli.common import Call
from relay.ops.stack.control import worker_variables
from relay.ops.stack.layout import LOOPBACK, is_loopback

LOGIN = re.compile(r"[!-9;-~]+:[ -~]+")


@click.command()
@click.option("--host", default=LOOPBACK, show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=5555, show_default=True)
@click.option(
    "--db", metavar="URL|PATH", help="A Postgres URL, or a path whose folder is the home."
)
def flower(host: str, port: int, db: str | None) -> None:
    """Show every worker and job in Flower. Off loopback it needs RELAY_FLOWER_LOGIN."""
    settings = Call(json=False, db=db).settings()
    if settings.flower_login and not LOGIN.fullmatch(settings.flower_login):
        raise Refused("Write RELAY_FLOWER_LOGIN as user:password, in ASCII.")
    if not (settings.flower_login or is_loopback(host)):
        raise Refused(f"On {host!r} Flower needs a login. Set RELAY_FLOWER_LOGIN=user:password.")
    argv = [*PYTHON_MODULE, "relay_tasks.monitor", host, str(port)]
    variables = worker_variables(settings)
    os.chdir("/")
    os.execve(argv[0], argv, variables)
