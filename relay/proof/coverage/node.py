"""V8's coverage, for JavaScript that Node runs as it is written."""

from bisect import bisect_left
from collections.abc import Iterator
from urllib.parse import unquote

from pydantic import Field

from relay.contracts.values import Value
from relay.proof.coverage.tool import Hits, Measurement, Tool, files_below, holds_code


class Range(Value):
    start: int = Field(alias="startOffset")
    end: int = Field(alias="endOffset")
    count: int


class Function(Value):
    ranges: tuple[Range, ...]


class Script(Value):
    url: str
    functions: tuple[Function, ...]


class Dump(Value):
    result: tuple[Script, ...]


class V8(Tool):
    name = "V8"
    suffixes: tuple[str, ...] = (".js", ".mjs", ".cjs")
    unseen = "no test loaded it, or the test runner rewrote it and wrote no LCOV report"

    def __init__(self, measurement: Measurement) -> None:
        self._measurement = measurement

    def variables(self, check: int) -> dict[str, str]:
        return {"NODE_V8_COVERAGE": str(self._measurement.folder_inside / "node")}

    def read(self) -> Iterator[tuple[str, Hits]]:
        measurement = self._measurement
        top = f"file://{measurement.copy_inside}/"
        for file in files_below(measurement.folder / "node"):
            for script in Dump.model_validate_json(measurement.read(file)).result:
                path = unquote(script.url).removeprefix(top)
                if source := measurement.sources.get(path):
                    ranges = [each for function in script.functions for each in function.ranges]
                    if text := _as_it_ran(source, ranges):
                        yield path, _hits(text, ranges)


def _as_it_ran(source: str, ranges: list[Range]) -> str | None:
    """The text that the offsets refer to. None if it has another length, so was transformed."""
    texts = {_length(text): text for text in (source, f" {source}")}  # the space stands for a BOM
    return next((texts[r.end] for r in ranges if r.start == 0 and r.end in texts), None)


def _hits(text: str, ranges: list[Range]) -> Hits:
    """A line ran if the innermost range around its first character did."""
    numbers, offsets, offset = list[int](), list[int](), 0
    for number, line in enumerate(text.split("\n"), 1):
        if holds_code(line):
            numbers.append(number)
            offsets.append(offset + len(line) - len(line.lstrip()))
        offset += _length(line) + 1
    hits = Hits()
    for each in sorted(ranges, key=lambda each: each.start - each.end):
        inside = numbers[bisect_left(offsets, each.start) : bisect_left(offsets, each.end)]
        hits |= dict.fromkeys(inside, each.count > 0)
    return hits


def _length(text: str) -> int:
    """As JavaScript counts."""
    return len(text.encode("utf-16-le")) // 2
