"""Answers the Stop hook of Claude Code and of Codex, which speak the same JSON."""

from relay.base import documents
from relay.contracts.values import Value, clip
from relay.proof.standalone import formats
from relay.proof.standalone.result import GradedChange

LONGEST_REASON = 9000
INSTRUCTION = (
    "Relay ran the project's checks on your change, and does not accept it. Fix the code, or add "
    "the missing test. Do not weaken, skip or delete tests. If it cannot be done honestly, or the "
    "user asked for exactly this, stop and tell the user why."
)


class Event(Value):
    stop_hook_active: bool = False
    """A Stop hook has already sent the agent back in this turn."""


def parse(data: bytes) -> Event:
    source = "the hook's event on stdin"
    return documents.validate(Event, documents.parse_json(data, source), source)


def answer(event: Event, graded: GradedChange) -> dict[str, str]:
    """Send the agent back at most once a turn, so that it cannot loop. The user gets the grade."""
    if graded.meets_grade or event.stop_hook_active:
        lead = "Relay" if graded.ok else "Relay does not accept this change"
        return {"systemMessage": f"{lead}. {graded.proof.summary} {graded.doubt or ''}".rstrip()}
    findings = clip(formats.text(graded), LONGEST_REASON)
    return {"decision": "block", "reason": f"{INSTRUCTION}\n\n{findings}"}
