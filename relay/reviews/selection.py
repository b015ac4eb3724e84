"""Chooses what a review of a change sends: source first, then lock and generated files.

What a reviewer cannot be sent is listed, in the diff itself and for the report.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from relay.base import limits
from relay.base.errors import InvalidInput, NothingChanged, Refused
from relay.base.files import printable
from relay.contracts.values import clip, listing
from relay.contracts.waivers import UnreadFile, UnreadKind, Waiver, waivable
from relay.reviews import diffs, generated, lock_files
from relay.reviews.attachments import Bundle, Guards, sensitive_reason, text_problem
from relay.reviews.base_rules import BaseRules
from relay.reviews.changed import ChangedFile, Content
from relay.reviews.diffs import DIFF_NAME, NOTE
from relay.transports.base import Attachment
from relay.workspace.git import Store

MOST_EXAMINED = 1000
LONGEST_NOTE = 500
ONLY_HUNKS = "Only the hunks of this file are sent."


def of_trees(
    store: Store, old: str, new: str, *, root: Path, base: str, waivers: Sequence[Waiver] = ()
) -> Bundle:
    """`base` is the tree whose relay.toml and attributes count."""
    changed = diffs.between_trees(store, old, new)
    return bundle(changed, BaseRules(store.git, base), Guards(root), Bundle(root), waivers)


def bundle(
    changed: Sequence[ChangedFile],
    base: BaseRules,
    guards: Guards,
    earlier: Bundle,
    waivers: Sequence[Waiver] = (),
) -> Bundle:
    """Return `earlier`, the files named one by one, with a diff and its changed files added."""
    marked = base.generated([path for file in changed if not file.obstacle for path in file.paths])
    chosen, later = _Selection(guards, earlier), list[tuple[ChangedFile, UnreadKind]]()
    for file in changed:
        kind = generated.kind_of(file, marked)
        if kind or (kind := chosen.add_source(file, is_marked=file.path in marked)):
            later.append((file, kind))
    for file, kind in sorted(later, key=lambda pair: pair[1] != "lock file"):
        chosen.add_generated(file, kind)
    unread, problem = _waived(chosen.unread, base, waivers)
    omissions = (*chosen.omissions, *(file.description + problem for file in waivable(unread)))
    if not chosen.sections:
        raise _nothing_to_send(omissions)
    diff = Attachment(DIFF_NAME, b"".join(chosen.sections))
    attachments = (*earlier.attachments, diff, *chosen.context)
    return Bundle(
        guards.root,
        attachments,
        omissions,
        unread,
        has_hunks=bool(chosen.hunk_bytes),
        has_notes=bool(chosen.note_bytes),
    )


def require_content(made: Bundle) -> None:
    """Refuse a change of which a reviewer would see only a list of binary files, none waived."""
    if not (made.has_hunks or any(f.waived_by or f.kind != "binary" for f in made.unread)):
        raise _nothing_to_send(made.omissions)


def _nothing_to_send(omissions: Sequence[str]) -> Refused:
    if omissions:
        return Refused(f"None of the change can be sent: {listing(omissions)}.")
    return NothingChanged("Nothing has changed.")


def _waived(
    unread: Sequence[UnreadFile], base: BaseRules, given: Sequence[Waiver]
) -> tuple[tuple[UnreadFile, ...], str]:
    """A broken relay.toml waives nothing, and stops no review: the change may be its repair."""
    standing, problem = tuple[Waiver, ...](), ""
    try:
        standing = base.waivers() if unread else ()
    except InvalidInput as error:
        problem = f" [no waiver is read from {clip(' '.join(str(error).split()), 200)}]"
    return tuple(file.with_waivers((*standing, *given)) for file in unread), problem


@dataclass(frozen=True)
class _Read:
    """A changed file with both of its versions."""

    file: ChangedFile
    old: Content | None
    new: Content | None

    @property
    def versions(self) -> list[Content]:
        return [version for version in (self.old, self.new) if version]

    @property
    def binary_kind(self) -> UnreadKind:
        """One stray byte makes source unreadable, and often leaves it able to run."""
        old = self.old
        was_text = old and old.size and not (old.is_binary or text_problem("", old.data))
        return "no longer text" if was_text and self.new else "binary"

    @property
    def is_binary(self) -> bool:
        """False for a binary file that only moves or changes its mode: the diff shows that."""
        same = self.old and self.new and self.old.sha256 == self.new.sha256
        return not same and any(version.is_binary for version in self.versions)

    def as_unread(self, kind: UnreadKind) -> UnreadFile:
        return UnreadFile(
            path=self.file.path,
            kind=kind,
            change="added" if not self.old else "modified" if self.new else "deleted",
            moved_from=self.file.moved_from and printable(self.file.moved_from),
            old_size=self.old.size if self.old else None,
            size=self.new.size if self.new else None,
            sha256=self.versions[-1].sha256,
        )


@dataclass
class _Selection:
    guards: Guards
    earlier: Bundle
    sections: list[bytes] = field(default_factory=list)
    context: list[Attachment] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)
    unread: list[UnreadFile] = field(default_factory=list)
    examined: int = 0
    hunk_bytes: int = 0
    note_bytes: int = 0

    def add_source(self, file: ChangedFile, *, is_marked: bool) -> UnreadKind | None:
        """Returns a kind instead if the file turns out to be minified."""
        if (read := self._read(file)) is None:
            return None
        if not is_marked and generated.is_minified(file.path, read.versions):
            self.examined -= 1
            return "generated"
        if (hunks := self._hunks(read)) is None:
            return None
        if not self._fits(hunks):
            self._omit(file, f"is past {limits.spell(limits.DIFF)} of diff")
        elif not self._holds_key(read, hunks):
            if self._attach(file.path, read.new):
                self._add(hunks, [])
            elif file.is_filtered:
                self._list(read.as_unread("binary"), [])
            else:
                self._add(hunks, [ONLY_HUNKS])
        return None

    def add_generated(self, file: ChangedFile, kind: UnreadKind) -> None:
        """Its hunks go if they fit, and never the whole file."""
        if (read := self._read(file)) is None or (hunks := self._hunks(read)) is None:
            return
        summary = _summary(read, kind, hunks)
        if self._fits(hunks) and not file.is_filtered:
            if not self._holds_key(read, hunks):
                self._add(hunks, [ONLY_HUNKS, *summary])
        elif not read.versions:
            self._omit(file, f"is past {limits.spell(limits.DIFF)} of diff")
        elif not self._holds_key(read, "\n".join(summary).encode(errors="replace")):
            self._list(read.as_unread(kind), summary)

    def _read(self, file: ChangedFile) -> _Read | None:
        """None if the file is left out whatever it holds."""
        self.examined += 1
        problem = file.obstacle or self._sensitive(file.path, b"") or text_problem(file.path, b"")
        if file.moved_from and self._sensitive(file.moved_from, b""):
            problem = problem or "was named like a file of credentials"
        if file.path == DIFF_NAME:
            problem = "has the name of Relay's own diff"
        if self.examined > MOST_EXAMINED:
            problem = "is past the limit of files"
        if problem:
            self._omit(file, problem)
        return None if problem else _Read(file, file.before(), file.content())

    def _hunks(self, read: _Read) -> bytes | None:
        """None if there are none to send, in which case the file is listed."""
        hunks = b"" if read.is_binary else read.file.hunks()
        problem = text_problem(read.file.path, hunks)
        if read.is_binary or (problem and read.versions):
            self._list(read.as_unread(read.binary_kind), [])
        elif problem or not hunks:
            self._omit(read.file, problem or "has a change that Git does not show")
        else:
            return hunks
        return None

    def _fits(self, hunks: bytes) -> bool:
        return self.hunk_bytes + len(hunks) <= limits.DIFF

    def _holds_key(self, read: _Read, sent: bytes) -> bool:
        """Leaves the file out if so."""
        if reason := self._sensitive(read.file.path, sent + (read.new.data if read.new else b"")):
            self._omit(read.file, reason)
        return bool(reason)

    def _sensitive(self, path: str, data: bytes) -> str | None:
        guards = self.guards
        return None if guards.allow_sensitive else sensitive_reason(guards.root / path, path, data)

    def _attach(self, path: str, content: Content | None) -> bool:
        """Send the whole file for context. Returns False if that is not possible."""
        attached = (*self.earlier.attachments, *self.context)
        if content is None or any(each.name == path for each in attached):
            return True
        bytes_left = limits.ATTACHMENTS - limits.DIFF - limits.DIFF_NOTES
        bytes_left -= sum(len(each.data) for each in attached)
        fits = content.size <= bytes_left and len(self.context) < limits.DIFF_FILE_COUNT
        if not fits or text_problem(path, content.data):
            return False
        self.context.append(Attachment(path, content.data, essential=False))
        return True

    def _add(self, hunks: bytes, notes: Sequence[str]) -> None:
        head, start, rest = hunks.partition(b"\n@@ ")
        self.hunk_bytes += len(hunks)
        self.sections.append(head + (start and self._notes(notes)) + start + rest)

    def _list(self, unread: UnreadFile, summary: Sequence[str]) -> None:
        self.unread.append(unread)
        if self.note_bytes < limits.DIFF_NOTES:
            old, new = (_quoted(f"{side}/{unread.path}") for side in "ab")
            head = f"diff --git {old} {new}\n--- {old}\n+++ {new}".encode()
            self.note_bytes += len(head)
            self.sections.append(
                head + self._notes([f"Not sent: {unread.details}.", *summary]) + b"\n"
            )

    def _notes(self, notes: Sequence[str]) -> bytes:
        """Each on a new line. The first always goes; the rest get half of the room that is left."""
        lines, room = list[bytes](), (limits.DIFF_NOTES - self.note_bytes) // 2
        for note in notes:
            line = f"\n{NOTE}{_quoted(clip(note, LONGEST_NOTE))}".encode(errors="replace")
            if (room := room - len(line)) < 0 and lines:
                lines.append(f"\n{NOTE}And {len(notes) - len(lines):,} more lines.".encode())
                break
            lines.append(line)
        self.note_bytes += sum(map(len, lines))
        return b"".join(lines)

    def _omit(self, file: ChangedFile, problem: str) -> None:
        self.omissions.append(f"{printable(file.path)} ({problem})")


def _summary(read: _Read, kind: UnreadKind, hunks: bytes) -> list[str]:
    body = hunks.partition(b"\n@@ ")[2]
    added, removed = (body.count(marker) for marker in (b"\n+", b"\n-"))
    counts = f"Lines added: {added:,}; removed: {removed:,}."
    if kind != "lock file":
        return [counts]
    if any(version.size > limits.SUMMARISED_FILE for version in read.versions):
        return [counts, "It is too large to summarise."]
    old, new = (side.data if side else b"" for side in (read.old, read.new))
    return [counts, *lock_files.summary(read.file.path, old, new)]


def _quoted(text: str) -> str:
    """So that a name from the change cannot start a line of its own."""
    return text if text.isprintable() else json.dumps(text, ensure_ascii=False)
