"""The command tree. A command's module is loaded only when it is run, so `--help` is instant."""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import click
from click.shell_completion import CompletionItem

from relay import __version__
from relay.base import proxies
from relay.base.errors import InvalidInput, RelayError
from relay.base.files import printable
from relay.cli import completion, terminal
from relay.cli.entry import COMPLETION_VARIABLE

# name: (module, one line of help)
COMMANDS = {
    "run": ("run", "Run a task in this folder, and follow it."),
    "amend": ("amend", "Continue a finished workflow, on top of its change."),
    "prove": ("prove", "Grade anybody's change by its tests, with no agent."),
    "plan": ("plan", "Have a model draft a task or a graph."),
    "review": ("review", "Have another model review files or a diff."),
    "chat": ("review", "Ask another model anything."),
    "conversation": ("review", "Show, wait for or cancel a run; close a conversation."),
    "finding": ("findings", "Dismiss a review's finding; list or restore the dismissed."),
    "mcp": ("serve", "Serve Relay's tools to an agent over MCP."),
    "inbox": ("inbox", "Show what needs you, is ready to merge, or is running."),
    "list": ("inbox", "List and search workflows."),
    "dismiss": ("inbox", "Take a result out of the inbox."),
    "status": ("runtime", "Show what needs a person, and the latest workflows."),
    "watch": ("watch", "Show one workflow, or serve the dashboard and its API."),
    "open": ("browser", "Open the dashboard in a browser that can act for you."),
    "token": ("browser", "List or revoke the tokens of browsers."),
    "logs": ("logs", "Print the whole output of a workflow's agent and checks."),
    "diff": ("diff", "Print a workflow's patch."),
    "apply": ("results", "Write a workflow's change to this working tree."),
    "undo": ("results", "Take a workflow's change out of this working tree."),
    "checkout": ("amend", "Put any attempt's work in a Git worktree of its own."),
    "verify": ("results", "Check a receipt: by its signature, or against the database."),
    "receipt": ("receipts", "Print a workflow's signed receipt."),
    "key": ("receipts", "Print the public key that receipts are checked by."),
    "rerun": ("rerun", "Run a graph's node again, and reuse those that passed."),
    "steer": ("steer", "Send a message to a workflow's agent while it works."),
    "human": ("answers", "Reply to an Attention."),
    "approval": ("answers", "Grant or deny a flag."),
    "workflow": ("answers", "Cancel, pause or resume a workflow."),
    "signal": ("answers", "Wake, resume, grant or deny with free text."),
    "notify": ("notify", "Be told of Attention and of finished workflows."),
    "digest": ("digest", "Sum up the night."),
    "schedule": ("schedule", "Run a task by the clock."),
    "source": ("source", "Start work from a file, a commit or GitHub."),
    "pr": ("pulls", "List the pull requests that Relay follows, or stop following one."),
    "workspace": ("workspace", "Register a Git repository for triggers to work on."),
    "ingress": ("github", "Receive GitHub's webhooks."),
    "demo": ("demo", "Take a short tour, on a scripted model."),
    "init": ("init", "Write relay.toml, and try its checks in the sandbox."),
    "doctor": ("doctor", "Check this machine, and name each fix."),
    "up": ("stack", "Start the local stack."),
    "down": ("stack", "Stop the local stack."),
    "runner": ("runner", "Run agents on this machine; list the fleet."),
    "service": ("stack", "Run the stack after each reboot, or in the foreground."),
    "runtime": ("runtime", "The database: schema, Attention, events and artifacts."),
    "flower": ("flower", "Show every worker and job in a browser."),
    "spending": ("spending", "Show what each person and project has spent."),
    "prune": ("prune", "Remove old traces, artifacts and caches."),
    "task": ("task", "Validate a Task Contract."),
    "completion": ("completion", "Print the script for bash, zsh or fish to complete with."),
}


class Tree(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            raise click.NoSuchCommand(cmd_name, possibilities=list(COMMANDS), ctx=ctx)
        return self.load(cmd_name)

    def load(self, name: str) -> click.Command:
        module = importlib.import_module(f"relay.cli.{COMMANDS[name][0]}")
        command: click.Command = getattr(module, "list_" if name == "list" else name)
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem[str]]:
        named = [name for name in COMMANDS if name.startswith(incomplete)]
        flags = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=COMMANDS[name][1]) for name in named), *flags]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in COMMANDS.items()])


@click.group(cls=Tree, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "--version", "-v", message="%(version)s")
def relay() -> None:
    """Hand work to coding agents, and accept nothing on their word.

    Exit codes: 0 done, 1 failed or refused, 2 wrong usage, 3 waiting for a person.
    """


def serve_mcp() -> None:
    """The `gpt-control-mcp` program."""
    sys.argv.insert(1, "mcp")
    main()


def main() -> None:
    gc.set_threshold(200_000)  # a short command spends a fifth of its time collecting imports
    atexit.register(gc.freeze)
    os.environ.update(proxies.respelled(os.environ))
    program = os.path.basename(sys.argv[0])
    shell, _, request = os.environ.get(COMPLETION_VARIABLE, "").partition("_")
    if request == "complete":
        completion.answer(relay, program, shell)
        return
    with report_errors():
        _check_arguments()
        relay(prog_name=program, color=False if os.environ.get("NO_COLOR") else None)


@contextmanager
def report_errors() -> Iterator[None]:
    try:
        yield
    except (RelayError, OSError) as error:
        terminal.say(f"relay: {error}", err=True)
        if _wants_json(sys.argv):
            terminal.print_json(terminal.error_document(error))
        sys.exit(terminal.FAILED)


def _wants_json(argv: list[str]) -> bool:
    return "--json" in argv or "--format=json" in argv or ("--format", "json") in pairwise(argv)


def _check_arguments() -> None:
    for argument in sys.argv[1:]:
        if printable(argument) != argument:
            raise InvalidInput(
                "the command line", [f"{printable(argument)} is not UTF-8; retype it"]
            )
