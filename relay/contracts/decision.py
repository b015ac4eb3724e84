"""What a decider may answer."""

from enum import StrEnum
from typing import Annotated

from relay.contracts.authorization import Flag
from relay.contracts.scopes import Scopes
from relay.contracts.values import FREE_TEXT, Prose, Text, Value


class Action(StrEnum):
    DISPATCH = "DISPATCH"
    FOLLOW_UP = "FOLLOW_UP"
    RETRY = "RETRY"
    WAIT = "WAIT"
    ASK_HUMAN = "ASK_HUMAN"
    REQUEST_APPROVAL = "REQUEST_APPROVAL"
    PAUSE = "PAUSE"
    COMPLETE = "COMPLETE"
    FAIL = "FAIL"


class Ruling(Value):
    """A verdict on one acceptance criterion, counted from 1."""

    criterion: int
    satisfied: bool
    evidence: Prose = ""


class Narrowing(Value):
    """A smaller scope for the next attempt."""

    objective: Annotated[Text, FREE_TEXT]
    required_capabilities: tuple[str, ...]
    allowed_changes: Scopes


class Decision(Value):
    """A decider's answer. A model writes the fields in order, so reasons precede the decision."""

    rulings: tuple[Ruling, ...] = ()
    reason: Annotated[Text, FREE_TEXT]
    decision: Action
    delegated_scope: Narrowing | None = None
    executor: Text | None = None
    required_authorization: Flag | None = None
