"""`relay runner`."""

import re
from collections.abc import Sequence

import click

from relay.base.errors import Refused
from relay.base.settings import Settings
from relay.cli import terminal
from relay.cli.common import Call, with_call
from relay.cli.runtime import stack_problems
from relay.cli.stack import become
from relay.engine import runners
from relay.engine.routing import Offer
from relay.engine.runners import Health, Member
from relay.ops.stack.layout import Layout

NAME = re.compile(r"\w[\w.-]{0,62}")
CAPABILITY = re.compile(r"[^\s,]+")

runner = click.Group("runner", help="Run agents on this machine; list the fleet.")


@runner.command()
@click.option("--name", metavar="NAME", help="Default: this machine's, with a number.")
@click.option("--slots", type=click.IntRange(1, 1000), metavar="N", help="Jobs at once: 4.")
@click.option(
    "--capability", multiple=True, metavar="NAME", help="For tasks that --needs it. Repeats."
)
@with_call
def start(call: Call, name: str | None, slots: int | None, capability: tuple[str, ...]) -> None:
    """Take work in the foreground. SIGTERM or Ctrl-C drains; a second one stops at once."""
    if name is not None and not NAME.fullmatch(name):
        raise click.BadParameter("use up to 63 letters, digits and `_.-`.", param_hint="--name")
    if not all(map(CAPABILITY.fullmatch, capability)):
        raise click.BadParameter("give one word, and repeat the flag.", param_hint="--capability")
    settings = call.settings(
        RELAY_RUNNER_NAME=name,
        RELAY_SLOTS=slots,
        RELAY_CAPABILITIES=" ".join((call.settings().capabilities, *capability)).strip() or None,
    )
    _require_servers(settings)
    become("runner", call, settings)


@runner.command("list")
@with_call
def list_(call: Call) -> None:
    """Show every runner: its state, its slots, and what it can do."""
    with call.connect() as client:
        problems = stack_problems(client)
        with client.database.begin() as connection:
            fleet = runners.fleet(connection, client.settings.lease_seconds)
    for problem in problems:
        terminal.note(problem)
    if call.json or not fleet:
        document = {"runners": [member.document() for member in fleet]}
        advice = "" if problems else " Start one with `relay runner start`."
        return call.reply(document, f"No runner is up.{advice}")
    for member in fleet:
        _show(member)
    return None


def _require_servers(settings: Settings) -> None:
    """Refuse to start without servers, or a new machine would become a fleet of its own."""
    if (
        not (settings.database_url and settings.redis_url)
        and not Layout(settings.home).is_running()
    ):
        raise Refused(
            "A runner needs servers. Set RELAY_DATABASE_URL and RELAY_REDIS_URL, "
            "or start this machine's own with `relay up --no-runner`."
        )


def _show(member: Member) -> None:
    found = member.runner
    slots = f"{member.slots_in_use} of {found.slots} slots in use"
    terminal.say(f"{found.name}  {member.state}, {slots}, Relay {found.version}", bold=True)
    rows = [
        *_offers("executor", found.executors),
        *_offers("transport", found.transports),
        ("capabilities", "", ", ".join(found.capabilities)),
        ("sandbox", "", f"unavailable: {found.sandbox_problem}" if found.sandbox_problem else "ok"),
    ]
    if member.state is Health.GONE:
        rows = [("last seen", "", f"{member.seen_at.astimezone():%Y-%m-%d %H:%M:%S %Z}")]
    elif problem := found.disk_problem or found.problem:
        rows.insert(0, ("problem", "", problem))
    terminal.table(rows)


def _offers(kind: str, offers: Sequence[Offer]) -> list[tuple[str, str, str]]:
    return [
        (kind, offer.name, f"unavailable: {offer.problem}" if offer.problem else offer.version)
        for offer in offers
    ]
