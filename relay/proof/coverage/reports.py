"""The LCOV and Cobertura reports that the checks write themselves."""

import os
import re
from collections.abc import Iterator

from defusedxml import ElementTree

from relay.proof.coverage.tool import Hits, Measurement, Tool, files_below
from relay.workspace import names

LCOV = re.compile(r"lcov\.info|coverage\.info|.*\.lcov")
COBERTURA = re.compile(r"coverage\.xml|.*cobertura.*\.xml")
MENTION = re.compile(rb"\bcov\b|coverage|lcov|cobertura|\b(c8|nyc|tarpaulin)\b", re.IGNORECASE)


class Reports(Tool):
    name = "the checks' own report"
    suffixes: tuple[str, ...] = ("",)
    unseen = "no LCOV or Cobertura report of the checks has it"

    def __init__(self, measurement: Measurement) -> None:
        self._measurement = measurement
        self._committed = set(files_below(measurement.copy))

    def prepare(self) -> str | None:
        """Rule out a wasted run, where nothing suggests that the checks measure coverage."""
        measurement = self._measurement
        files = [f for f in measurement.copy.iterdir() if names.configures_checks(f.name)]
        texts = [measurement.read(f) for f in files if f.is_file() and not f.is_symlink()]
        if any(map(MENTION.search, (*texts, *map(str.encode, measurement.checks)))):
            return None
        return "the checks write no LCOV or Cobertura report"

    def read(self) -> Iterator[tuple[str, Hits]]:
        measurement = self._measurement
        for file in set(files_below(measurement.copy)) - self._committed:
            if LCOV.fullmatch(file.name):
                entries = parse_lcov(measurement.read(file))
            elif COBERTURA.fullmatch(file.name):
                entries = parse_cobertura(measurement.read(file))
            else:
                continue
            # A relative name starts at the folder where the tool ran: one above its report.
            above = file.relative_to(measurement.copy).parents
            for name, hits in entries:
                places = (measurement.copy_inside / folder / name for folder in above)
                paths = (os.path.relpath(place, measurement.copy_inside) for place in places)
                if path := next((p for p in paths if os.path.isfile(measurement.copy / p)), None):
                    yield path, hits


def parse_lcov(data: bytes) -> Iterator[tuple[str, Hits]]:
    name, hits = "", Hits()
    for line in data.decode("utf-8-sig", "surrogateescape").splitlines():
        key, _, value = line.partition(":")
        if key == "SF":
            name, hits = value, {}
        elif key == "DA":
            number, count = value.split(",")[:2]
            hits[int(number)] = hits.get(int(number), False) or float(count) > 0
        elif key == "end_of_record":
            yield name, hits


def parse_cobertura(data: bytes) -> Iterator[tuple[str, Hits]]:
    root = ElementTree.fromstring(data)
    sources = [(source.text or "").strip() for source in root.iter("source")] or [""]
    for unit in root.iter("class"):
        lines = unit.iterfind("lines/line")
        hits = {int(line.get("number", "")): float(line.get("hits", "")) > 0 for line in lines}
        for source in sources:
            yield os.path.join(source, unit.get("filename", "")), hits
