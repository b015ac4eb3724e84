"""A person's `waive` reply, which lets the review gate pass without the files it cannot read."""

from relay.contracts import waivers
from relay.contracts.events import HumanReplied
from relay.contracts.waivers import UnreadFile
from relay.workflows.state import Stage, State

WORD = "waive"


def waivable(state: State) -> list[UnreadFile]:
    """The files that the review which a person is asked about could not read."""
    review = state.last.review if state.last and state.stage is Stage.REVIEW else None
    return waivers.waivable(review.unread) if review else []


def is_asked(state: State, reply: HumanReplied) -> bool:
    return reply.word.split()[:1] == [WORD] and state.stage is Stage.REVIEW


def waived(state: State, reply: HumanReplied) -> State:
    """Each waiver is for the bytes that were listed, so it covers no later attempt's."""
    names = "".join(reply.text.split(maxsplit=1)[1:])
    return state.but(waivers=(*state.waivers, *waivers.pin(names, waivable(state), reply.by)))
