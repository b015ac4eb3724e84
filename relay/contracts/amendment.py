"""What a workflow keeps of the finished one that it amends, so that it outlasts its pruning."""

from relay.contracts.cost import Cost
from relay.contracts.values import Text, Value


class Feedback(Value):
    """What an amendment answers that Relay started by itself, for a pull request."""

    trigger: str
    head: str
    """The pull request's commit. The amendment is pushed on top of that, or not at all."""
    answers: tuple[str, ...]
    """The reviews, comments and CI failure, such as `review:12`."""
    authors: tuple[str, ...] = ()
    tokens: int = 0
    cost: Cost = Cost()
    """What the pull request's earlier workflows spent. It counts towards this one's budget."""


class AmendRequest(Value):
    text: Text
    key: Text | None = None
    """A repeat with the same workflow, text and key starts nothing new."""
    trusted: bool = True
    """A person asks. Otherwise what was granted to the earlier task is asked for again."""
    api_confirmed: bool = False
    feedback: Feedback | None = None


class Amendment(Value):
    text: str
    receipt_sha256: str
    """That of the earlier workflow."""
    earlier_objective: str
    includes_earlier: bool
    """Whether the earlier change is part of this one, and not of its base."""
    builds_on: str | None
    """The nearest earlier workflow whose change is in the base."""
    briefing: str
    """Tells the agent what became of its work."""
    session_id: str | None = None
    session_file: str | None = None
    heard: tuple[str, ...] = ()
    """The ids of the steers that the session holds."""
    task_contract: str | None = None
    """A copy of the contract's file with which the first workflow began."""
    feedback: Feedback | None = None
