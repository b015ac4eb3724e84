"""What a review is compared with, fixed when it is submitted."""

from relay.contracts.review import Finding
from relay.contracts.values import Value


class History(Value):
    run_ids: tuple[str, ...] = ()
    """The review before this one: a run, or the runs of a panel."""
    open: tuple[Finding, ...] = ()
    """What that review left open."""
    known: tuple[Finding, ...] = ()
    """Dismissed and older findings, once for each wording. They keep their ids if they return."""
    gone: tuple[str, ...] = ()
    """Their files that no longer exist, and so may have been renamed."""
    shown: tuple[str, ...] = ()
    """The ids of those that the reviewer is told of."""
    files: tuple[str, ...] = ()
    """The files that those are in now."""
    given: tuple[Finding, ...] = ()
    """Dismissals that came with the request, and are in no table."""
