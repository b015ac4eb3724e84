"""`relay schedule`."""

import click

from relay.cli import history, launch
from relay.cli.common import Call, duration, parse_flags, with_call
from relay.cli.trigger_commands import add_commands, announce
from relay.contracts.schedule import Clock, Schedule
from relay.store import registry
from relay.store.registry import Kind
from relay.triggers import service as trigger_service
from relay.triggers.schedule import run_now


@click.group()
def schedule() -> None:
    """Run a task by the clock."""


@schedule.command()
@click.argument("name", metavar="ID")
@click.option("--every", type=duration, metavar="TIME", help="An interval: 90, 30m, 2h, 1d.")
@click.option("--every-ms", type=int, metavar="N", help="An interval of 100 ms or more.")
@click.option("--cron", metavar="LINE", help="Five fields, such as '30 2 * * MON-FRI'.")
@click.option("--tz", metavar="ZONE", help="For --cron, such as Europe/Paris. Default: UTC.")
@click.option("--overlap", is_flag=True, help="Run even while the previous run has not ended.")
@launch.with_launch()
@with_call
def add(
    call: Call,
    name: str,
    every: float | None,
    every_ms: int | None,
    cron: str | None,
    tz: str | None,
    overlap: bool,
    launch_flags: launch.LaunchFlags,
) -> None:
    """Add the schedule ID, or replace it. It takes the flags of `relay run`."""
    registry.check_name(Kind.SCHEDULE, name)
    if [every, every_ms, cron].count(None) != 2:
        raise click.UsageError("Give one of --every, --every-ms and --cron.")
    if tz is not None and cron is None:
        raise click.UsageError("--tz is for --cron. An interval has no zone.")
    interval = round(every * 1000) if every else every_ms
    clock = parse_flags(
        Clock, {"every_ms": interval, "cron": cron, "tz": "UTC" if tz is None else tz}
    )
    with call.connect() as client:
        added = Schedule(clock=clock, overlap=overlap, launch=launch_flags.launch(client, name))
        entry = trigger_service.add(client.engine, Kind.SCHEDULE, name, added, client.person)
        announce(call, client, entry)


@schedule.command()
@click.argument("name", metavar="ID")
@with_call
def run(call: Call, name: str) -> None:
    """Start one run now, and print its workflow's id."""
    with call.connect() as client:
        with client.database.begin() as connection:
            entry = registry.get(connection, Kind.SCHEDULE, name)
        launch.hand_over(client, entry.read(Schedule).launch.place)
        client.await_runner()
        run_id = run_now(client.engine, name)
        with client.database.begin() as connection:
            history.say_whose(client, registry.record(connection, entry, "ran", client.person))
        call.reply(client.workflow(run_id), run_id)


add_commands(schedule, Kind.SCHEDULE)
