"""`relay task`, which needs no database."""

import sys
from pathlib import Path

import click

from relay.base import documents
from relay.base.errors import InvalidInput
from relay.cli import terminal
from relay.contracts.graph import Graph, is_graph
from relay.contracts.task import Contract

task = click.Group("task", help="Validate a Task Contract.")


@task.command("validate-vnext")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@click.option("--db", hidden=True, expose_value=False)
def validate_vnext(file: Path, as_json: bool) -> None:
    """Say whether FILE is a valid vNext Task Contract, or a valid graph."""
    try:
        document = documents.parse_json(documents.read(file), str(file))
        whole = isinstance(document, dict) and is_graph(document)
        documents.validate(Graph if whole else Contract, document, str(file))
        problems = []
    except InvalidInput as error:
        problems = [f"{file}: {problem}" for problem in error.problems]
    if as_json:
        terminal.print_json({"valid": not problems, "errors": problems})
    else:
        terminal.say("\n- ".join(["INVALID", *problems]) if problems else "VALID")
    sys.exit(terminal.FAILED if problems else terminal.DONE)
