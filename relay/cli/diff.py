"""`relay diff`."""

import sys

import click

from relay.base import invisible
from relay.cli import ids, terminal
from relay.cli.common import Call, with_call
from relay.workspace import patches

COLOURS = {"+": "green", "-": "red", "@": "cyan"}
STAT_FIELDS = ("path", "old_path", "added", "removed", "binary", "old_mode", "new_mode")


@click.command()
@click.argument("run_id", metavar="ID", type=ids.WORKFLOW)
@click.option("--stat", is_flag=True, help="Print only each file and its changed lines' counts.")
@with_call
def diff(call: Call, run_id: str, stat: bool) -> None:
    """Print a workflow's patch. Into a pipe or a file it goes byte for byte, for `git apply`."""
    with call.connect() as client:
        patch = client.patch(run_id)
    if stat:
        _show_stat(call, run_id, patches.files(patch))
    elif call.json:
        terminal.print_json({"run_id": run_id, "patch": patch.decode(errors="backslashreplace")})
    elif not sys.stdout.isatty():
        click.echo(patch, nl=False)
    else:
        for line in patch.decode(errors="backslashreplace").split("\n")[:-1]:
            click.secho(
                invisible.shown(line), fg=COLOURS.get(line[:1]), bold=line.startswith("diff")
            )


def _show_stat(call: Call, run_id: str, files: list[patches.PatchFile]) -> None:
    added, removed = sum(file.added for file in files), sum(file.removed for file in files)
    if call.json:
        listed = [{name: getattr(file, name) for name in STAT_FIELDS} for file in files]
        terminal.print_json({"run_id": run_id, "added": added, "removed": removed, "files": listed})
        return
    terminal.table([_row(file) for file in files])
    terminal.say(f"{len(files):,} file{'s' * (len(files) != 1)}, +{added:,} -{removed:,}")


def _row(file: patches.PatchFile) -> tuple[str, str]:
    name = f"{file.old_path} -> {file.path}" if file.old_path else file.path
    if file.old_mode and file.new_mode and file.old_mode != file.new_mode:
        name += f" (mode {file.old_mode} -> {file.new_mode})"
    return "binary" if file.binary else f"+{file.added:,} -{file.removed:,}", invisible.shown(name)
