"""The flags by which a trigger names its task and its workspace."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from relay.base import documents
from relay.cli import terminal
from relay.cli.options import task_argument, with_options
from relay.client import Client
from relay.contracts.authorization import Flag
from relay.contracts.config import load_config
from relay.contracts.launch import Launch, Placement, TaskFile
from relay.contracts.pull_request import PullTarget
from relay.contracts.remote import Workspace
from relay.contracts.repository import Access
from relay.contracts.spec import Folder, Options
from relay.triggers.launch import check, place_of
from relay.workflows.intake import pull_targets, submission
from relay.workspace import branch

Command = Callable[..., Any]


@dataclass(frozen=True)
class LaunchFlags:
    """The task, workspace and options that a trigger's command line names."""

    words: tuple[str, ...]
    file: Path | None
    workspace: str | None
    options: Options
    github: Access | None = None
    """Where pull requests go, if the trigger says so itself."""

    @property
    def names_a_task(self) -> bool:
        return bool(self.words or self.file)

    def placement(self, client: Client, folder: Path = Path()) -> Placement:
        """Return where and how to run: in the named workspace, else in the one at `folder`."""
        settings = client.settings
        place = self.workspace or submission.folder_at(folder, settings)
        return Placement(
            options=self.options,
            place=place,
            github=self._github(client, place) if self.options.deliver == "pr" else None,
            person=client.person,
            decider=settings.decider,
            decision_model=settings.decision_model,
        )

    def launch(self, client: Client, name: str, folder: Path = Path()) -> Launch:
        """Validate the task, hand its secrets to the stack, and return it to be stored."""
        given = {**dict(self.placement(client, folder)), "task": self._task()}
        launch = documents.validate(Launch, given, "the task")
        place = hand_over(client, launch.place)
        checked = check(launch, place, client.settings.current(), name)
        policy = checked.policy
        if isinstance(place, Folder) and checked.options.delivery == "branch":
            target = f"relay/{submission.slug(policy.task_id)}"
            branch.start(Path(place.root), target, pushes=Flag.GIT_PUSH in policy.flags)
        if checked.options.asks_for_review:
            client.await_runner()  # only a runner can say which reviewers it has
        submission.reviewers_for(client.engine, checked.options)
        for flag in sorted(policy.needed_flags - policy.flags):
            notice = f"Each run will wait for you to grant `{flag}`. --grant {flag} does so now."
            terminal.say(notice, err=True, fg="yellow")
        return launch

    def _github(self, client: Client, named: Folder | str) -> Access:
        """Refuse now what would keep every run from opening its pull request."""
        place, settings = hand_over(client, named), client.settings
        access = self.github or pull_targets.access_to(place, settings)
        client.check_github(access)
        if isinstance(place, Workspace):  # a folder's branch may be another by then
            pull_targets.with_base(PullTarget(access=access), place, "", settings)
        return access

    def _task(self) -> TaskFile | str:
        if self.words and self.file:
            raise click.UsageError("Give --task or an objective, not both.")
        named = task_argument(self.words) if self.words else self.file or ""
        if isinstance(named, Path):
            return submission.read(named.absolute())
        if not named.strip():
            raise click.UsageError("Name the task: --task FILE, or an objective in quotes.")
        return named


def hand_over(client: Client, named: Folder | str) -> submission.Place:
    """Give the local stack the secrets that tasks in this workspace may use."""
    with client.database.begin() as connection:
        place = place_of(connection, named)
    if isinstance(place, Workspace):
        client.hand_over(*filter(None, [place.remote.token_env]))
        client.hand_over_secrets(place.remote.root, place.config)
    else:
        client.hand_over_secrets(place.root, load_config(Path(place.root)))
    return place


def with_launch(metavar: str = "[OBJECTIVE]") -> Callable[[Command], Command]:
    """Add words, --task, --workspace and the flags of `relay run`, passed as `launch_flags`.

    Put it below the command's own arguments, and above `with_call`.
    """

    def decorate(command: Command) -> Command:
        @click.argument("words", nargs=-1, metavar=metavar)
        @click.option(
            "--task", "file", type=Path, metavar="FILE", help="A contract, which is read now."
        )
        @click.option(
            "--workspace", metavar="NAME", help="A registered workspace, not a folder here."
        )
        @with_options
        @functools.wraps(command)
        def wrapper(
            words: tuple[str, ...],
            file: Path | None,
            workspace: str | None,
            options: Options,
            **arguments: Any,
        ) -> Any:
            if workspace and options.deliver == "apply" and "deliver" in options.model_fields_set:
                raise click.UsageError(
                    "A registered workspace has no working tree. Use --deliver pr, branch or patch."
                )
            return command(launch_flags=LaunchFlags(words, file, workspace, options), **arguments)

        return wrapper

    return decorate
