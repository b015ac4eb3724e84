"""coverage.py, where the project's interpreter has it."""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from relay.proof.coverage.reports import parse_lcov
from relay.proof.coverage.tool import Hits, Measurement, Tool

SCRIPTS = Path(__file__).with_name("scripts")
CONFIGURATION = """\
[run]
parallel = true
data_file = ${RELAY_COVERAGE_FOLDER}/data
omit = */site-packages/*
"""
# Newer releases of coverage.py start by themselves, from a .pth file.
START = """\
try:
    import coverage
except ImportError:
    pass
else:
    coverage.process_startup()
"""


class CoveragePy(Tool):
    name = "coverage.py"
    suffixes: tuple[str, ...] = (".py",)
    unseen = "coverage.py recorded nothing for it"

    def __init__(self, measurement: Measurement) -> None:
        self._measurement, self._interpreter = measurement, ""
        self._folder = measurement.folder / "python"
        self._inside = measurement.folder_inside / "python"

    def prepare(self) -> str | None:
        named = re.findall(r"[\w./-]*\bpython[\d.]*(?=\s)", " ".join(self._measurement.checks))
        for interpreter in dict.fromkeys(named or ("python3", "python")):
            if self._measurement.shell(f"{interpreter} -Ic 'import coverage'").exit_code == 0:
                self._interpreter = interpreter
                self._write_files()
                return None
        return "the project's Python lacks the package `coverage`"

    def variables(self, check: int) -> dict[str, str]:
        return {
            "COVERAGE_PROCESS_START": str(self._inside / "configuration"),
            "RELAY_COVERAGE_FOLDER": str(self._inside),
            "PYTHONPATH": str(self._inside / "path"),
        }

    def read(self) -> Iterator[tuple[str, Hits]]:
        argv = [self._interpreter, "-I", str(self._inside / "to_lcov.py")]
        if self._measurement.shell(shlex.join(argv)).exit_code == 0:
            yield from parse_lcov(self._measurement.read(self._folder / "lcov"))

    def _write_files(self) -> None:
        (self._folder / "path").mkdir(parents=True)
        (self._folder / "path" / "sitecustomize.py").write_text(START)
        (self._folder / "configuration").write_text(CONFIGURATION)
        (self._folder / "to_lcov.py").write_bytes((SCRIPTS / "to_lcov.py").read_bytes())
        paths = [path for path in self._measurement.sources if path.endswith(self.suffixes)]
        (self._folder / "paths.json").write_text(json.dumps(paths))
