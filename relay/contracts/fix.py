"""What a workflow keeps of the review whose findings it fixes."""

from relay.contracts.values import Value


class Fix(Value):
    reviews: tuple[str, ...]
    """The id of the review's run, or of each run of a panel."""
    findings: tuple[str, ...]
    tests: tuple[str, ...] = ()
    """The paths of the confirmed tests, which are the origin's `pinned_tree`."""
