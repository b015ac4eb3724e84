"""A project with unittest tests, and changes to it that earn each grade."""

import shlex

from tests.support.things import commit

CHECK = "python3 -m unittest"
TESTS = """\
import unittest

from tax import tax


class Tax(unittest.TestCase):
    def test_nothing(self):
        self.assertEqual(tax(0), 0)

    def test_whole(self):
        self.assertEqual(tax(100), 19)
"""
FIX = "echo 'def tax(net): return (net * 19 + 50) // 100' > tax.py"
ALTER = "sed -i 's/19/20/' tax.py test_tax.py"
NEW_TEST = "\n    def test_half(self):\n        self.assertEqual(tax(150), 29)\n"
ADD_TEST = f"printf %s {shlex.quote(NEW_TEST)} >> test_tax.py"
PROVE = f"{FIX}; {ADD_TEST}"
PROVEN = (
    "Proven: test_tax.Tax.test_half fails without this change and passes with it; "
    "2 other tests still pass."
)


def run(bench, *steps, **options):
    """Commit the project, and run a task in it."""
    files = {"tax.py": "def tax(net): return net * 19 // 100\n", "test_tax.py": TESTS}
    commit(bench.project, files)
    options = {"check": [CHECK], "deliver": "patch", "budget": {"attempts": len(steps)}, **options}
    return bench.run(*steps, **options)
