"""`relay runtime restore` and `relay runtime upgrade-postgres`, for the embedded database."""

from pathlib import Path

import click

from relay.cli import terminal
from relay.cli.common import Call, with_call
from relay.ops.stack import rebuild


@click.command()
@click.argument("backup", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@with_call
def restore(call: Call, backup: Path) -> None:
    """Stop the local stack, and put BACKUP in the place of its database, which is kept."""
    kept = rebuild.restore(call.settings(), backup, terminal.note)
    call.reply(
        {"ok": True, "kept": kept and str(kept)},
        f"Restored {backup}. The stack is down.{_where_kept(kept)}\n"
        "To go back to an earlier Relay, install it now: this one migrates at its next command.",
    )


@click.command("upgrade-postgres")
@click.option(
    "--old-bin",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="The programs of the Postgres that wrote the data, if Relay does not find them.",
)
@with_call
def upgrade_postgres(call: Call, old_bin: Path | None) -> None:
    """Stop the local stack, and carry its data over to a newer major version of Postgres."""
    done = rebuild.upgrade_postgres(call.settings(), old_bin, terminal.note)
    document = {
        "ok": True,
        "old_major": done.old_major,
        "new_major": done.new_major,
        "kept": done.kept and str(done.kept),
    }
    if done.old_major == done.new_major:
        return call.reply(document, f"The data is already on Postgres {done.new_major}.")
    return call.reply(
        document,
        f"The data is now on Postgres {done.new_major}, and every table matches the original."
        f"{_where_kept(done.kept)}\nThe next command starts the stack.",
    )


def _where_kept(folder: Path | None) -> str:
    return f"\nThe former data stays in {folder} until you delete it." if folder else ""
