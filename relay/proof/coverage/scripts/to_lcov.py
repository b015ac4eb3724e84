"""Writes coverage.py's data as LCOV, for the files in `paths.json` beside it.

This runs in the project's interpreter and folder, with nothing of Relay's.
"""

from __future__ import annotations

import ast
import json
import os
from contextlib import suppress
from pathlib import Path

import coverage

FOLDER = Path(__file__).parent


def executed(files: list[Path]) -> dict[str, set[int]]:
    lines: dict[str, set[int]] = {}
    for file in files:
        data = coverage.CoverageData(str(file))
        data.read()
        for name in data.measured_files():
            lines.setdefault(os.path.realpath(name), set()).update(data.lines(name) or ())
    return lines


def record(path: str, ran: set[int]) -> str:
    """The project's own configuration says which lines are excluded."""
    analyser = coverage.Coverage(data_file=None)
    analyser.set_option("run:branch", False)
    analyser.get_data().add_lines({path: ran, os.path.realpath(path): ran})
    _, statements, _, missing, _ = analyser.analysis2(path)
    ends = {
        node.lineno: getattr(node, "end_lineno", node.lineno)
        for node in ast.walk(ast.parse(Path(path).read_bytes()))
        if isinstance(node, ast.stmt) and not hasattr(node, "body") and not hasattr(node, "cases")
    }
    unrun = set(missing)
    entries = [
        f"DA:{line},{int(first not in unrun)}\n"
        for first in statements
        for line in range(first, ends.get(first, first) + 1)
    ]
    return f"SF:{path}\n{''.join(entries)}end_of_record\n"


def main() -> None:
    # A check that measures coverage itself suspends Relay's measurement, and may leave files out.
    own = [*Path().glob(".coverage"), *Path().glob(".coverage.*")]
    ran = executed([*FOLDER.glob("data.*"), *own])
    traced = not own and any(name.startswith(os.getcwd() + os.sep) for name in ran)
    with open(FOLDER / "lcov", "w", encoding="utf-8", errors="surrogateescape") as report:
        for path in json.loads((FOLDER / "paths.json").read_text()):
            if traced or os.path.realpath(path) in ran:
                with suppress(coverage.CoverageException, SyntaxError):
                    report.write(record(path, ran.get(os.path.realpath(path), set())))


main()
