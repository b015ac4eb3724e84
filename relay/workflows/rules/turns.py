"""Which workflow lands next in a working tree.

One that has begun keeps the turn, or its merged tree would be out of date once it was checked. One
that is back with its agent keeps its own files, or it could conflict again and again.
"""

from collections.abc import Mapping
from enum import IntEnum

from relay.workflows.state import Stage, State


class Precedence(IntEnum):
    """Lowest first. A workflow waits only for those before it, so no two wait for each other."""

    WRITING = 0
    CHECKING = 1
    SENT_BACK = 2
    NONE = 3


def precedence(state: State) -> Precedence:
    """A workflow that waits for a person has none, and so holds up nobody."""
    if not state.status.working:
        return Precedence.NONE
    if state.stage is Stage.DELIVER and (state.delivering or state.delivery_cut_off):
        return Precedence.WRITING
    if state.landing and (state.landing.rounds or state.landing.accepted):
        return Precedence.CHECKING
    return Precedence.SENT_BACK if state.landing and state.landing.sent_back else Precedence.NONE


def ahead_of(run_id: str, state: State, others: Mapping[str, State]) -> list[str]:
    """The ids of those of `others` that this workflow must wait for."""
    files, own = _files(state), (precedence(state), run_id)
    return sorted(
        other_id
        for other_id, other in others.items()
        if other_id != run_id
        and ((theirs := precedence(other)), other_id) < own
        and (theirs < Precedence.SENT_BACK or (theirs < Precedence.NONE and files & _files(other)))
    )


def _files(state: State) -> set[str]:
    """Those of every attempt, since a merge can leave out a file that the agent must redo."""
    works = (attempt.work for attempt in state.attempts if attempt.work)
    contested = state.landing.contested if state.landing else ()
    return {*contested, *(path for work in works for path in work.changed)}
