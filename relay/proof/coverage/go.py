"""Go's own coverage, switched on through GOFLAGS."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from relay.proof.coverage.tool import Hits, Measurement, Tool, holds_code

BLOCK = re.compile(r"^(.+):(\d+)\.\d+,(\d+)\.\d+ [1-9]\d* (\d+)$", re.MULTILINE)
MODULE = re.compile(rb'^\s*module\s+"?([^\s"]+)', re.MULTILINE)


class GoCover(Tool):
    name = "go test -cover"
    suffixes: tuple[str, ...] = (".go",)
    unseen = "`go test` recorded no statement of it"

    def __init__(self, measurement: Measurement) -> None:
        self._measurement = measurement

    def variables(self, check: int) -> dict[str, str]:
        profile = self._measurement.folder_inside / f"go-{check}"
        return {"GOFLAGS": f"-coverpkg=./... '-coverprofile={profile}'"}

    def read(self) -> Iterator[tuple[str, Hits]]:
        sources = self._measurement.sources
        paths = {self._import_path(path): path for path in sources if path.endswith(".go")}
        lines = {path: sources[path].split("\n") for path in paths.values()}
        for profile in self._measurement.folder.glob("go-*"):
            text = self._measurement.read(profile).decode(errors="replace")
            for name, first, last, count in BLOCK.findall(text):
                if path := paths.get(name):
                    block = enumerate(lines[path][int(first) - 1 : int(last)], int(first))
                    yield path, {n: count != "0" for n, line in block if holds_code(line)}

    def _import_path(self, path: str) -> str:
        file = PurePosixPath(path)
        for folder in file.parents:
            manifest = self._measurement.copy / folder / "go.mod"
            if manifest.is_file() and (found := MODULE.search(self._measurement.read(manifest))):
                return f"{found[1].decode(errors='replace')}/{file.relative_to(folder)}"
        return path
