"""What is asked of `relay prove`."""

from relay.contracts.config import Table
from relay.contracts.proof import Grade
from relay.contracts.values import Command, Count, Text


class Request(Table):
    diff: Text | None = None
    staged: bool = False
    pr: Count | None = None
    check: tuple[Command, ...] = ()
    require: Grade | None = None
    """None leaves it to `prove` in relay.toml."""
    allow_known_failures: bool = False
    hidden: tuple[Text, ...] = ()
    network: bool = False
    sandbox: bool = True
    coverage: bool = True
