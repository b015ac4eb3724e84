"""`relay logs`."""

import click

from relay.base import limits
from relay.cli import ids, terminal
from relay.cli.common import Call, with_call
from relay.contracts.values import clip
from relay.workflows.logs import Log


@click.command()
@click.argument("run_id", metavar="ID", type=ids.WORKFLOW)
@click.argument("name", required=False)
@click.option("--attempt", type=click.IntRange(min=1), metavar="N", help="Only this attempt's.")
@click.option("--list", "listed", is_flag=True, help="Name the logs, and print none.")
@with_call
def logs(call: Call, run_id: str, name: str | None, attempt: int | None, listed: bool) -> None:
    """Print the whole output of a workflow's agent and checks.

    NAME picks one log: `agent`, `check-1`, a check's command, or another that --list shows.
    """
    with call.connect() as client:
        found = client.logs(run_id, name, attempt=attempt, every_run=listed)
        view = client.workflow(run_id, limit=1)
    children = [each["run_id"] for each in (*view["nodes"], *view["racers"]) if each["run_id"]]
    if call.json:
        shown = [log.model_dump(exclude={"text"} if listed else None) for log in found]
        return terminal.print_json({"run_id": run_id, "logs": shown, "children": children})
    if listed:
        terminal.table([(f"attempt {e.attempt}", e.name, _size(e), _command(e)) for e in found])
    for log in () if listed else found:
        _print(log, with_heading=name is None)
    if children and name is None:
        terminal.note(f"Its nodes or racers have logs of their own: {', '.join(children)}")
    elif not found:
        terminal.note(f"{run_id} has printed nothing yet.")
    return None


def _print(log: Log, *, with_heading: bool) -> None:
    if with_heading:
        heading = f"==> attempt {log.attempt}, {log.name}  {_command(log)}"
        terminal.say(heading.rstrip(), bold=True)
    click.echo(terminal.plain(log.text), nl=bool(log.text) and not log.text.endswith("\n"))
    if log.left_out:
        terminal.note(
            f"{log.name} printed more than is kept ({limits.spell(limits.OUTPUT)}): "
            f"{log.left_out:,} bytes of its middle are left out."
        )
    if log.from_timeline:
        terminal.note(
            f"For a run that goes on, or was cut short, {log.name} has only the timeline's lines."
        )


def _command(log: Log) -> str:
    return clip(terminal.one_line(log.command or ""), 100)


def _size(log: Log) -> str:
    lines = len(log.text.removesuffix("\n").split("\n")) if log.text else 0
    return f"{lines:,} line{'s' * (lines != 1)}{', cut' * bool(log.left_out)}"
