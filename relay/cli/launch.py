"""The flags by which a trigger names its task and its workspace."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from relay import submission
from relay.cli import terminal
from relay.cli.options import task_argument, with_options
from relay.client import Client
from relay.contracts import documents
from relay.contracts.authorization import Flag
from relay.contracts.launch import Launch, TaskFile
from relay.contracts.remote import Workspace
from relay.contracts.terms import Folder, Options
from relay.triggers import launch as launching
from relay.workspace import branch


@dataclass(frozen=True)
class Wish:
    """What the flags say. `task` is None where none was named."""

    task: TaskFile | str | None
    workspace: str | None
    options: Options

    def place(self, client: Client, folder: Path = Path()) -> Folder | str:
        """The workspace that was named, else the one at `folder`."""
        if self.workspace is None:
            return submission.folder_at(folder, client.settings)
        return self.workspace

    def launch(self, client: Client, name: str, folder: Path = Path()) -> Launch:
        """Refuse now what could never start, and hand the workspace's secrets to the stack."""
        settings = client.settings
        given = {
            "task": self.task,
            "options": self.options,
            "place": self.place(client, folder),
            "decider": settings.decider,
            "decision_model": settings.decision_model,
        }
        if not (self.task.strip() if isinstance(self.task, str) else self.task):
            raise click.UsageError("Name the task: --task FILE, or an objective in quotes.")
        launch = documents.validate(Launch, given, "the task")
        with client.database.begin() as connection:
            place = launching.place_of(connection, launch)
        checked = launching.check(launch, place, settings.current(), name)
        policy = checked.policy
        if isinstance(place, Workspace):
            client.hand_over_secrets(place.remote.root, checked.config)
        else:
            client.hand_over_secrets(place.root, checked.config)
            if checked.options.deliver == "branch":
                target = f"relay/{submission.slug(policy.task_id)}"
                branch.start(Path(place.root), target, pushes=Flag.GIT_PUSH in policy.flags)
        submission.reviewers_for(client.engine, checked.options)
        for flag in sorted(policy.needed_flags - policy.flags):
            notice = f"Each run will wait for you to grant `{flag}`. --grant {flag} does so now."
            terminal.say(notice, err=True, fg="yellow")
        return launch


def with_launch(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add OBJECTIVE, --task, --workspace and the flags of `relay run`, and pass them as `wish`.

    Put it below the command's own arguments, and above `with_call`.
    """

    @click.argument("words", nargs=-1, metavar="[OBJECTIVE]")
    @click.option(
        "--task", "file", type=Path, metavar="FILE", help="A contract, which is read now."
    )
    @click.option("--workspace", metavar="NAME", help="A registered workspace, not a folder here.")
    @with_options
    @functools.wraps(command)
    def wrapper(
        words: tuple[str, ...],
        file: Path | None,
        workspace: str | None,
        options: Options,
        **arguments: Any,
    ) -> Any:
        if words and file:
            raise click.UsageError("Give --task or an objective, not both.")
        if workspace and options.deliver == "apply" and "deliver" in options.model_fields_set:
            raise click.UsageError(
                "A registered workspace has no working tree. Use --deliver branch or patch."
            )
        named = task_argument(words) if words else file
        task = submission.read(named.absolute()) if isinstance(named, Path) else named
        return command(wish=Wish(task, workspace, options), **arguments)

    return wrapper
