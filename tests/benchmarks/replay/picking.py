"""Picks the bug-fix commits of a clone, by a rule in which Relay has no part.

Newest first, a commit is picked if it is no merge, its message says "fix" or "bug", it changes
both source and tests, the check passes at it and at its parent, and the check fails when its tests
are put on the parent's source.
"""

import json
import re
from dataclasses import asdict, dataclass
from itertools import islice

from tests.benchmarks.replay.checkout import checkout_of
from tests.benchmarks.replay.runners import Result, run_tests, runner_of
from tests.benchmarks.replay.syntax import split_rust
from tests.support.things import git

MESSAGE = r"\b(fix(es|ed)?|bug(s|fix)?)\b"
TEST_FILE = re.compile(
    r"(^|/)(tests?|__tests__|spec)/|(^|/)(test_\w*|tests?|\w*_test|conftest)\.\w+$|\.(test|spec)\."
)
SOURCE_FILE = re.compile(r"\.(py|[cm]?[jt]s|rs)$")
CANDIDATES = 20
"""How many commits of a clone are tried at most."""


@dataclass(frozen=True)
class Pick:
    project: str
    commit: str
    runner: str
    sources: list[str]
    tests: list[str]
    """The files in which tests changed. A Rust file may also be among the sources."""
    results: list[Result]
    """Of the commit's tests on the parent's source: the failures, and their passing cases."""
    broken: list[str]
    """The parent's tests that the commit removes, skips or makes fail."""

    @property
    def parent(self):
        return f"{self.commit}^"

    @property
    def failures(self):
        return [result for result in self.results if result.failed]


def pick_commits(clone, count, cache, path):
    """Up to `count` picks. `cache` is a JSON Lines file of the verdict on each commit tried."""
    lines = cache.read_text().splitlines() if cache.exists() else []
    known = {(row["commit"], row["check"]): row for row in map(json.loads, lines)}
    picks = []
    with checkout_of(clone) as checkout, cache.open("a", buffering=1) as log:
        for commit, sources, tests in islice(_candidates(clone, checkout), CANDIDATES):
            if not (row := known.get((commit, checkout.check))):
                row = {"project": clone.name, "commit": commit, "check": checkout.check}
                try:
                    row["pick"] = asdict(_examine(checkout, commit, sources, tests, path))
                except Unsuitable as reason:
                    row["unsuitable"] = str(reason)
                print(json.dumps(row), file=log)
            if pick := row.get("pick"):
                picks.append(Pick(**pick | {"results": [Result(**r) for r in pick["results"]]}))
            if len(picks) == count:
                break
    return picks


def with_tests_of(checkout, code, tests, files):
    """Switches to a new commit: the revision `code`, with the tests of the revision `tests`."""
    edit = {}
    for file in files:
        if TEST_FILE.search(file):
            edit[file] = checkout.read(tests, file)
        elif (text := checkout.read(code, file)) is not None:
            inline_tests = split_rust(checkout.read(tests, file) or "")[1]
            edit[file] = f"{split_rust(text)[0]}\n{inline_tests}\n"
    return checkout.commit(code, edit)


class Unsuitable(Exception):
    """A commit fails the rule."""


def _candidates(clone, checkout):
    with_one_parent = ("--min-parents=1", "--max-parents=1")
    commits = git(clone, "rev-list", *with_one_parent, "-i", "-E", f"--grep={MESSAGE}", "HEAD")
    for commit in commits.split():
        sources, tests = [], []
        for file in checkout.changed(f"{commit}^", commit):
            if TEST_FILE.search(file):
                tests.append(file)
            elif file.endswith(".rs"):
                old, new = (
                    split_rust(checkout.read(revision, file) or "")
                    for revision in (f"{commit}^", commit)
                )
                sources += [file] if old[0] != new[0] else []
                tests += [file] if old[1] != new[1] else []
            elif SOURCE_FILE.search(file):
                sources.append(file)
        if sources and tests:
            yield commit, sources, tests


def _examine(checkout, commit, sources, tests, path):
    parent = f"{commit}^"
    if not (runner := runner_of(checkout, commit)):
        raise Unsuitable("its check starts no known runner")
    checkout.switch(commit)
    if not (after := run_tests(checkout, runner, path)).passed:
        raise Unsuitable("the check fails at the commit")
    with_tests_of(checkout, parent, commit, tests)
    if not (without := run_tests(checkout, runner, path)).exit_code:
        raise Unsuitable("its tests pass, or never end, on the parent's source")
    checkout.switch(parent)
    if not (before := run_tests(checkout, runner, path)).passed:
        raise Unsuitable("the check fails at the parent")
    with_tests_of(checkout, commit, parent, tests)
    original = run_tests(checkout, runner, path)

    broken = _passing(before) - (_passing(after) & _passing(original))
    failing = {_function(result) for result in without.results if result.failed}
    results = [result for result in without.results if _function(result) in failing]
    return Pick(checkout.root.name, commit, runner, sources, tests, results, sorted(broken))


def _passing(run):
    failed = {result.id for result in run.results if result.failed}
    return {result.id for result in run.results} - failed


def _function(result):
    """What the cases of one parametrised test have in common."""
    return (result.file, result.line) if result.line else result.name
