"""`relay diff`, `relay apply` and `relay verify`."""

import dataclasses
import os
import re
import sys
from pathlib import Path
from typing import Any

import click

from relay.base import documents, limits
from relay.base.errors import InvalidInput
from relay.cli import terminal
from relay.cli.common import Call, with_call
from relay.contracts.values import listing

DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
RECEIPT_FILE = 64 * limits.MIB


@click.command()
@click.argument("run_id", metavar="ID")
@with_call
def diff(call: Call, run_id: str) -> None:
    """Print a workflow's patch. Into a pipe or a file it goes byte for byte, for `git apply`."""
    with call.connect() as client:
        patch = client.patch(run_id)
    if call.json:
        terminal.print_json({"run_id": run_id, "patch": patch.decode(errors="backslashreplace")})
    elif not sys.stdout.isatty():
        click.echo(patch, nl=False)
    else:
        for line in patch.decode(errors="backslashreplace").split("\n")[:-1]:
            click.secho(
                terminal.visible(line), fg=DIFF_COLOURS.get(line[:1]), bold=line.startswith("diff")
            )


@click.command()
@click.argument("run_id", metavar="ID")
@click.option("--unaccepted", is_flag=True, help="Even if the workflow did not complete.")
@click.option("--merge", is_flag=True, help="Keep your later edits, with markers where they clash.")
@with_call
def apply(call: Call, run_id: str, unaccepted: bool, merge: bool) -> None:
    """Write a workflow's change to this working tree: all of it, or on a conflict none."""
    with call.connect() as client:
        paths = client.apply(run_id, Path.cwd(), unaccepted=unaccepted, merge=merge)
    call.reply(
        {"run_id": run_id, "changed_files": paths}, f"Applied: {listing(paths, 20) or 'no changes'}"
    )


@click.command()
@click.argument("target", metavar="ID|FILE")
@with_call
def verify(call: Call, target: str) -> None:
    """Recompute a receipt's hashes, and say which delivered files have changed since.

    FILE holds a receipt, or what `relay run` or `relay review` printed with --json.
    """
    is_file = os.path.isfile(target) or not target.startswith(("W-", "run_", "conv_"))
    receipt = _receipt_in(Path(target)) if is_file else None
    with call.connect() as client:
        audit = client.verify(_id_in(receipt) if receipt else target, receipt)
    if call.json:
        terminal.print_json({"ok": audit.ok, **dataclasses.asdict(audit)})
    else:
        terminal.table([("ok" if f.ok else "FAIL", f.name) for f in audit.findings], coloured=0)
        terminal.say(f"The receipt of {audit.run_id} {'holds' if audit.ok else 'does NOT hold'}.")
        if audit.changed_since is not None:
            terminal.say(f"Changed since: {listing(audit.changed_since, 50) or 'nothing'}")
    sys.exit(terminal.DONE if audit.ok else terminal.FAILED)


def _receipt_in(file: Path) -> dict[str, Any]:
    match documents.parse_json(documents.read(file, RECEIPT_FILE), str(file)):
        case {"receipt": dict(receipt)} | dict(receipt) if re.fullmatch(
            r"[\w.-]+", _id_in(receipt)
        ):
            return receipt
    raise InvalidInput(str(file), ["holds no receipt; save one with `relay watch ID --json`"])


def _id_in(receipt: dict[str, Any]) -> str:
    return str(receipt.get("run_id") or receipt.get("runId") or "")
