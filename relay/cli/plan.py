"""`relay plan`."""

import shlex
from pathlib import Path

import click

from relay.base import documents
from relay.base.errors import Refused
from relay.cli import terminal
from relay.cli.common import Call, text_argument, with_call
from relay.contracts.config import CONFIG_FILE, load_config
from relay.workflows.intake import planning, submission


@click.command()
@click.argument("objective")
@click.option("--output", type=Path, default="plan.json", show_default=True, metavar="FILE")
@click.option("--model", help="Default: the decider's.")
@with_call
def plan(call: Call, objective: str, output: Path, model: str | None) -> None:
    """Have the primary model draft a task or a graph for OBJECTIVE. Nothing is run.

    The model is sent the objective, the project's checks and the names of its files.
    """
    if not (text := text_argument(objective).strip()):
        raise click.UsageError("The objective is blank.")
    if output.exists() or not output.parent.is_dir():
        raise Refused(f"{output} exists, or its folder does not. Name another --output.")
    settings = call.settings()
    root = Path(submission.folder_at(Path(), settings).root)
    drafted = planning.draft(text, root, settings, model)
    with output.open("xb") as file:
        file.write(documents.to_json(drafted.document))
    if call.json:
        return terminal.print_json({"file": str(output), "plan": drafted.document})
    for step in drafted.steps:
        after = f" (after {', '.join(step.depends_on)})" if step.depends_on else ""
        terminal.say(f"{step.id}{after}: {step.objective}", bold=True)
        scopes = [("may change", ", ".join(step.allowed_changes) or "nothing")]
        checks = [("check", check) for check in step.validation]
        terminal.table([*scopes, *checks, *(("accept", c) for c in step.acceptance_criteria)])
    if project_checks := load_config(root).checks:
        terminal.say(f"The finished work must also pass the checks of {CONFIG_FILE}:", bold=True)
        terminal.table([("check", check) for check in project_checks])
    terminal.say(f"\nEvery flag in {output} is off. Read it, and then:")
    return terminal.say(f"  relay run {shlex.quote(str(output))} --grant shell", fg="cyan")
