"""`relay run`."""

import sys
from pathlib import Path
from typing import Literal

import click

from relay.cli import approval_prompt, ids, summary, terminal
from relay.cli.common import Call, with_call
from relay.cli.options import task_argument, with_options
from relay.cli.timeline import Timeline
from relay.client import Client
from relay.contracts.spec import Options
from relay.engine.views import Document
from relay.engine.wait_changes import WaitChanges
from relay.workflows import clearing
from relay.workflows.intake import submission
from relay.workflows.state import Status


@click.command()
@click.argument("words", nargs=-1, metavar="TASK")
@click.option("--batch", metavar="FILE", help="Queue a task for each line or unchecked item.")
@click.option(
    "--again",
    type=click.Choice(["failed", "ended"]),
    help="With --batch: also queue these tasks of an earlier batch.",
)
@click.option("--dry-run", is_flag=True, help="With --batch: show the tasks, and queue none.")
@click.option("--fix", metavar="REVIEW", type=ids.RUN, help="Fix the findings of that review.")
@click.option(
    "--finding", "findings", multiple=True, metavar="ID", help="With --fix: only this. Repeats."
)
@with_options
@click.option("--detach", is_flag=True, help="Submit, and do not follow.")
@with_call
def run(
    call: Call,
    words: tuple[str, ...],
    options: Options,
    detach: bool,
    batch: str | None,
    again: Literal["failed", "ended"] | None,
    dry_run: bool,
    fix: str | None,
    findings: tuple[str, ...],
) -> None:
    """Run TASK in this folder, and follow it.

    TASK is the file of a contract or a graph, an objective in quotes, or - for an objective on
    stdin. The flags from --allow to --needs can be repeated.

    With --batch there is no TASK. The flags apply to each task of FILE, or of - for stdin, and
    none is followed. With --fix there is none either: the review's findings are the task.
    """
    if bool(words) + (batch is not None) + (fix is not None) != 1:
        raise click.UsageError("Give either a TASK or --batch FILE, or --fix REVIEW.")
    if findings and fix is None:
        raise click.UsageError("--finding is for --fix.")
    if batch is not None:
        from relay.cli.batch import run_batch  # loads the Markdown parser

        return run_batch(call, batch, options, again, dry_run)
    if again or dry_run:
        raise click.UsageError("--again and --dry-run are for --batch.")
    if fix is not None:
        with call.connect() as client:
            run_id = client.fix(fix, Path.cwd(), options, findings=findings, notify=terminal.note)
            return report_start(call, client, run_id, [], detach=detach)
    settings = call.settings()
    draft = submission.prepare(task_argument(words), Path.cwd(), options, settings)
    for notice in draft.notices:
        terminal.say(notice, err=True, fg="yellow")
    with call.connect(settings) as client:
        run_id = client.submit(draft)
        if detach:
            return call.reply(client.workflow(run_id), run_id)
        view = show(call, client, run_id, follow=True)
    sys.exit(exit_code(view))


def report_start(
    call: Call, client: Client, run_id: str, notices: list[str], *, detach: bool
) -> None:
    """Follow a workflow and exit by its status, or with `detach` only say that it has started."""
    if not detach:  # its timeline has the notices
        sys.exit(exit_code(show(call, client, run_id, follow=True)))
    for notice in notices:
        terminal.note(notice)
    call.reply(client.workflow(run_id), run_id)


def show(call: Call, client: Client, run_id: str, *, follow: bool, limit: int = 100) -> Document:
    timeline = Timeline(err=call.json)
    try:
        timeline.head(client.workflow(run_id, limit=1)["workflow"])
        if client.stack and (link := client.stack.dashboard(f"ui/workflows/{run_id}")):
            terminal.say(link, err=call.json, dim=True)
        cursor, asks = 0, follow and approval_prompt.is_interactive()
        changes = WaitChanges(timeline.waiting)
        while True:
            for event in client.timeline(run_id, follow=follow, cursor=cursor, changes=changes):
                timeline.show(event)
                cursor = int(event["cursor"])
            if not (asks and approval_prompt.ask(client, run_id)):
                break
    except KeyboardInterrupt:
        terminal.say(
            f"\nDetached. The work goes on.\n"
            f"  relay watch {run_id} --follow\n  relay workflow cancel {run_id}",
            err=True,
        )
        sys.exit(terminal.INTERRUPTED)
    view = client.workflow(run_id, limit)
    if follow and approval_prompt.is_interactive():
        clearing.mark_seen(client.engine, run_id, client.person)
    summary.show(view, err=call.json)
    if _lacks_pull_request(view) and (problem := client.pull_request_problem(run_id)):
        terminal.say(f"It has no pull request. {problem}", err=True, fg="yellow")
    if call.json:
        terminal.print_json(view)
    return view


def _lacks_pull_request(view: Document) -> bool:
    workflow, receipt = view["workflow"], view["receipt"] or {}
    pushed = receipt.get("commit") and "git_push" in workflow["authorization"]
    return bool(pushed and workflow["base_branch"] and not workflow["pull_request"])


def exit_code(view: Document) -> int:
    status = Status(view["workflow"]["state"])
    if status is Status.COMPLETED:
        return terminal.WAITING if _lacks_pull_request(view) else terminal.DONE
    return terminal.FAILED if status.final else terminal.WAITING
