"""`relay status` and `relay runtime`."""

import json
import shlex
import sys

import click

from relay.cli import database, ids, pulls, terminal
from relay.cli.common import Call, limit_option, with_call
from relay.cli.summary import show_attention
from relay.client import Client
from relay.contracts.values import clip
from relay.engine.views import Document
from relay.triggers.github.following import service as following

URL_VARIABLES = ("RELAY_DATABASE_URL", "RELAY_REDIS_URL")

runtime = click.Group("runtime", help="The database: schema, Attention, events and artifacts.")
runtime.add_command(database.restore)
runtime.add_command(database.upgrade_postgres)


def stack_problems(client: Client) -> list[str]:
    """A sentence for each part of the local stack that does not work, or is not up yet."""
    if client.stack is None:
        return []
    problems = [str(loop) for loop in client.stack.crash_loops()]
    if problem := client.stack.keys_problem():
        problems.append(problem)
    with client.database.autocommit() as connection:
        known = {runner.name for runner in client.engine.live_runners(connection)}
    if client.settings.home.machine_name not in known and client.runner_is_starting():
        log = client.stack.log_file("runner")
        problems.append(f"The stack's runner is not up yet. Its log is {log}.")
    return problems


def _show_waits(status: Document) -> None:
    waiting = [
        (each.get("run_id") or each["id"], each["waiting_for"])
        for each in (*status["workflows"], *status["runs"], *status["system_jobs"])
        if each["waiting_for"]
    ]
    if not waiting:
        return
    terminal.say("\nWaiting for", bold=True)
    waiting.sort(key=lambda entry: entry[1]["place"] or 0)
    terminal.table([(name, wait["text"].removeprefix("Waiting for ")) for name, wait in waiting])


@runtime.command()
@limit_option(20, "of the newest workflows")
@with_call
def status(call: Call, limit: int) -> None:
    """Show what needs a person, and the latest workflows."""
    with call.connect() as client:
        problems = stack_problems(client)
        found = client.status(limit)
        found["dashboard"] = client.stack and client.stack.dashboard()
        with client.database.autocommit() as connection:
            found["pull_requests"] = following.documents(connection)
    if call.json:
        return terminal.print_json(found)
    terminal.say(f"Home     {found['home']}")
    if found["disk_problem"]:
        terminal.say(f"Disk     {found['disk_problem']}", fg="red")
    if found["dashboard"]:
        terminal.say(f"Watch    {found['dashboard']}")
    for runner in found["runners"]:
        ready = ", ".join(e["name"] for e in runner["executors"] if not e["problem"])
        sandbox = "no sandbox" if runner["sandbox_problem"] else runner["sandbox"]
        slots = f"{runner['slots_in_use']} of {runner['slots']} slots in use"
        terminal.say(f"Runner   {runner['name']}: {runner['state']}; {ready}; {sandbox}; {slots}")
        if runner["disk_problem"] and not found["disk_problem"]:
            terminal.say(f"         {runner['disk_problem']}", fg="yellow")
    for problem in problems:
        terminal.say(f"Stack    {problem}", fg="yellow")
    if found["attention"]:
        terminal.say("\nWaiting for a person", bold=True)
    for entry in found["attention"]:
        show_attention(entry)
    _show_waits(found)
    if found["pull_requests"]:
        terminal.say("\nFollowed pull requests", bold=True)
        pulls.show(found["pull_requests"])
    terminal.say("\nWorkflows" if found["workflows"] else "\nNo workflows yet.", bold=True)
    rows = [
        (
            w["run_id"],
            w["state"],
            w["grade"] or "",
            w["project"],
            w["person"] or "",
            w["updated_at"][:16].replace("T", " ") + "Z",
            clip(w["objective"], 60),
        )
        for w in found["workflows"]
    ]
    terminal.table(rows, coloured=1)
    if found["runs"]:
        terminal.say("\nReviews and chats", bold=True)
    runs = [
        (
            r["run_id"],
            r["verdict"] or r["status"],
            r["transport"],
            r["project"] or "",
            r["person"] or "",
            r["conversation_id"],
        )
        for r in found["runs"]
    ]
    return terminal.table(runs)


@runtime.command()
@with_call
def init(call: Call) -> None:
    """Create the schema, or migrate it."""
    with call.connect(migrate=True) as client:
        call.reply({"ok": True, "database": client.database.name}, f"Ready: {client.database.name}")


@runtime.command()
@with_call
def attention(call: Call) -> None:
    """List the open Attention."""
    with call.connect() as client:
        entries = client.status(limit=0)["attention"]
    if call.json or not entries:
        return call.reply({"attention": entries}, "Nothing is waiting for a person.")
    for entry in entries:
        show_attention(entry)
    return None


@runtime.command()
@click.option("--workflow", "run_id", required=True, metavar="ID", type=ids.WORKFLOW)
@click.option("--control-only", is_flag=True, help="Leave out the trace.")
@limit_option(100, "of the newest events")
@with_call
def events(call: Call, run_id: str, control_only: bool, limit: int) -> None:
    """List a workflow's events, oldest first."""
    with call.connect() as client:
        found = client.recent_events(run_id, limit, control_only=control_only)
    if call.json:
        return terminal.print_json({"events": found})
    return terminal.table(
        [(e["timestamp"], e["type"], clip(json.dumps(e["payload"]), 200)) for e in found]
    )


@runtime.command()
@click.argument("reference", metavar="artifact://…")
@with_call
def artifact(call: Call, reference: str) -> None:
    """Print an artifact, such as a check's whole output or a decision's packet."""
    with call.connect() as client:
        data = client.artifact(reference)
    if call.json or sys.stdout.isatty():
        text = data.decode(errors="backslashreplace")
        return call.reply({"artifact_ref": reference, "text": text}, text)
    return click.echo(data, nl=False)


@runtime.command()
@with_call
def env(call: Call) -> None:
    """Print the servers' URLs, passwords included, for `eval`."""
    with call.connect() as client:
        urls = {
            name: url for name, url in client.settings.variables().items() if name in URL_VARIABLES
        }
    call.reply(urls, "\n".join(f"export {name}={shlex.quote(url)}" for name, url in urls.items()))
