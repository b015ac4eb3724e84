"""`relay receipt` and `relay key`."""

import click

from relay.cli import ids, terminal
from relay.cli.common import Call, with_call


@click.command()
@click.argument("run_id", metavar="ID", type=ids.WORKFLOW)
@with_call
def receipt(call: Call, run_id: str) -> None:
    """Print a workflow's signed receipt, a DSSE envelope. `relay verify FILE --key` checks it."""
    with call.connect() as client:
        terminal.print_json(client.envelope(run_id))


@click.command()
@with_call
def key(call: Call) -> None:
    """Print the public key by which others check the receipts that this machine signs."""
    from relay.workflows import signing  # loads cryptography

    settings = call.settings()
    if not settings.signing_key_file:  # an earlier command may have named one to the stack
        settings = settings.current()
    text, key_id = signing.public_key_text(settings), signing.signer(settings).public_key.keyid
    call.reply({"keyid": key_id, "public_key": text}, text.rstrip())
