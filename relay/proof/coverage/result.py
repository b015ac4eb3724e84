"""Which changed lines no test ran."""

from relay.contracts.values import Value


class Uncovered(Value):
    path: str
    lines: tuple[int, ...]


class Unmeasured(Value):
    path: str
    reason: str


class Coverage(Value):
    """Of the changed source files. Tests, configuration and documents are left out."""

    tools: tuple[str, ...] = ()
    """Those that measured a file."""
    lines: int = 0
    """How many changed lines of code were measured."""
    uncovered: tuple[Uncovered, ...] = ()
    unmeasured: tuple[Unmeasured, ...] = ()
    reason: str | None = None
    """Why nothing at all was measured."""
