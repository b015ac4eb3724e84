"""Reads a patch once, and keeps what every page needs of it: its files, parts and remarks."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import Connection

from relay.base import limits
from relay.base.cache import SizedCache
from relay.base.errors import NotFound
from relay.store import artifacts
from relay.store.redaction import Redactor
from relay.workflows import store as workflow_store
from relay.workspace import patches
from relay_web.watch import code_lines
from relay_web.watch.change import parts, remarks
from relay_web.watch.change.parts import Part, Reading
from relay_web.watch.code_lines import Pieces

CACHED, FILE_SIZE, PART_SIZE = 64 * limits.MIB, 1000, 400  # the last two are estimates


@dataclass(frozen=True, slots=True)
class File:
    number: int
    stat: patches.PatchFile
    name: Pieces
    old_name: Pieces
    remarks: tuple[remarks.Remark, ...]
    parts: tuple[Part, ...]
    opening: bytes | None
    """The window of its first part, if a workflow's page has room for that."""

    @property
    def path(self) -> str:
        return code_lines.as_text(self.name)

    @property
    def old_path(self) -> str:
        return code_lines.as_text(self.old_name)

    def lines_from(self, part: int) -> int:
        return sum(each.line_count for each in self.parts[part:])


@dataclass(frozen=True)
class Change:
    reference: str
    files: tuple[File, ...]

    @property
    def added(self) -> int:
        return sum(file.stat.added for file in self.files)

    @property
    def removed(self) -> int:
        return sum(file.stat.removed for file in self.files)

    @cached_property
    def remarked(self) -> list[File]:
        """The files with remarks, those that are not wholly shown first."""
        remarked = (file for file in self.files if file.remarks)
        return sorted(remarked, key=lambda file: not any(each.hides for each in file.remarks))

    @cached_property
    def hiding(self) -> list[File]:
        return [file for file in self.remarked if any(each.hides for each in file.remarks)]

    @property
    def hides_secrets(self) -> bool:
        return any(each.is_secret for file in self.hiding for each in file.remarks)

    @property
    def hides_files(self) -> bool:
        """Whether there is content that the patch's own text does not show either."""
        return any(r.hides and not r.is_secret for file in self.hiding for r in file.remarks)


def _size(change: Change) -> int:
    sizes = (
        PART_SIZE * len(f.parts) + len(f.opening or b"") + 3 * len(f.path) for f in change.files
    )
    return sum(sizes) + FILE_SIZE * (len(change.files) + 1)


_changes = SizedCache[Change](CACHED, _size)


def is_patch(connection: Connection, reference: str) -> bool:
    """Equal bytes are stored once, under their first kind, so a patch may be stored as output."""
    if artifacts.kind(connection, reference) == "patch":
        return True
    with suppress(NotFound):
        work = workflow_store.load(connection, artifacts.keys(reference)["owner"]).state.work
        return work is not None and work.patch == reference
    return False


def load(connection: Connection, reference: str, redactor: Redactor) -> Change:
    """Raises NotFound if the patch is not kept. A reference's bytes never change."""

    def read() -> Change:
        with artifacts.mapped(connection, reference) as patch:
            return of(patch, reference, redactor)

    artifacts.size(connection, reference)  # the cache does not notice pruning
    return _changes.get((reference, redactor.secrets), read)


def of(patch: patches.Data, reference: str, redactor: Redactor) -> Change:
    files: list[File] = []
    lines_left, bytes_left = limits.SHOWN_PATCH_LINE_COUNT, limits.SHOWN_PATCH
    for number, stat in enumerate(patches.files(patch), start=1):
        own = tuple(part for span in stat.hunks for part in parts.cut(patch, *span))
        tally, opening = remarks.Tally(), None
        for part in own:
            tally.add(Reading(part, patch[part.window], redactor))
        if own and own[0].line_count <= lines_left and own[0].end - own[0].start <= bytes_left:
            opening = patch[own[0].window]
            lines_left -= own[0].line_count
            bytes_left -= own[0].end - own[0].start
        name, old_name = (code_lines.of_name(n or "", redactor) for n in (stat.path, stat.old_path))
        found = (*remarks.of_header(stat, name + old_name), *tally.remarks())
        files.append(File(number, stat, name, old_name, found, own, opening))
    return Change(reference, tuple(files))
