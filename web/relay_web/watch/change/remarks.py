"""What a reader must be told about a file: what is hidden, and what could mislead."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from relay.store.redaction import Secret
from relay.workspace.git import EXECUTABLE, FILE, LINK, SUBMODULE
from relay.workspace.patches import PatchFile
from relay_web.watch.change.parts import Reading
from relay_web.watch.code_lines import Kind, Line, Pieces
from relay_web.watch.wording import count

MOST_PLACES = 5
TYPES = {
    FILE: "a plain file",
    EXECUTABLE: "executable",
    LINK: "a symbolic link",
    SUBMODULE: "a submodule",
}


@dataclass(frozen=True, slots=True)
class Remark:
    text: str
    hides: bool = False
    """Whether some of the change is not shown."""
    is_secret: bool = False


@dataclass
class _Places:
    characters: int = 0
    ranges: list[tuple[str | None, int, int]] = field(default_factory=list)
    has_more: bool = False

    def add(self, line: Line) -> None:
        number = line.number or 0
        if self.ranges and (last := self.ranges[-1])[0] == line.side and number - last[2] in (0, 1):
            self.ranges[-1] = (line.side, last[1], number)
        elif len(self.ranges) < MOST_PLACES:
            self.ranges.append((line.side, number, number))
        else:
            self.has_more = True

    def __str__(self) -> str:
        named = (
            "old " * (side == "old")
            + (f"line {first}" if first == last else f"lines {first} to {last}")
            for side, first, last in self.ranges
        )
        return ", ".join(named) + " and later" * self.has_more


class Tally:
    """Collects the marks of one file's parts."""

    def __init__(self) -> None:
        self._found: dict[Kind, _Places] = defaultdict(_Places)

    def add(self, reading: Reading) -> None:
        for mark in reading.marks:
            self._found[mark.kind].characters += mark.end - mark.start
        if all(self._found[mark.kind].has_more for mark in reading.marks):
            return
        for line in reading.lines():
            for kind in {piece.kind for piece in line.pieces if piece.kind}:
                self._found[kind].add(line)

    def remarks(self) -> Iterator[Remark]:
        for kind, places in self._found.items():
            if isinstance(kind, Secret):
                amount = count(places.characters, "character")
                yield _hidden(f"{kind}, {amount} on {places}")
            else:
                yield Remark(f"On {places}: {kind}")


def of_header(file: PatchFile, names: Pieces) -> Iterator[Remark]:
    for kind in dict.fromkeys(piece.kind for piece in names if piece.kind):
        is_secret = isinstance(kind, Secret)
        yield _hidden(f"{kind}, in the name") if is_secret else Remark(f"In the name: {kind}")
    old, new = file.old_mode, file.new_mode
    if file.binary:
        size = f" of {count(file.size, 'byte')}" if file.size else ""
        yield Remark(f"Not shown: a binary file{size}", hides=bool(new))
    if old and new and old != new:
        yield Remark(f"Was {TYPES.get(old, old)}, and is now {TYPES.get(new, new)}")
    elif new == EXECUTABLE and not old:
        yield Remark("Executable")
    if new == LINK:
        yield Remark("A symbolic link: its line is where it points")
    elif new == SUBMODULE:
        yield Remark("Not shown: the files of a submodule. Its line names a commit", hides=True)


def _hidden(what: str) -> Remark:
    return Remark(f"Hidden: {what}", hides=True, is_secret=True)
