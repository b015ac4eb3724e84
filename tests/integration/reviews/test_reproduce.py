"""`--reproduce`: a finding is confirmed only by its own test, which Relay saw run and fail."""

import json

import pytest

from relay.base.errors import Refused, Unavailable
from relay.engine import runners
from relay.proof import prover
from relay.reviews.intake import Ask
from relay.reviews.reproduction import jobs
from relay_web.watch.app import create
from tests.support.model_server import reviews
from tests.support.prices import CODE, UNRELATED_FAILURE, prices
from tests.support.reproducing import HALF, case, results, reviewed, with_test
from tests.support.things import commit, contents, git, write
from tests.support.watch import HOSTILE

ONCE = "import os, prices\nM = os.path.expanduser('~/ran')\nRAN = os.path.exists(M); open(M, 'w')"


class Crash(BaseException):
    """Passes through every handler, as kill -9 would."""


def test_only_a_test_that_ran_and_failed_confirms_its_finding(bench, model):
    before = contents(prices(bench, UNRELATED_FAILURE).project)
    secret = 'password = "not-a-real-one"'
    run, server = reviewed(
        bench,
        model,
        with_test(
            "half",
            case(f"self.assertEqual(len(password), 14); {HALF}", head=f"import prices\n{secret}"),
        ),
        with_test("passes", case("self.assertEqual(prices.rounded(1), 1)")),
        with_test("syntax", f"def test_it(: {HOSTILE}"),
        with_test("imports", case("from prices import missing")),
        with_test("uncollected", case(name="far"), "tests/far/test_far.py"),
        with_test("flaky", case("self.assertTrue(RAN)", head=ONCE)),
        with_test("old", case("self.assertEqual(prices.doubled(1), 3)", "again")),
        with_test("existing", case(name="a"), "Test_Prices.py"),
        with_test("source", case(name="b"), "helpers.py"),
        with_test("configuration", case(name="c"), "tests/conftest.py"),
        with_test("none", None),
        with_test("lesser", case(name="d"), severity="medium"),
    )
    assert (run.status, run.receipt.tokens, len(server.decider_requests)) == ("completed", 110, 1)
    assert results(run.report) == {
        "half": "confirmed",
        "passes": "passed",
        "syntax": "not_loaded",
        "imports": "not_loaded",
        "uncollected": "not_run",
        "flaky": "flaky",
        "old": "failed_before",
        **dict.fromkeys(("existing", "source", "configuration"), "refused"),
        "none": "no_test",
        "lesser": None,
    }
    found = run.report.findings[0].reproduction
    assert (found.failing, found.breaks) == (("test_half.Found.test_half",), None)
    assert "1 != 2" in found.output  # so it ran as written, and is only shown redacted
    assert "not-a-real-one" not in json.dumps(run.report.document())
    assert run.report.verdict == "request_changes"
    assert contents(bench.project) == before
    sent = [file.relative_path for file in run.attachment_manifest.files]
    assert sent == ["prices.py", "test_prices.py"]
    assert bench.client.verify(run.id).ok

    for style in ("text", "markdown", "sarif", "json"):
        shown = bench.relay("conversation", "show", run.id, "--format", style)
        assert all(words in shown for words in ("prices.rounded(1.5)", "1 != 2", "The test passes"))
    page = create(bench.engine).test_client().get(f"/ui/reviews/{run.id}").text
    assert all(words in page for words in ("prices.rounded(1.5)", "1 != 2", "The test passes"))
    assert HOSTILE not in page
    bench.relay("conversation", "show", run.id, "--fail-on", "confirmed", ok=False)
    bench.sql(
        "UPDATE runs SET progress = replace(progress::text, %s, 'x')::jsonb", found.test.sha256
    )
    assert not bench.client.verify(run.id).ok


def test_the_tests_run_on_the_reviewed_tree_and_not_for_a_dismissed_finding(bench, model):
    commit(prices(bench).project, {"prices.py": CODE.replace("int(", "round(")})
    write(bench.project, {"prices.py": CODE})
    git(bench.project, "add", "prices.py")
    write(bench.project, {"prices.py": CODE.replace("int(", "round(")})
    model(reviews(with_test("half", case())))
    run = bench.finish(bench.ask(staged=True, reproduce=True))
    assert results(run.report) == {"half": "confirmed"}

    bench.client.findings.dismiss(run.report.findings[0].id, "It is meant to.", run_id=run.id)
    with pytest.raises(Refused, match="nothing to fix"):
        bench.client.fix(run.id, bench.project)
    again = bench.finish(bench.ask(staged=True, reproduce=True))
    assert results(again.report) == {"half": None}


def test_a_check_without_single_tests_or_one_that_hangs_confirms_nothing(bench, model, monkeypatch):
    monkeypatch.setattr(prover, "time_limit", lambda run: 1)
    run, _ = reviewed(
        prices(bench),
        model,
        with_test("fails", "exit 1", "test_fails.sh"),
        with_test("passes", "exit 0", "test_passes.sh"),
        with_test("hangs", "exec sleep 600", "test_hangs.sh"),
        check=['for t in test_*.sh; do [ ! -f "$t" ] || sh "$t" || exit; done'],
    )
    expected = {"fails": "check_failed", "passes": "not_run", "hangs": "timed_out"}
    assert results(run.report) == expected
    assert [f.claim for f in run.report.without_unconfirmed().findings] == ["fails", "hangs"]


def test_no_test_gets_the_network_and_a_strangers_code_no_secret(bench, model, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "not-a-real-one")
    config = 'hosts = ["localhost"]\n[secrets]\nchecks = ["SHOP_KEY"]'
    git(prices(bench, config=config).project, "add", ".")
    commit(bench.project, {"prices.py": CODE.replace("int(", "round(")})
    git(bench.project, "checkout", "-qb", "theirs")
    commit(bench.project, {"prices.py": CODE})
    given = "self.assertEqual(sorted({'SHOP_KEY', 'HTTPS_PROXY'} & {*os.environ}), [])"

    def tried():
        model(reviews(with_test("given", case(given, head="import os"))))
        return bench.finish(bench.ask(diff="main...theirs", reproduce=True, fresh=True))

    assert "['SHOP_KEY'] != []" in tried().report.findings[0].reproduction.output
    git(bench.project, "checkout", "-q", "main")
    run = tried()
    assert results(run.report) == {"given": "passed"}
    bench.relay("conversation", "show", run.id, "--fail-on", "high", ok=False)
    bench.relay("conversation", "show", run.id, "--fail-on", "confirmed")


def test_a_kill_repeats_neither_the_request_nor_a_test_that_has_run(bench, model, monkeypatch):
    tried, real = [], jobs.new_files.objection

    def objection(*arguments):
        tried.append(arguments[3])
        if len(tried) == 2:
            raise Crash
        return real(*arguments)

    monkeypatch.setattr(jobs.new_files, "objection", objection)
    server = model(reviews(with_test("one", case()), with_test("two", case("pass"))))
    run = prices(bench).ask(files=["prices.py"], reproduce=True)
    write(bench.project, {"prices.py": "raise SystemExit"})
    with pytest.raises(Crash):
        bench.finish(run)
    assert results(bench.finish(run).report) == {"one": "confirmed", "two": "passed"}
    assert tried == ["test_one.py", "test_two.py", "test_two.py"]
    assert len(server.decider_requests) == 1


def test_tests_that_cannot_be_tried_keep_the_review_and_still_fail_ci(bench, model):
    run, _ = reviewed(prices(bench), model, with_test("half", case()), check=["no-such-runner"])
    assert (run.status, results(run.report)) == ("completed", {"half": "untried"})
    assert "does not have" in run.report.findings[0].reproduction.reason
    bench.relay("conversation", "show", run.id, "--fail-on", "confirmed", ok=False)

    run = bench.ask(files=["prices.py"], reproduce=True)
    bench.worker.work(["turn"])
    assert results(bench.client.reviews.get(run.id).report) == {"half": "pending"}
    cancelled = bench.client.reviews.cancel(run.id)
    assert (cancelled.status, results(cancelled.report)) == ("cancelled", {"half": "untried"})
    assert not bench.sql("SELECT * FROM jobs")


def test_what_cannot_work_is_refused_before_anything_is_sent(bench, model):
    server = model(reviews())
    with pytest.raises(Refused, match="there are none"):
        bench.ask(reproduce=True)
    with pytest.raises(Refused, match="is for --reproduce"):
        bench.ask(check=["true"])
    with bench.engine.database.begin() as connection:
        runners.announce(connection, bench.announce().but(sandbox_problem="No namespaces."))
    given = {"transport": "responses", "api_confirmed": True, "workspace_root": bench.project}
    with pytest.raises(Unavailable, match=r"only in a sandbox\. No namespaces"):
        bench.client.reviews.submit(Ask(text="?", reproduce=True, check=["true"], **given))
    assert (server.decider_requests, bench.sql("SELECT * FROM runs")) == ([], [])
