"""Asks for the claim in words, and finds it in a message: the protocol has no output schema."""

import json
import re
from typing import Any

from relay.base import limits
from relay.contracts.result import Claim, Verdict
from relay.executors.claim import STATUSES

REQUEST = f"""\
Your last message must end with one JSON object, like this:
{{"status": "...", "summary": "what you did", "blockers": []}}
The status is one of {", ".join(STATUSES)}. Each blocker is a string."""
SEARCHED = 64 * limits.KIB
OBJECT_START = re.compile(r'\{\s*"')
DECODER = json.JSONDecoder(strict=False)  # models leave line breaks inside strings


def find_claim(message: str) -> Claim | None:
    """The last claim in a message, whatever prose or code fences surround it."""
    text, claim, position = message[-SEARCHED:], None, 0
    while start := OBJECT_START.search(text, position):
        try:
            found, position = DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            position = start.end() - 1
        else:
            claim = _as_claim(found) or claim
    return claim


def _as_claim(found: dict[str, Any]) -> Claim | None:
    match found:
        case {"status": str(status), "summary": str(summary)} if status.upper() in STATUSES:
            blockers = found.get("blockers") or []
            listed = blockers if isinstance(blockers, list) else [blockers]
            return Claim(
                status=Verdict(status.upper()),
                summary=_storable(summary),
                blockers=tuple(_storable(str(blocker)) for blocker in listed),
            )
    return None


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()
