"""An artifact as redacted text of a bounded size, which says what it leaves out."""

from sqlalchemy import Connection

from relay.base import limits
from relay.store import artifacts
from relay.store.redaction import Redactor
from relay_web.watch.change import index, parts, text


def of(connection: Connection, reference: str, redactor: Redactor) -> tuple[str, bool]:
    """The text, and whether it reaches the artifact's end."""
    limit = limits.SERVED_ARTIFACT
    head = artifacts.read(connection, reference, 0, limit + parts.MARGIN)
    if index.is_patch(connection, reference):
        return text.render(index.load(connection, reference, redactor), head, limit, redactor)
    is_whole = len(head) <= limit
    # Cut between lines, so that no half of a secret is left.
    stored = (head if is_whole else head[: head.rfind(b"\n", 0, limit) + 1]).decode(
        errors="backslashreplace"
    )
    shown, command = redactor.text(stored), f"relay runtime artifact {reference}"
    if shown != stored.replace("\0", "\ufffd"):
        shown = f"[Secrets are hidden below. For the text as it is stored: {command}]\n{shown}"
    return shown + f"[Cut here. For all of it: {command}]\n" * (not is_whole), is_whole
