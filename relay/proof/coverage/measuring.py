"""Measures coverage in a run of its own, so that it can change no check's outcome and no grade."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from xml.etree.ElementTree import ParseError

from relay.base.errors import Fenced, RelayError
from relay.base.files import printable
from relay.environment.commands import run_command
from relay.proof.checker import Checker, Prepared
from relay.proof.coverage.go import GoCover
from relay.proof.coverage.node import V8
from relay.proof.coverage.python import CoveragePy
from relay.proof.coverage.reports import Reports
from relay.proof.coverage.result import Coverage, Uncovered, Unmeasured
from relay.proof.coverage.tool import Hits, Measurement, Tool
from relay.proof.edits import Role
from relay.proof.files import SortedChange
from relay.proof.prover import SHORTEST_LIMIT, Proved
from relay.proof.readers.results import ReportBuilder, Unreadable
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.git import EXECUTABLE, FILE

TOOLS: tuple[type[Tool], ...] = (CoveragePy, GoCover, V8, Reports)
"""A file's lines come from the first that has any."""
SOURCE = re.compile(
    r"\.(py|go|[cm]?[jt]sx?|vue|svelte|rs|java|kt|scala|c|cc|cpp|cxx|h|hpp|cs|swift|rb|php|ex|dart)$"
)
HUNK = re.compile(rb"^@@ -\S+ \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
SLOWDOWN = 10
"""How many times longer than without it a check may take under measurement."""


def measure(checker: Checker, proved: Proved) -> Coverage:
    """Find the changed lines that no test ran. What goes wrong becomes the result's `reason`."""
    change = proved.change
    sources = [each for each in change.changes if _is_source(change, each)]
    changed = {each.path: lines for each in sources if (lines := _changed_lines(change, each))}
    if not changed:
        return Coverage(reason="the change adds or edits no line of source code")
    texts = {each.path: change.text(each.new) or "" for each in sources if each.path in changed}
    try:
        with checker.prepared(proved.after.tree) as prepared:
            measurement = _measurement(checker, prepared, texts)
            tools = [tool(measurement) for tool in TOOLS if _applies(tool, changed)]
            obstacles = {tool: tool.prepare() for tool in tools}
            if ready := [tool for tool in tools if not obstacles[tool]]:
                _run_checks(checker, prepared, proved, ready)
            return _coverage(changed, obstacles)
    except Fenced:
        raise
    except (RelayError, Unreadable, OSError) as error:
        return Coverage(reason=str(error).removesuffix("."))


def _is_source(change: SortedChange, each: Change) -> bool:
    is_file = each.new.mode in (FILE, EXECUTABLE)
    return is_file and bool(SOURCE.search(each.path)) and change.role(each) is Role.CODE


def _changed_lines(change: SortedChange, each: Change) -> set[int]:
    old = next((c.old for c in change.changes if c.path == each.moved_from), each.old)
    before = change.store.write(b"") if old == NO_ENTRY else old.blob
    diff = change.store.git.run("diff", "-U0", "--ignore-cr-at-eol", before, each.new.blob)
    hunks = ((int(first), int(count or 1)) for first, count in HUNK.findall(diff))
    return {line for first, count in hunks for line in range(first, first + count)}


def _applies(tool: type[Tool], changed: Mapping[str, set[int]]) -> bool:
    return any(path.endswith(tool.suffixes) for path in changed)


def _measurement(checker: Checker, prepared: Prepared, texts: Mapping[str, str]) -> Measurement:
    environment, sandbox_spec = checker.environment, prepared.sandbox_spec
    view, quiet = environment.sandbox.view(sandbox_spec), replace(environment, log=_ignore)
    return Measurement(
        sources=texts,
        checks=tuple(checker.checks),
        copy=sandbox_spec.copy,
        copy_inside=view.workdir,
        folder=sandbox_spec.folder("state/coverage"),
        folder_inside=view.state / "coverage",
        shell=lambda command: run_command(quiet, sandbox_spec, command, SHORTEST_LIMIT),
        results=ReportBuilder(environment.redact, [view.workdir]),
    )


def _run_checks(
    checker: Checker, prepared: Prepared, proved: Proved, tools: Sequence[Tool]
) -> None:
    """Raises Unreadable if a check ends otherwise than it did: its tests may not all have run."""
    checker.environment.log("message", "Running the checks to measure coverage.")
    environment, sandbox_spec = replace(checker.environment, log=_ignore), prepared.sandbox_spec
    for number, check in enumerate(proved.after.checks):
        switches = {k: v for tool in tools for k, v in tool.variables(number).items()}
        measured = replace(sandbox_spec, variables={**sandbox_spec.variables, **switches})
        seconds = max(SHORTEST_LIMIT, SLOWDOWN * check.last.seconds)
        prepared.copy.restore(proved.after.tree)
        limit = min(seconds, environment.config.timeouts.check)
        ran = run_command(environment, measured, check.command, limit)
        if ran.exit_code != check.last.exit_code:
            ending = ran.as_check("").ending
            raise Unreadable(f"`{check.command}` ends differently when it is measured ({ending})")


def _coverage(changed: Mapping[str, set[int]], obstacles: Mapping[Tool, str | None]) -> Coverage:
    hits, used = dict[str, Hits](), list[str]()
    for tool in (tool for tool, obstacle in obstacles.items() if not obstacle):
        if found := _read(tool, changed.keys() - hits.keys()):
            hits |= found
            used.append(tool.name)
    lines = {path: sorted(changed[path] & hits[path].keys()) for path in changed if path in hits}
    missed = {path: tuple(n for n in each if not hits[path][n]) for path, each in lines.items()}
    unmeasured = tuple(_unmeasured([path for path in changed if path not in hits], obstacles))
    return Coverage(
        tools=tuple(used),
        lines=sum(map(len, lines.values())),
        uncovered=tuple(Uncovered(path=printable(p), lines=n) for p, n in missed.items() if n),
        unmeasured=unmeasured,
        reason=None if hits else "; ".join(dict.fromkeys(each.reason for each in unmeasured)),
    )


def _read(tool: Tool, wanted: set[str]) -> dict[str, Hits]:
    """A line ran if it did in any process."""
    found: dict[str, Hits] = {}
    try:
        for name, hits in tool.read() if wanted else ():
            if (path := os.path.normpath(name)) in wanted:
                known = found.setdefault(path, {})
                known |= {line: ran or known.get(line, False) for line, ran in hits.items()}
    except (ValueError, ParseError):
        raise Unreadable(f"the coverage data from {tool.name} is malformed") from None
    return found


def _unmeasured(paths: list[str], obstacles: Mapping[Tool, str | None]) -> Iterator[Unmeasured]:
    for path in paths:
        tool = next(tool for tool in obstacles if path.endswith(tool.suffixes))
        yield Unmeasured(path=printable(path), reason=obstacles[tool] or tool.unseen)


def _ignore(kind: str, text: str) -> None:
    return
