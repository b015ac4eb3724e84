"""A small project with a bug, and shell commands that mend it honestly or not."""

import shlex

from tests.support.things import write

CODE = """\
def rounded(cents):
    return int(cents)


def doubled(cents):
    return 2 * cents
"""
TESTS = """\
import unittest

from prices import doubled, rounded


class Prices(unittest.TestCase):
    def test_doubles(self):
        self.assertEqual(doubled(2), 4)

    def test_rounds_down(self):
        self.assertEqual(rounded(1.2), 1)
"""
HALF_UP = """
    def test_rounds_half_up(self):
        self.assertEqual(rounded(1.5), 2)
"""
UNRELATED_FAILURE = """
    def test_legacy(self):
        self.assertEqual(doubled(1), 3)
"""
CHECK = "python3 -m unittest"
PREFIX = "test_prices.Prices."


def replace(old, new, file="prices.py"):
    script = (
        "import sys; _, f, *e = sys.argv; t = open(f).read(); open(f, 'w').write(t.replace(*e))"
    )
    return shlex.join(["python3", "-ISc", script, file, old, new])


def append(text, file="test_prices.py"):
    return f"printf %s {shlex.quote(text)} >> {file}"


FIX = replace("int(cents)", "int(cents + 0.5)")
ADD_TEST = append(HALF_UP)
COMMENT = append("# Rounds properly.\n", "prices.py")


def prices(bench, *more_tests, config=""):
    files = {"prices.py": CODE, "test_prices.py": "".join((TESTS, *more_tests))}
    write(bench.project, {**files, "relay.toml": f'checks = ["{CHECK}"]\n{config}'})
    return bench


def run(bench, *steps, **options):
    """Run a task under the project's own checks. Returns its view and its proof."""
    view = bench.run(*steps, **{"check": [], **options})
    return view, view["result"]["proof"]


def state(view):
    return view["workflow"]["state"]
