"""The flags by which a GitHub source takes issues."""

from dataclasses import replace
from typing import Any

import click

from relay.cli import terminal
from relay.cli.launch import Command, LaunchFlags, hand_over
from relay.client import Client
from relay.contracts.launch import Launch
from relay.triggers.launch import check

DEFAULT_TASK = "Make the change that the issue asks for, with a test that fails without it."
CI_FOLDERS = (".github/workflows", ".github/actions")
"""A push runs these with CI's secrets, before anyone has read the change."""


def with_issue_flags(command: Command) -> Command:
    label = click.option(
        "--label",
        "labels",
        multiple=True,
        metavar="NAME",
        help="This label, or a mention, turns an issue into a pull request.",
    )
    task = click.option(
        "--issue-task",
        metavar="TASK",
        help="An objective or a contract for issues. Without --label, only a mention starts it.",
    )
    return label(task(command))


def takes_issues(flags: dict[str, Any]) -> bool:
    return bool(flags["labels"]) or flags["issue_task"] is not None


def issue_task(client: Client, name: str, shared: LaunchFlags, flags: dict[str, Any]) -> Launch:
    """It has the source's flags of `relay run`, delivers a pull request, and leaves CI alone."""
    if shared.names_a_task and flags["issue_task"] is None:
        terminal.note("The task is for failed CI runs. To give issues one, use --issue-task.")
    if not shared.options.sandbox:
        terminal.note("An agent with no sandbox will read issues, which anyone may have written.")
    words = (DEFAULT_TASK if flags["issue_task"] is None else flags["issue_task"],)
    own = replace(shared, words=words, file=None, options=shared.options.with_pull_request())
    launch = own.launch(client, name)
    policy = check(launch, hand_over(client, launch.place), client.settings.current(), name).policy
    if not policy.checks:
        terminal.note(
            "Issues have no checks, so each task will wait for you to accept it. "
            "Add the source again with --check COMMAND."
        )
    unnamed = (f"{f}/**" for f in CI_FOLDERS if not any(s.startswith(f) for s in policy.named))
    return launch.but(options=launch.options.but(forbid=(*launch.options.forbid, *unnamed)))
