"""The flags by which a GitHub source takes issues."""

from dataclasses import replace
from typing import Any

import click

from relay.cli import terminal
from relay.cli.launch import Command, LaunchFlags
from relay.client import Client
from relay.contracts.launch import Launch

DEFAULT_TASK = "Make the change that the issue asks for, with a test that fails without it."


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
    """It has the source's flags of `relay run`, and always delivers a pull request."""
    if shared.names_a_task and flags["issue_task"] is None:
        terminal.note("The task is for failed CI runs. To give issues one, use --issue-task.")
    if not shared.options.sandbox:
        terminal.note("An agent with no sandbox will read issues, which anyone may have written.")
    words = (DEFAULT_TASK if flags["issue_task"] is None else flags["issue_task"],)
    own = replace(shared, words=words, file=None, options=shared.options.with_pull_request())
    return own.launch(client, name)
