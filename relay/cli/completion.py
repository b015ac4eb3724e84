"""`relay completion`, and the answers to the script that it prints."""

import logging
from contextlib import suppress

import click
from click import shell_completion
from click.shell_completion import CompletionItem

from relay.cli.entry import COMPLETION_VARIABLE


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script with which SHELL completes commands, flags and ids.

    \b
    bash  in ~/.bashrc:  eval "$(relay completion bash)"
    zsh   in ~/.zshrc, after compinit:  eval "$(relay completion zsh)"
    fish  once:  relay completion fish > ~/.config/fish/completions/relay.fish
    """
    root = context.find_root()
    shell_completion.shell_complete(
        root.command, {}, str(root.info_name), COMPLETION_VARIABLE, f"{shell}_source"
    )


def answer(root: click.Command, program: str, shell: str) -> None:
    """Print the completions for the shell's line. An error would garble it, so none is shown."""
    logging.disable()
    with suppress(Exception, KeyboardInterrupt):
        dialect = shell_completion.get_completion_class(shell)
        assert dialect
        completer = dialect(root, {}, program, COMPLETION_VARIABLE)
        arguments, incomplete = completer.get_completion_args()
        # Most other arguments are paths, which the shell would no longer complete by itself.
        items = completer.get_completions(arguments, incomplete)
        for item in items or [CompletionItem(incomplete, type="file")]:
            click.echo(completer.format_completion(item))
