"""`relay finding`."""

import click

from relay.cli import ids, terminal
from relay.cli.common import Call, with_call
from relay.contracts.values import clip

finding = click.Group("finding", help="Dismiss a review's finding; list or restore the dismissed.")
run_option = click.option(
    "--run", "run_id", metavar="RUN", type=ids.RUN, help="Its review, if old or of another project."
)


@finding.command()
@click.argument("finding_id", metavar="FINDING")
@click.option("--reason", required=True, help="Why it needs no fix.")
@run_option
@with_call
def dismiss(call: Call, finding_id: str, reason: str, run_id: str | None) -> None:
    """Keep a finding from blocking or being posted, in every review of this project."""
    with call.connect() as client:
        found = client.findings.dismiss(finding_id, reason, run_id=run_id)
    others = "".join(f"{other}\n" for other in found.merged or ())
    call.reply(
        found.document(),
        f"{found.id}  {found.place}  {found.claim}\n{others}{found.dismissal}\n"
        f"`relay finding restore {found.id}` undoes this.",
    )


@finding.command("list")
@with_call
def list_(call: Call) -> None:
    """List this project's dismissed findings. --json gives the file that --dismissals reads."""
    with call.connect() as client:
        dismissed = client.findings.dismissed()
    if call.json:
        return terminal.print_json({"dismissed": [found.document() for found in dismissed]})
    for found in dismissed:
        terminal.say(f"{found.id}  {found.severity}  {found.place}  {clip(found.claim, 200)}")
        for remark in (*(found.merged or ()), found.dismissal):
            terminal.say(f"  {remark}", dim=True)
    return None if dismissed else terminal.say("No finding of this project is dismissed.")


@finding.command()
@click.argument("finding_id", metavar="FINDING")
@run_option
@with_call
def restore(call: Call, finding_id: str, run_id: str | None) -> None:
    """Undo a dismissal."""
    with call.connect() as client:
        found = client.findings.restore(finding_id, run_id=run_id)
    call.reply(found.document(), f"{found.id} counts again: {found.claim}")
