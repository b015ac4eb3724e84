"""Every error that Relay raises on purpose. A message says what is wrong and what to do."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from relay.contracts.cost import Cost


class RelayError(Exception):
    code = "error"
    retryable = False


class InvalidInput(RelayError):
    """A contract, a configuration file or a flag is malformed."""

    code = "invalid_input"

    def __init__(self, source: str, problems: Iterable[str]) -> None:
        self.problems = tuple(problems)
        separator = " " if len(self.problems) == 1 else "\n  - "
        super().__init__(separator.join((f"{source}:", *self.problems)))


class LimitExceeded(RelayError):
    code = "limit_exceeded"


class NotFound(RelayError):
    code = "not_found"


class Refused(RelayError):
    """The request is well formed, but policy or the workflow's state rules it out."""

    code = "refused"


class NothingChanged(Refused):
    """A change was to be reviewed, and it is empty."""


class Unavailable(RelayError):
    """A server or a program that Relay needs is missing or broken."""

    code = "unavailable"


class TryLater(RelayError):
    """A provider is busy or out of reach; the same request may succeed after a delay."""

    code = "try_later"
    retryable = True

    def __init__(self, message: str, seconds: float | None = None) -> None:
        super().__init__(message)
        self.seconds = seconds
        """How long the provider asked Relay to wait."""


class DiskFull(TryLater):
    """The disk of Relay's home has too little space left. The work can go on once there is more."""

    code = "disk_full"


class NoAnswer(RelayError):
    """A model was asked, and gave no usable answer. `text` is whatever it did say."""

    code = "no_answer"

    def __init__(
        self,
        message: str,
        *,
        text: str = "",
        tokens: int = 0,
        cost: "Cost | None" = None,
        retryable: bool = False,
    ) -> None:
        super().__init__(message)
        self.text, self.tokens, self.cost, self.retryable = text, tokens, cost, retryable


class NeedsUser(NoAnswer):
    """A person must act: a page needs a login, or a paid request's outcome is unknown."""

    code = "needs_user"


class Conflict(RelayError):
    """Delivering would overwrite something that Relay did not put there."""

    code = "conflict"


class UnreadableRecord(RelayError):
    """A stored document cannot be read. Only the work that needs it stops."""

    code = "unreadable_record"


class NewerFormat(UnreadableRecord):
    """A later release wrote the document, in a format that this one could damage."""

    code = "newer_format"


class Fenced(RelayError):
    """The job is no longer this worker's: it was cancelled, or given to another."""

    code = "fenced"
