"""What a person does to a workflow: `relay human`, `approval`, `workflow` and `signal`."""

import click

from relay.cli import ids, terminal
from relay.cli.common import Call, text_argument, with_call
from relay.client import Client
from relay.contracts.events import Answer, HumanReplied
from relay.triggers.machine import is_system_job
from relay.workflows import events
from relay.workflows.state import Status

attention_argument = click.argument("attention_id", metavar="ATTENTION", type=ids.ATTENTION)
workflow_argument = click.argument("run_id", metavar="ID", type=ids.WORKFLOW)
reason_option = click.option("--reason", default="", help="Kept with the event.")
key_option = click.option("--idempotency-key", "key", help="A repeat with this key does nothing.")

human = click.Group("human", help="Reply to an Attention.")
approval = click.Group("approval", help="Grant or deny the one flag that an Attention names.")
workflow = click.Group("workflow", help="Cancel, pause or resume a workflow.")


@human.command()
@attention_argument
@click.option("--text", required=True, help="accept, reject, retry, or what to do next.")
@key_option
@with_call
def reply(call: Call, attention_id: str, text: str, key: str | None) -> None:
    """Reply to an Attention."""
    if not text.strip():
        raise click.UsageError("--text is blank. Write accept, reject, retry, or what to do next.")
    _answer(call, HumanReplied, attention_id, text, key)


@approval.command()
@attention_argument
@reason_option
@key_option
@with_call
def grant(call: Call, attention_id: str, reason: str, key: str | None) -> None:
    """Turn the flag on for this workflow, which goes on."""
    _answer(call, events.ApprovalGranted, attention_id, reason, key)


@approval.command()
@attention_argument
@reason_option
@key_option
@with_call
def deny(call: Call, attention_id: str, reason: str, key: str | None) -> None:
    """Leave the flag off, which fails the workflow."""
    _answer(call, events.ApprovalDenied, attention_id, reason, key)


@workflow.command()
@workflow_argument
@reason_option
@key_option
@with_call
def cancel(call: Call, run_id: str, reason: str, key: str | None) -> None:
    """End a workflow for good, with all that its agent started."""
    with call.connect() as client:
        client.cancel(run_id, reason, key)
        _report(call, client, run_id)


@workflow.command()
@workflow_argument
@reason_option
@key_option
@with_call
def pause(call: Call, run_id: str, reason: str, key: str | None) -> None:
    """Stop a workflow now. An agent's work is saved, and its attempt continues on resume."""
    with call.connect() as client:
        client.pause(run_id, reason, key)
        _report(call, client, run_id)


@workflow.command()
@workflow_argument
@reason_option
@key_option
@click.option("--reload", is_flag=True, help="Read relay.toml again, and keep the work so far.")
@with_call
def resume(call: Call, run_id: str, reason: str, key: str | None, reload: bool) -> None:
    """Take up a paused or blocked workflow where it stopped."""
    with call.connect() as client:
        job_id = client.resume(run_id, reason, key, reload=reload)
        _report(
            call, client, run_id, job={"job_id": job_id, "status": "QUEUED" if job_id else "NONE"}
        )


@click.command()
@workflow_argument
@click.argument("text")
@click.option("--untrusted", is_flag=True, help="Someone else wrote it, so it grants nothing.")
@key_option
@with_call
def signal(call: Call, run_id: str, text: str, untrusted: bool, key: str | None) -> None:
    """Wake, resume, grant or deny with free text, or with - for stdin. In doubt, do nothing."""
    with call.connect() as client:
        meant = client.signal(run_id, text_argument(text), trusted=not untrusted, key=key)
        if not call.json:
            terminal.say(f"Read as {meant}.")
        _report(call, client, run_id, meaning=meant)


def _answer(call: Call, kind: type[Answer], attention_id: str, text: str, key: str | None) -> None:
    with call.connect() as client:
        attention = client.answer(kind, attention_id, text, key)
        if is_system_job(owner := attention["workflow_run_id"]):
            return call.reply({"attention": attention}, f"{attention_id} is answered.")
        return _report(call, client, owner, attention=attention)


def _report(call: Call, client: Client, run_id: str, **more: object) -> None:
    now = client.workflow(run_id, limit=1)["workflow"]
    hint = "" if Status(now["state"]).final else f" Follow it with `relay watch {run_id} --follow`."
    call.reply({**more, "workflow": now}, f"{run_id} is {now['state']}.{hint}")
