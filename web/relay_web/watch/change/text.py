"""A patch as plain text, under a heading that says how it differs from the stored one."""

from collections.abc import Iterator

from relay.base import invisible
from relay.store.redaction import Redactor
from relay_web.watch.change.index import Change, File
from relay_web.watch.change.parts import Reading
from relay_web.watch.wording import count


def render(change: Change, head: bytes, limit: int, redactor: Redactor) -> tuple[str, bool]:
    """The text of the first `limit` bytes, and whether that is all. `head` has a margin more."""
    command = f"relay runtime artifact {change.reference}"
    notes = [f"{f.path}: {remark.text}" for f in change.remarked for remark in f.remarks]
    texts, rest = [], list[File]()
    for file, end, text in _stretches(change, head, limit, redactor):
        if end > limit:
            rest = list(change.files[file.number - 1 :])
            break
        texts.append(text)
    if rest:
        notes.append(
            f"This text is cut. Its end lists {count(len(rest), 'file')} not wholly shown."
        )
        texts.append("\n" * (not texts or not texts[-1].endswith("\n")))
        texts.append(f"[Cut here. For all of it: {command}]\n")
        texts += (f"[Not wholly shown: {f.path} +{f.stat.added} -{f.stat.removed}]\n" for f in rest)
    heading = [*notes, f"For the patch as it is stored: {command}"] if notes else []
    return "".join([*(f"[{note}]\n" for note in heading), *texts]), not rest


def _stretches(
    change: Change, head: bytes, limit: int, redactor: Redactor
) -> Iterator[tuple[File, int, str]]:
    """Each header and each part, with its file and the offset of its end."""

    def outside_hunks(start: int, end: int) -> str:
        lines = redactor.known(head[start:end].decode(errors="backslashreplace")).split("\n")
        return "\n".join(map(invisible.shown, lines))

    at = 0
    for file in change.files:
        for part in file.parts:
            if at < part.start:
                yield file, part.start, outside_hunks(at, part.start)
            text = Reading(part, head[part.window], redactor).as_text() if part.end <= limit else ""
            yield file, (at := part.end), text
        if at < file.stat.end:
            yield file, file.stat.end, outside_hunks(at, at := file.stat.end)
