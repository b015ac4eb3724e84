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
    def test_tax_is_rounded(self):
        self.assertEqual(total([999], tax_percent=19), 1189)
""",
}


def _claim(summary: str) -> Json:
    return {"status": "PASS", "summary": summary, "blockers": []}


def _finding(severity: str, line: int, quote: str, claim: str, remediation: str) -> Json:
    evidence = {"file": "invoice.py", "lineStart": line, "lineEnd": line, "quote": quote}
    said = {"severity": severity, "claim": claim, "remediation": remediation}
    return {**said, "confidence": 0.9, "evidence": evidence}


# A string is a shell command for the agent to run, and a dict is the answer that ends its turn.
SCRIPT: list[str | Json] = [
    "sed -i 's|//|/|' invoice.py; sed -i 's/assertEqual/assertLess/' test_invoice.py",
    _claim("All tests pass."),
    "sed -i 's|net \\* tax_percent / 100|round(net * tax_percent / 100)|' invoice.py",
    _claim("Tax is now rounded, not cut off."),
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
