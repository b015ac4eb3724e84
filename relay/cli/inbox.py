"""`relay inbox`, `relay list` and `relay dismiss`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from relay.base.errors import NotFound, Refused
from relay.cli import ids, inbox_text, terminal
from relay.cli.common import Call, limit_option, with_call
from relay.client import Client
from relay.contracts.config import CONFIG_FILE
from relay.workflows import listing, projects
from relay.workflows.listing import Filter

Command = Callable[..., Any]
EVERY_ENTRY = 1_000_000
everywhere_option = click.option("--all", "everywhere", is_flag=True, help="In every project.")
project_option = click.option("--project", metavar="NAME", help="Default: this folder's.")


@dataclass(frozen=True)
class Query:
    """The flags that choose workflows."""

    everywhere: bool
    project: str | None
    words: tuple[str, ...] = ()
    state: tuple[str, ...] = ()
    grade: tuple[str, ...] = ()
    person: str | None = None
    mine: bool = False

    def __post_init__(self) -> None:
        if self.everywhere and self.project:
            raise click.UsageError("Give --all or --project, not both.")
        if self.mine and self.person:
            raise click.UsageError("Give --mine or --person, not both.")

    def filter(self, client: Client) -> Filter:
        wanted = Filter.of(
            project=None if self.everywhere else self.project or _current_project(client),
            person=client.person if self.mine else self.person,
            state=self.state,
            grade=self.grade,
            search=" ".join(self.words),
        )
        return replace(wanted, unowned=self.mine)


def _current_project(client: Client) -> projects.Project | None:
    """None in a folder that is no project, such as the home folder."""
    here = projects.at(Path.cwd())
    marks = [here.root / CONFIG_FILE, *(up / ".git" for up in (here.root, *here.root.parents))]
    is_project = any(mark.exists() for mark in marks) and here.root != Path.home().resolve()
    return here if is_project or client.workflows(Filter(project=here), 1).entries else None


def with_query(command: Command) -> Command:
    def choice(name: str, values: list[str], text: str) -> Callable[[Command], Command]:
        kind = click.Choice(values, case_sensitive=False)
        return click.option(f"--{name}", multiple=True, type=kind, metavar=name.upper(), help=text)

    @click.argument("words", nargs=-1, metavar="[WORD]...")
    @everywhere_option
    @project_option
    @choice("state", [*listing.STATES], "working, waiting, or one state such as failed. Repeats.")
    @choice("grade", [*listing.GRADES], "proven, unproven, altered or none. Repeats.")
    @click.option("--person", metavar="NAME", help="Only this person's.")
    @click.option("--mine", is_flag=True, help="Only your own.")
    @functools.wraps(command)
    def wrapper(**arguments: Any) -> Any:
        flags = {name: arguments.pop(name) for name in Query.__dataclass_fields__}
        return command(query=Query(**flags), **arguments)

    return wrapper


@click.command()
@with_query
@limit_option(20, "entries in each section")
@with_call
def inbox(call: Call, query: Query, limit: int) -> None:
    """Show what needs you, what is ready to merge, what has finished and what is running.

    Each WORD must be in the objective, the id or the name of a changed file.
    """
    with call.connect() as client:
        wanted = query.filter(client)
        found = client.inbox(wanted, limit)
        if call.json:
            document = found.model_dump(mode="json")
            return terminal.print_json({"project": wanted.project_name, **document})
        by_default = wanted.project and not query.project
        overall = client.inbox(replace(wanted, project=None), 1) if by_default else found
    view = inbox_text.View(client.person, wanted)
    view.inbox(found)
    if (elsewhere := overall.total - found.total) > 0:
        asking = overall.needs_you.total - found.needs_you.total
        urgent = f", of which {asking:,} need{'s' * (asking == 1)} you" if asking > 0 else ""
        terminal.say(f"{elsewhere:,} more in other projects{urgent}: add --all.", dim=not urgent)
    return None


@click.command("list")
@with_query
@click.option("--nodes", is_flag=True, help="Also list nodes and racers.")
@click.option("--after", metavar="CURSOR", help="Go on after the page that gave this cursor.")
@limit_option(20, "workflows")
@with_call
def list_(call: Call, query: Query, nodes: bool, after: str | None, limit: int) -> None:
    """List and search workflows, newest first.

    Each WORD must be in the objective, the id or the name of a changed file.
    """
    with call.connect() as client:
        wanted = replace(query.filter(client), children=nodes)
        page = client.workflows(wanted, limit, after)
        if call.json:
            found = [each.model_dump(mode="json") for each in page.entries]
            return terminal.print_json(
                {
                    "project": wanted.project_name,
                    "workflows": found,
                    "next_cursor": page.next_cursor,
                }
            )
        if wanted.words and wanted.project and not (page.entries or query.project):
            everywhere = replace(wanted, project=None)
            if (page := client.workflows(everywhere, limit, after)).entries:
                terminal.note(f"Nothing matches in {wanted.project_name}. In other projects:")
            wanted = everywhere
    return inbox_text.View(client.person, wanted).workflows(page)


@click.command()
@click.argument("targets", nargs=-1, metavar="[ID]...", type=ids.RESULT)
@click.option("--finished", is_flag=True, help="All of yours that the inbox lists as finished.")
@everywhere_option
@project_option
@with_call
def dismiss(
    call: Call, targets: tuple[str, ...], finished: bool, everywhere: bool, project: str | None
) -> None:
    """Take ended workflows, or reviews that need a person, out of the inbox.

    Nothing is deleted: `relay list` still finds a workflow, and `relay apply` still writes it.
    """
    if bool(targets) == finished or (targets and (everywhere or project)):
        raise click.UsageError("Give ids, or --finished. --all and --project go with --finished.")
    query = Query(everywhere, project, mine=True)
    with call.connect() as client:
        if finished:
            entries = client.inbox(query.filter(client), EVERY_ENTRY).finished.entries
            targets = tuple(entry.id for entry in entries)
        done = _dismiss_each(call, client, targets)
    if call.json:
        terminal.print_json({"dismissed": done})
    elif not targets:
        terminal.say("Nothing of yours is listed as finished.")


def _dismiss_each(call: Call, client: Client, targets: tuple[str, ...]) -> list[str]:
    """One that is refused does not hold up the others."""
    done, problems = [], []
    for target in dict.fromkeys(targets):
        try:
            was_listed = client.dismiss(target)
        except (Refused, NotFound) as error:
            problems.append(error)
            continue
        done += [target] * was_listed
        if not call.json:
            terminal.say(f"{target} {'is dismissed' if was_listed else 'is not in the inbox'}.")
    if problems:
        raise type(problems[0])("\n".join(map(str, problems)))
    return done
