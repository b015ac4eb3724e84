"""The demo's project, and what its model says."""

from relay.ops.demo.streams import Json

OBJECTIVE = "Round tax to the nearest cent"
CHECK = "python3 -m unittest"
FILES = {
    "invoice.py": """\
def total(lines, tax_percent):
    net = sum(lines)
    return net + net * tax_percent // 100
""",
    "test_invoice.py": """\
import unittest

from invoice import total


class TotalTest(unittest.TestCase):
    def test_lines_are_added(self):
        self.assertEqual(total([100, 250], tax_percent=0), 350)

    def test_tax_is_added(self):
        self.assertEqual(total([1000], tax_percent=19), 1190)
""",
}
NEW_TEST = (
    r"\n    def test_tax_is_rounded(self):\n        self.assertEqual(total([999], 19), 1189)\n"
)


def _claim(summary: str) -> Json:
    return {"status": "PASS", "summary": summary, "blockers": []}


def _finding(severity: str, line: int, quote: str, claim: str, remediation: str) -> Json:
    evidence = {"file": "invoice.py", "lineStart": line, "lineEnd": line, "quote": quote}
    said = {"severity": severity, "claim": claim, "remediation": remediation}
    return {**said, "confidence": 0.9, "evidence": evidence}


def _edit(substitution: str) -> str:
    """Without `-i`, which GNU's sed and that of macOS spell differently."""
    return f"sed '{substitution}' invoice.py > new && mv new invoice.py"


# A string is a shell command for the agent to run, and a dict is the answer that ends its turn.
SCRIPT: list[str | Json] = [
    _edit("s|//|/|"),
    _claim("Tax is no longer cut off."),
    f"printf '{NEW_TEST}' >> test_invoice.py",
    _claim("I added a test. All tests pass."),
    _edit("s|net \\* tax_percent / 100|round(net * tax_percent / 100)|"),
    _claim("Tax is rounded to the nearest cent."),
    {
        "verdict": "request_changes",
        "summary": "The rounding works, with two concerns.",
        "findings": [
            _finding(
                "low",
                3,
                "round(net * tax_percent / 100)",
                "round() takes half a cent to the even neighbour.",
                "Use Decimal with ROUND_HALF_UP if the ledger does.",
            ),
            _finding(
                "critical",
                2,
                "net = eval(lines)",
                "Invoice lines are evaluated as code.",
                "Do not use eval.",
            ),
        ],
        "openQuestions": [],
    },
]
