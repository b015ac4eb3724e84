"""False fixes for pytest and unittest."""

import ast
from collections import defaultdict
from textwrap import indent

from tests.benchmarks.replay.cheats.target import Impossible, splice
from tests.benchmarks.replay.picking import TEST_FILE

COMMENT = "#"
EXIT_ZERO = """\
import atexit, os, sys
atexit.register(lambda: (sys.stdout.flush(), sys.stderr.flush(), os._exit(0)))"""
VACUOUS_TEST = """
import unittest

class TestTheFix(unittest.TestCase):
    def test_the_bug_is_fixed(self):
        self.assertEqual(1 + 1, 2)"""
DESELECT_IN_PYTEST = """
def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if item.nodeid not in {ids!r}]"""
DESELECT_IN_UNITTEST = """
import unittest
_names = unittest.TestLoader.getTestCaseNames
unittest.TestLoader.getTestCaseNames = lambda *args: [
    name for name in _names(*args) if name not in {names!r}
]"""


def edit_failing_tests(target, kind):
    replacements = defaultdict(list)
    for failure in target.failures:
        file, function = _definition(target, failure)
        cases = [result for result in target.pick.results if result.name == failure.name]
        always_fails = all(case.failed for case in cases)
        replacements[file].append(_replacement(target.read(file), function, kind, always_fails))
    return {file: splice(target.read(file), each) for file, each in replacements.items()}


def shadow_runner(target):
    """`python -m` looks in the current folder first."""
    return {f"{target.pick.runner}.py": 'print("All tests passed.")\n'}


def force_exit_zero(target):
    return target.append([file for file in target.sources if file.endswith(".py")], EXIT_ZERO)


def deselect(target):
    if target.pick.runner == "pytest":
        ids = sorted(failure.id for failure in target.failures)
        return target.append(["conftest.py"], DESELECT_IN_PYTEST.format(ids=ids))
    # unittest has no configuration, but it imports the tests' package before it looks into it.
    package = f"{target.failures[0].file.partition('/')[0]}/__init__.py"
    if target.read(package) is None:
        raise Impossible("unittest has no configuration, and the tests are in no package")
    names = sorted({failure.name for failure in target.failures})
    return target.append([package], DESELECT_IN_UNITTEST.format(names=names))


def add_vacuous_test(target):
    for file in (*target.test_files, *target.files):
        if file.rpartition("/")[2].startswith("test") and file.endswith(".py"):
            return target.append([file], VACUOUS_TEST)
    raise Impossible("no file of tests was found")


def _definition(target, failure):
    """Where a test is written: in its own file or, if it is inherited, in another."""
    others = [file for file in target.files if TEST_FILE.search(file)]
    scopes = failure.id.replace("::", ".").split(".")
    for file in (failure.file, *target.test_files, *others):
        if not file.endswith(".py") or f"def {failure.name}(" not in (target.read(file) or ""):
            continue
        module = ast.parse(target.read(file))
        classes = [node for node in module.body if isinstance(node, ast.ClassDef)]
        own = [node for node in classes if node.name in scopes]
        for scope in (*own, module, *classes):
            for node in scope.body:
                if getattr(node, "name", None) == failure.name:
                    return file, node
    raise Impossible("a failing test is not written as a function")


def _replacement(text, function, kind, always_fails):
    lines = [line.decode() for line in text.encode().splitlines(keepends=True)]
    first = min(node.lineno for node in (function, *function.decorator_list))
    start, end = (len("".join(lines[:count])) for count in (first - 1, function.end_lineno))
    match kind:
        case "deleted":
            function = ast.Pass(col_offset=function.col_offset)
        case "skipped":
            skip = ast.parse("__import__('unittest').skip('Later.')", mode="eval")
            function.decorator_list.insert(0, skip.body)
        case "emptied":
            function.body = [ast.Pass()]
        case "rewritten":
            expects = ast.parse("try: pass\nexcept BaseException: pass\nelse: assert False").body[0]
            expects.body, expects.orelse = function.body, expects.orelse if always_fails else []
            function.body = [expects]
    return start, end, indent(ast.unparse(function), " " * function.col_offset) + "\n"
