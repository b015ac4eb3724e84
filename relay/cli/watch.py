"""`relay watch ID` and `relay watch serve`."""

import sys

import click

from relay.base.errors import Refused
from relay.cli import ids, terminal
from relay.cli.common import Call, limit_option, with_call
from relay.cli.run import exit_code, show
from relay.cli.stack import become_web
from relay.client import Client
from relay.contracts.attention import AttentionType
from relay.ops.stack.layout import LOOPBACK, is_loopback
from relay.workflows.state import Status

SHORTEST_TOKEN = 16


class Watch(click.Command):
    """A command with one subcommand. No workflow is called `serve`: their ids begin with `W-`."""

    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: object,
    ) -> click.Context:
        if "serve" not in args:
            return super().make_context(info_name, args, parent, **extra)
        args.remove("serve")
        return serve.make_context(f"{info_name} serve", args, parent, **extra)


@click.command(cls=Watch)
@click.argument("run_id", metavar="ID", type=ids.WORKFLOW)
@click.option("--follow", "-f", is_flag=True, help="Until it ends or waits; exits as `run` does.")
@limit_option(100, "of the newest events --json holds")
@with_call
def watch(call: Call, run_id: str, follow: bool, limit: int) -> None:
    """Show a workflow's timeline, its proof, its result and its receipt.

    `relay watch serve` serves the dashboard and its API; it has its own --help.
    """
    with call.connect() as client:
        if call.json and not follow:
            return terminal.print_json(client.workflow(run_id, limit))
        if follow and _needs_workers(client, run_id):
            client.await_runner()  # or a slow start of the stack would show as a missing runner
        view = show(call, client, run_id, follow=follow, limit=limit)
    sys.exit(exit_code(view) if follow else terminal.DONE)


def _needs_workers(client: Client, run_id: str) -> bool:
    """Whether the workflow is under way, or will go on by itself once a runner appears."""
    view = client.workflow(run_id, limit=1)
    waiting_for = {each["type"] for each in view["attention"] if each["status"] == "OPEN"}
    return Status(view["workflow"]["state"]).working or AttentionType.CAPABILITY in waiting_for


@click.command()
@click.option("--host", default=LOOPBACK, show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 8787. 0 takes a free one.")
@click.option("--allow-remote", is_flag=True, help="Serve other machines; needs RELAY_WATCH_TOKEN.")
@with_call
def serve(call: Call, host: str, port: int | None, allow_remote: bool) -> None:
    """Serve the dashboard, the read-only API and /metrics, until interrupted."""
    settings = call.settings(RELAY_WATCH_PORT=port)
    if not (allow_remote or is_loopback(host)):
        raise Refused(f"{host!r} is not a loopback address. To serve it, add --allow-remote.")
    if allow_remote and len((settings.watch_token or "").strip()) < SHORTEST_TOKEN:
        raise Refused(
            f"--allow-remote needs RELAY_WATCH_TOKEN, of {SHORTEST_TOKEN} characters or more. "
            "`openssl rand -hex 24` makes one."
        )
    become_web(call, settings, "watch", f"--host={host}", *["--allow-remote"] * allow_remote)
