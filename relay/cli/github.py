"""`relay source add-github` and `relay ingress github`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from relay.base import limits
from relay.cli import github_setup, ids, issue_flags, launch, terminal
from relay.cli.common import Call, duration, parse_flags, with_call
from relay.cli.stack import become_web
from relay.cli.trigger_commands import announce
from relay.client import Client
from relay.contracts.conversation import Transport
from relay.contracts.remote import Workspace
from relay.contracts.repository import GITHUB_API
from relay.contracts.sources import MENTION, POLL_SECONDS, GitHubSource, Poll, Rules
from relay.ops.stack.layout import LOOPBACK
from relay.store import registry
from relay.store.registry import Kind
from relay.triggers import service as trigger_service
from relay.workflows import store as workflow_store


@click.command("add-github")
@click.argument("name", metavar="ID")
@click.option("--poll", is_flag=True, help="Ask GitHub what is new. It needs no public address.")
@click.option("--poll-every", type=duration, metavar="TIME", help=f"Default: {POLL_SECONDS}s.")
@click.option("--secret-env", metavar="NAME", help="The variable with the webhook's secret.")
@click.option(
    "--workflow", metavar="ID", type=ids.WORKFLOW, help="A workflow that its events wake."
)
@click.option("--branch", multiple=True, metavar="GLOB", help="Only CI on it, and pulls into it.")
@click.option("--ci-workflow", multiple=True, metavar="NAME", help="Only failures of this one.")
@click.option("--allow-forks", is_flag=True, help="Act on commits from forks too.")
@click.option("--repo", metavar="OWNER/NAME", help="Default: from the workspace's URL.")
@click.option("--token-env", metavar="NAME", help="The token's variable. Default: `gh`'s token.")
@click.option("--api-url", default=GITHUB_API, show_default=True, metavar="URL")
@click.option(
    "--review-pulls",
    type=click.Choice([t.value for t in Transport if not t.in_browser]),
    metavar="TRANSPORT",
    help="Review pull requests with this transport.",
)
@click.option(
    "--pull-context",
    type=click.Choice(["files", "repo"]),
    help="With repo, the reviewer of a pull request can read the whole repository.",
)
@click.option("--prove-pulls", is_flag=True, help="Grade pull requests by the workspace's checks.")
@click.option("--mention", metavar="WORD", help=f"What addresses Relay. Default: {MENTION}.")
@issue_flags.with_issue_flags
@launch.with_launch()
@with_call
def add_github(call: Call, name: str, launch_flags: launch.LaunchFlags, **flags: Any) -> None:
    """Poll GitHub, take its webhooks at /webhooks/github/ID, or both.

    A task, if named, answers failed CI runs. In a clone, --poll needs no --workspace.
    """
    registry.check_name(Kind.SOURCE, name)
    if flags["pull_context"] and not flags["review_pulls"]:
        raise click.UsageError("--pull-context needs --review-pulls.")
    added = parse_flags(GitHubSource, {**flags, "poll": None})
    reads_pulls = flags["review_pulls"] or flags["prove_pulls"]
    has_rules = launch_flags.names_a_task or reads_pulls or issue_flags.takes_issues(flags)
    _check_feeding(flags, has_use=bool(has_rules or added.workflow))
    with call.connect() as client:
        if added.workflow:
            with client.database.begin() as connection:
                workflow_store.load(connection, added.workflow)
        if has_rules:
            if flags["poll"] and not launch_flags.workspace:
                named = github_setup.workspace_of_clone(client, name, flags)
                launch_flags = replace(launch_flags, workspace=named)
            added = added.but(rules=_rules(client, name, launch_flags, flags))
        if flags["poll"]:
            access = github_setup.access(client, flags, launch_flags.workspace)
            seconds = flags["poll_every"] or POLL_SECONDS
            added = added.but(poll=Poll(**dict(access), seconds=seconds))
        token_env = added.access.token_env if added.access else None
        for variable in filter(None, (added.secret_env, token_env)):
            client.hand_over(variable)
            if client.stack and not client.settings.environment().get(variable):
                terminal.say(
                    f"{variable} is not set. Set it for `relay up`.", err=True, fg="yellow"
                )
        cursor = github_setup.first_poll(client, name, added) if added.poll else None
        entry = trigger_service.add(client.engine, Kind.SOURCE, name, added, client.person, cursor)
        announce(call, client, entry)


def _check_feeding(flags: dict[str, Any], *, has_use: bool) -> None:
    if not (flags["poll"] or flags["secret_env"]):
        raise click.UsageError("Give --poll, or --secret-env for a webhook, or both.")
    if flags["poll_every"] and not flags["poll"]:
        raise click.UsageError("--poll-every goes with --poll.")
    if flags["poll_every"] and not 1 <= flags["poll_every"] <= 24 * 3600:
        raise click.UsageError("--poll-every must be between 1s and 1d.")
    if flags["poll"] and not has_use:
        raise click.UsageError("There is nothing to poll for. Name a task, or give a rule's flag.")


def _rules(
    client: Client, name: str, launch_flags: launch.LaunchFlags, flags: dict[str, Any]
) -> Rules:
    if launch_flags.workspace is None:
        raise click.UsageError("A rule needs --workspace. See `relay workspace add --help`.")
    place = launch.hand_over(client, launch_flags.workspace)
    assert isinstance(place, Workspace)
    given = {
        **flags,
        "issue_task": None,
        "workspace": launch_flags.workspace,
        **dict(github_setup.access(client, flags, launch_flags.workspace)),
        "api_confirmed": launch_flags.options.api_confirmed,
    }
    rules = parse_flags(Rules, {key: value for key, value in given.items() if value is not None})
    if rules.prove_pulls and not place.config.checks:
        raise click.UsageError(
            f"--prove-pulls needs checks, and the workspace {rules.workspace} has none. "
            "Add it again with a --config that has `checks`."
        )
    if rules.review_pulls:
        client.reviews.reviewers(
            rules.review_pulls, api_confirmed=rules.api_confirmed, context=rules.pull_context
        )
    launch_flags = replace(launch_flags, github=rules.access)
    if issue_flags.takes_issues(flags):
        rules = rules.but(issue_task=issue_flags.issue_task(client, name, launch_flags, flags))
    return rules.but(fix=launch_flags.launch(client, name)) if launch_flags.names_a_task else rules


ingress = click.Group("ingress", help="Receive webhooks.")


@ingress.command()
@click.option("--host", default=LOOPBACK, show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8788, show_default=True)
@click.option(
    "--max-bytes",
    type=click.IntRange(1, limits.WEBHOOK),
    default=limits.WEBHOOK,
    help="Default: 25 MiB.",
)
@click.option(
    "--cwd",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Where a relative --db starts.",
)
@with_call
def github(call: Call, host: str, port: int, max_bytes: int, cwd: Path | None) -> None:
    """Serve /webhooks/github/ID for every GitHub source, until interrupted."""
    os.chdir(cwd or ".")
    flags = (f"--host={host}", f"--port={port}", f"--max-bytes={max_bytes}")
    become_web(call, call.settings(), "ingress", *flags)
