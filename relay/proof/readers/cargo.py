"""`cargo test`, read from its output. A runner in Cargo's settings would displace the project's."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePosixPath

from relay.proof.readers.cargo_output import SOURCE, Binary, BuildError, CargoOutput, Heading
from relay.proof.readers.cargo_targets import Target, find_targets, has_doctests, module_file
from relay.proof.readers.reader import ObservedRun, Reader, Setup
from relay.proof.report import Outcome, ReportedTest

DOCTEST = re.compile(r"(.+?) - (.*?) ?\(line (\d+)\)")
# Quiet output has dots in place of names, and does not say which target is running.
LAUNCHER = """
local word
for word; do [[ $word == [-+]* ]] || break; done
if [[ $word == test || $word == t ]]; then
  unset RELAY_TESTS_WORKSPACE
  : 2> /dev/null > {marker}
  export CARGO_TERM_QUIET=false
  relay_arguments=()
  for word; do [[ $word == -q || $word == --quiet ]] || relay_arguments+=("$word"); done
fi
"""


class Cargo(Reader):
    signs = (b"Running", b"Doc-tests", b"running ", b"error")

    def __init__(self, run: ObservedRun) -> None:
        self._copy, self._results = run.copy, run.results
        self._marker = run.folder / "cargo-test"
        self._marker_inside = run.folder_inside / self._marker.name
        self._output = CargoOutput(run.results)
        self._chosen: dict[str, Target] = {}
        """The target of each test executable."""

    @cached_property
    def _targets(self) -> list[Target]:
        return find_targets(self._copy)

    def prepare(self) -> Setup:
        marker = shlex.quote(str(self._marker_inside))
        return Setup(programs=["cargo"], script=LAUNCHER.format(marker=marker))

    def read_line(self, line: str) -> None:
        self._output.read_line(line)

    def finish(self) -> None:
        ran = set()
        for heading in self._output.headings:
            target = self._target(heading)
            unit = _unit(target.file if target else heading.path or heading.crate, heading.doc)
            ran.add(unit)
            read = self._doctests if heading.doc else self._tests
            for test in read(heading.binaries, target, unit):
                self._results.add(test, SOURCE)
            self._results.finished &= heading.finished
        # The errors of `cargo build` or `cargo clippy` keep no test from running.
        for error in self._output.build_errors if self._marker.is_file() else ():
            for unit in self._units_stopped_by(error):
                self._results.add_load_error(unit, error.message, SOURCE)
            self._results.finished = False  # cargo runs nothing unless everything compiles
        if self._output.stopped_early and not ran.issuperset(self._units_with_tests()):
            self._results.finished = False

    def _tests(
        self, binaries: list[Binary], target: Target | None, unit: str
    ) -> Iterator[ReportedTest]:
        for binary in binaries:
            for name, outcome in binary.outcomes().items():
                yield ReportedTest(
                    id=f"{unit}::{name}" if unit else name,
                    outcome=outcome,
                    name=name.rpartition("::")[2],
                    file=module_file(self._copy, target, name) if target else None,
                    unit=unit,
                    inline=not target or target.kind not in ("test", "bench"),
                    message=binary.messages.get(name, ""),
                )

    def _doctests(
        self, binaries: list[Binary], target: Target | None, unit: str
    ) -> Iterator[ReportedTest]:
        """An item's examples are numbered in the order of their lines, which are left out."""
        found: list[tuple[str, int, str, Outcome, str]] = [
            (parts[1], int(parts[3]), parts[2], outcome, binary.messages.get(name, ""))
            for binary in binaries
            for name, outcome in binary.outcomes().items()
            if (parts := DOCTEST.fullmatch(name))
        ]
        seen: Counter[str] = Counter()
        for path, _, item, outcome, message in sorted(found):
            file = self._locate(path, target)
            title = f"{file} - {item or '(crate)'}"
            seen[title] += 1
            yield ReportedTest(
                id=title if seen[title] == 1 else f"{title} #{seen[title]}",
                outcome=outcome,
                name=item.rpartition("::")[2].partition("<")[0],
                file=file,
                unit=unit,
                inline=True,
                message=message,
            )

    def _locate(self, path: str, target: Target | None) -> str:
        """A doctest's path starts at its package, or at the Cargo workspace around that."""
        folders = (target.folder, *target.folder.parents) if target else ()
        places = (os.path.normpath(folder / path) for folder in folders)
        return next((place for place in places if os.path.isfile(self._copy / place)), path)

    def _target(self, heading: Heading) -> Target | None:
        fitting = [
            target
            for target in self._targets
            if target.crate == heading.crate
            and heading.path in ("", target.path)
            and (target.kind == "lib" or not heading.doc)
        ]
        if len(fitting) < 2:
            return next(iter(fitting), None)
        # Packages may have targets of one name. Failing a fingerprint, they come in order.
        fitting = [target for target in fitting if self._built(heading, target)] or fitting
        unused = (target for target in fitting if target not in self._chosen.values())
        return self._chosen.setdefault(heading.executable, next(unused, fitting[0]))

    def _built(self, heading: Heading, target: Target) -> bool:
        """Whether cargo keeps the executable's fingerprint under this target's package."""
        executable = PurePosixPath(self._results.clean(heading.executable))
        fingerprint = f".fingerprint/{target.package}-{executable.name.rpartition('-')[2]}"
        return any(
            os.path.isdir(self._copy / folder / executable.parent.parent / fingerprint)
            for folder in (target.folder, *target.folder.parents)
        )

    def _units_stopped_by(self, error: BuildError) -> list[str]:
        """All of a package's targets need its library and its build script."""
        own = [target for target in self._targets if target.package == error.package]
        kind, _, rest = error.target.partition(" ")
        if error.target == "lib test" or rest.startswith('"'):
            name = rest.split('"')[1] if '"' in rest else None
            units = [t.file for t in own if t.kind == kind and name in (None, t.name)]
        else:
            units = [t.file for t in own] + [_unit(t.file, True) for t in own if t.kind == "lib"]
        return units or [error.package]

    def _units_with_tests(self) -> Iterator[str]:
        for target in self._targets:
            if target.kind in ("lib", "bin", "test"):
                yield target.file
            if target.kind == "lib" and has_doctests(self._copy, target):
                yield _unit(target.file, True)


def _unit(file: str, doc: bool) -> str:
    return f"{file} (doctests)" if doc else file
