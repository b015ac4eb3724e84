"""`relay apply`, `relay undo` and `relay verify`."""

import dataclasses
import os
import re
import sys
from pathlib import Path

import click

from relay.base import documents, limits
from relay.base.errors import InvalidInput, NotFound, Refused
from relay.cli import ids, terminal
from relay.cli.common import Call, with_call
from relay.contracts.proof import Grade
from relay.contracts.values import listing
from relay.engine.views import Document

RECEIPT_FILE = 64 * limits.MIB
GIVE_KEY = "Get the public key from whoever signed it (`relay key` prints it), and give --key FILE."


@click.command()
@click.argument("run_id", metavar="ID", type=ids.WORKFLOW)
@click.option("--unaccepted", is_flag=True, help="Even if the workflow did not complete.")
@click.option("--merge", is_flag=True, help="Keep your later edits, with markers where they clash.")
@click.option("--no-check", is_flag=True, help="Write it without checking the result.")
@with_call
def apply(call: Call, run_id: str, unaccepted: bool, merge: bool, no_check: bool) -> None:
    """Write a workflow's change to this working tree: all of it, or on a conflict none.

    If other files have changed since, the task's checks first run on the merged tree.
    """
    with call.connect() as client:
        paths = client.apply(
            run_id,
            Path.cwd(),
            unaccepted=unaccepted,
            merge=merge,
            check=not no_check,
            notify=terminal.note,
        )
    call.reply(
        {"run_id": run_id, "changed_files": paths}, f"Applied: {listing(paths, 20) or 'no changes'}"
    )


@click.command()
@click.argument("run_id", metavar="ID", type=ids.WORKFLOW)
@with_call
def undo(call: Call, run_id: str) -> None:
    """Take a workflow's change out of this working tree, and keep later edits.

    If any is in the way, nothing is written. No check runs. `relay apply` brings the change back.
    """
    with call.connect() as client:
        paths = client.undo(run_id, Path.cwd(), notify=terminal.note)
    nothing = "Nothing to undo: Relay has not written the change here, or it is gone already."
    done = f"Undone: {listing(paths, 20)}" if paths else nothing
    call.reply({"run_id": run_id, "changed_files": paths}, done)


@click.command()
@click.argument("target", metavar="ID|FILE", type=ids.RESULT_OR_FILE)
@click.option(
    "--key",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Check the signature by these public keys, and the tree against this clone.",
)
@click.option("--commit", metavar="REV", help="With --key: compare this commit, and only it.")
@click.option(
    "--require",
    type=click.Choice([grade.value for grade in Grade]),
    help="With --key: fail below this grade.",
)
@with_call
def verify(
    call: Call, target: str, key: Path | None, commit: str | None, require: str | None
) -> None:
    """Check a receipt.

    With --key, check its signature, and that HEAD or else the files here are the tree that it
    names. For a FILE that needs no database. Without --key, recompute its hashes from the
    database, and say which delivered files have changed since.

    FILE holds a receipt, or what `relay receipt`, `relay run --json` or `relay review --json`
    printed.
    """
    is_file = os.path.isfile(target) or not target.startswith(("W-", "run_", "conv_"))
    file = Path(target) if is_file else None
    if key:
        ok = _verify_signed(call, target, file, key, commit, Grade(require) if require else None)
    elif commit or require:
        raise click.UsageError("--commit and --require need --key.")
    else:
        ok = _verify_stored(call, target, file)
    sys.exit(terminal.DONE if ok else terminal.FAILED)


def _verify_stored(call: Call, target: str, file: Path | None) -> bool:
    receipt, envelope = _read(file) if file else (None, None)
    settings = call.settings()
    has_database = settings.database_url or (settings.home.path / "stack").exists()
    if envelope is not None and not (receipt and has_database):
        raise Refused(f"There is no key to check {target} by. {GIVE_KEY}")
    with call.connect(settings) as client:
        try:
            audit = client.verify(_id_in(receipt) if receipt else target, receipt)
        except NotFound as error:
            raise NotFound(f"{error} {GIVE_KEY}") if envelope else error from None
    if call.json:
        terminal.print_json({"ok": audit.ok, **dataclasses.asdict(audit)})
        return audit.ok
    terminal.table([("ok" if f.ok else "FAIL", f.name) for f in audit.findings], coloured=0)
    terminal.say(f"The receipt of {audit.run_id} {'holds' if audit.ok else 'does NOT hold'}.")
    if audit.changed_since is not None:
        terminal.say(f"Changed since: {listing(audit.changed_since, 50) or 'nothing'}")
    if envelope:
        terminal.note("It was compared with the database. --key checks its signature.")
    return audit.ok


def _verify_signed(
    call: Call, target: str, file: Path | None, key: Path, commit: str | None, require: Grade | None
) -> bool:
    from relay.workflows import signed_audit  # loads cryptography

    if file:
        receipt, envelope = _read(file)
    else:
        with call.connect() as client:
            envelope, receipt = client.envelope(target), client.workflow(target, 1)["receipt"]
    audit = signed_audit.audit(
        signed_audit.Claimed(target, envelope, receipt),
        signed_audit.Against(key, Path.cwd(), commit, require, file),
    )
    run_id = audit.receipt["run_id"] if audit.receipt else None
    if call.json:
        terminal.print_json({"ok": audit.ok, "run_id": run_id, **dataclasses.asdict(audit)})
        return audit.ok
    if audit.receipt:
        terminal.say(audit.receipt["proof"]["summary"], bold=True)
    rows = [("ok" if f.ok else "FAIL", f.name, f.detail) for f in audit.findings]
    terminal.table(rows, coloured=0)
    name = f"of {run_id}" if run_id else f"in {target}"
    terminal.say(f"The receipt {name} {'holds' if audit.ok else 'does NOT hold'}.")
    return audit.ok


def _read(file: Path) -> tuple[Document | None, Document | None]:
    """Return the readable receipt and the envelope in a file, which has one of them or both."""
    match document := documents.parse_json(documents.read(file, RECEIPT_FILE), str(file)):
        case {"payloadType": _} | {"payload": _, "signatures": _}:
            return None, document
        case {"receipt": dict(receipt)} | dict(receipt) if re.fullmatch(
            r"[\w.-]+", _id_in(receipt)
        ):
            return receipt, document.get("envelope")
    raise InvalidInput(str(file), ["holds no receipt; save one with `relay watch ID --json`"])


def _id_in(receipt: Document) -> str:
    return str(receipt.get("run_id") or receipt.get("runId") or "")
