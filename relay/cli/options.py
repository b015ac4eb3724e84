"""How a command names a task, and the flags that say how to run it."""

import functools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

import click

from relay.base import limits
from relay.cli.common import duration, parse_flags, text_argument
from relay.contracts.authorization import Flag
from relay.contracts.config import Effort
from relay.contracts.cost import parse_dollars
from relay.contracts.spec import Options
from relay.executors.registry import EXECUTORS
from relay.transports.registry import TRANSPORTS

AMOUNT = click.IntRange(min=1)


def with_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags of `relay run`, and pass them as `options`. Put it above `with_call`."""

    @click.option("--allow", multiple=True, metavar="GLOB", help="Only these paths may change.")
    @click.option("--forbid", multiple=True, metavar="GLOB", help="These paths may not change.")
    @click.option("--check", multiple=True, metavar="CMD", help="A command that must pass.")
    @click.option(
        "--prove/--no-prove",
        default=None,
        help="Complete only if a test fails without the change. Default: as in relay.toml.",
    )
    @click.option(
        "--allow-known-failures", is_flag=True, help="Tests that failed before may still fail."
    )
    @click.option(
        "--hidden", multiple=True, metavar="PATH", help="Tests that the agent never sees."
    )
    @click.option("--accept", multiple=True, metavar="TEXT", help="An acceptance criterion.")
    @click.option(
        "--grant",
        multiple=True,
        type=click.Choice([f.value for f in Flag]),
        metavar="FLAG",
        help="Turn an authorization flag on.",
    )
    @click.option("--needs", multiple=True, metavar="CAPABILITY", help="What the runner must have.")
    @click.option(
        "--executor",
        callback=_installed_executor,
        metavar="NAME",
        help="Who does the work: codex, claude, command, or a plugin.",
    )
    @click.option("--command", metavar="CMD", help="Do the work with this command.")
    @click.option("--model", help="The agent's model. Default: as you have set it up.")
    @click.option(
        "--effort", type=click.Choice(get_args(Effort)), help="How hard the agent's model reasons."
    )
    @click.option("--review", is_flag=True, help="Have another model review the verified change.")
    @click.option(
        "--reviewer",
        type=click.Choice([t.name.value for t in TRANSPORTS.values() if not t.opens_window]),
        metavar="TRANSPORT",
        help="Review with this transport.",
    )
    @click.option(
        "--review-context",
        type=click.Choice(["files", "repo"]),
        help="Review the change; with repo, the reviewer can read the whole repository.",
    )
    @click.option(
        "--waive",
        multiple=True,
        metavar="GLOB",
        help="Binary, lock or generated files that the review may approve unread.",
    )
    @click.option("--api-confirmed", is_flag=True, help="Accept a paid reviewer's bills.")
    @click.option(
        "--deliver",
        type=click.Choice(["apply", "patch", "branch", "pr"]),
        help="Default: apply. With pr, Relay commits, pushes and opens a pull request.",
    )
    @click.option(
        "--race",
        type=click.IntRange(1, limits.RACER_COUNT),
        metavar="N",
        help="Make N attempts at once, and keep the best.",
    )
    @click.option("--max-attempts", type=AMOUNT, metavar="N", help="Default: 3.")
    @click.option(
        "--max-tokens", type=AMOUNT, metavar="N", help="For the agent and the decider together."
    )
    @click.option(
        "--max-cost",
        type=parse_dollars,
        metavar="USD",
        help="The same in money, such as 5 or 0.50.",
    )
    @click.option(
        "--max-amendments",
        type=click.IntRange(min=0),
        metavar="N",
        help="For a pull request's reviews and failed CI. Default: 5.",
    )
    @click.option(
        "--timeout", type=duration, metavar="TIME", help="For all attempts and checks: 90, 30m, 2h."
    )
    @click.option("--no-sandbox", is_flag=True, help="Run without the sandbox.")
    @functools.wraps(command)
    def wrapper(
        max_attempts: int | None,
        max_tokens: int | None,
        max_cost: float | None,
        max_amendments: int | None,
        timeout: float | None,
        no_sandbox: bool,
        **arguments: Any,
    ) -> Any:
        flags = {name: arguments.pop(name) for name in Options.model_fields if name in arguments}
        if flags["command"] and flags["executor"] not in (None, "command"):
            raise click.UsageError(
                "--command is for the `command` executor. Leave out one or the other."
            )
        given = {name: value for name, value in flags.items() if value is not None}
        budget = {
            "attempts": max_attempts,
            "tokens": max_tokens,
            "cost": max_cost,
            "seconds": timeout,
            "amendments": max_amendments,
        }
        options = parse_flags(Options, {**given, "budget": budget, "sandbox": not no_sandbox})
        if options.deliver == "pr":
            options = options.with_pull_request()
        return command(options=options, **arguments)

    return wrapper


def _installed_executor(context: click.Context, option: click.Parameter, name: str | None) -> Any:
    """A `click.Choice` whose choices, which include plugins, are listed only when it is used."""
    return None if name is None else click.Choice(list(EXECUTORS)).convert(name, option, context)


def task_argument(words: Sequence[str]) -> Path | str:
    """Return a contract's path, or an objective.

    What looks like a file name is a path, so that a mistyped one never reaches an agent.
    """
    if len(words) > 1:
        raise click.UsageError(f'Put the objective, and any glob, in quotes: "{" ".join(words)}"')
    [argument] = words
    looks_like_file = re.fullmatch(
        r"\S+\.json|\.{0,2}/\S+|\.{0,2}/.+\.json", argument, re.IGNORECASE
    )
    return (
        Path(argument) if looks_like_file or os.path.isfile(argument) else text_argument(argument)
    )
