"""What a pruning removed, or would remove."""

from dataclasses import dataclass


@dataclass
class PruneReport:
    workflows: int = 0
    conversations: int = 0
    errands: int = 0
    trace_events: int = 0
    artifacts: int = 0
    trees: int = 0
    database_bytes: int = 0
    """Of artifacts and trees."""
    copies: int = 0
    setup_caches: int = 0
    cached_trees: int = 0
