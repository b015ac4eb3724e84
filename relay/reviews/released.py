"""What the first release sent for a diff, by which an idempotency key that it stored is known.

It took the files in Git's order, and left out whole any that did not fit. Never edit this.
"""

from collections.abc import Iterable

from relay.base.files import printable
from relay.base.limits import KIB, MIB
from relay.contracts.scopes import Boundary
from relay.reviews.attachments import Bundle, Guards, sensitive_reason, text_problem
from relay.reviews.changed import ChangedFile
from relay.reviews.diffs import DIFF_NAME
from relay.transports.base import Attachment


def bundle(
    changed: Iterable[ChangedFile], exclude: tuple[str, ...], guards: Guards, earlier: Bundle
) -> Bundle:
    changed = [file for file in changed if not Boundary(forbidden=exclude).objection(file.path)]
    named = {attachment.name for attachment in earlier.attachments}
    bytes_left = 5 * MIB - 300 * KIB - sum(len(each.data) for each in earlier.attachments)
    diff, context, omissions = b"", list[Attachment](), list[str]()
    for number, file in enumerate(changed):
        past = len(context) >= 100 or number >= 1000
        problem = "is past the limit of files" if past else file.obstacle
        hunks, content = (b"", None) if problem else (file.hunks(), file.content())
        data = content.data if content else b""
        problem = problem or _problem(file.path, hunks, data, guards, bytes_left)
        if problem or len(diff + hunks) > 300 * KIB:
            omissions.append(f"{printable(file.path)} ({problem or 'is past 300 KiB of diff'})")
            continue
        diff += hunks
        if content and file.path not in named:
            context.append(Attachment(file.path, data, essential=False))
            bytes_left -= len(data)
    attachments = (*earlier.attachments, Attachment(DIFF_NAME, diff), *context)
    return Bundle(guards.root, attachments, tuple(omissions))


def _problem(path: str, hunks: bytes, data: bytes, guards: Guards, bytes_left: int) -> str | None:
    if not guards.allow_sensitive and (
        reason := sensitive_reason(guards.root / path, path, hunks + data)
    ):
        return reason
    return "is past 5 MiB of files" if len(data) > bytes_left else text_problem(path, hunks + data)
