"""Scripted reviews of the `prices` project, whose findings come with tests."""

from tests.support.model_server import finding, reviews

HALF = "self.assertEqual(prices.rounded(1.5), 2)"


def case(body=HALF, name="half", head="import prices"):
    return (
        f"import unittest\n{head}\n\n\nclass Found(unittest.TestCase):\n"
        f"    def test_{name}(self):\n        {body}\n"
    )


def with_test(claim, content, path=None, **more):
    test = content and {"path": path or f"test_{claim}.py", "content": content}
    cited = finding("prices.py", (2, 2), "return int(cents)", claim=claim, **more)
    return {**cited, "test": test}


def reviewed(bench, model, *findings, **more):
    """Returns the ended run, and the model's server."""
    server = model(reviews(*findings))
    return bench.finish(bench.ask(files=["prices.py"], **{"reproduce": True, **more})), server


def results(report):
    return {f.claim: f.reproduction and f.reproduction.status for f in report.findings}
