"""A pull request's reviews from push to push, and the commands in its comments."""

import json
from datetime import timedelta

import pytest

from relay.ops.retention import records
from relay.ops.retention.report import PruneReport
from relay.reviews import runs
from relay.triggers.github import api, posting
from tests.integration.triggers.test_github import REVIEW, hub  # noqa: F401 (a fixture)
from tests.support.github import COLLEAGUE, STRANGER
from tests.support.model_server import review
from tests.support.things import commit, git
from tests.unit.reviews.test_comparison import GUARDED, VAGUE
from tests.unit.reviews.test_identity import CENTS, SPLIT, ZERO, said


class PullRequest:
    def __init__(self, bench, github, server):
        self.bench, self.hub, self.server = bench, github, server

    def answer(self, *findings, **more):
        self.server.decisions.append({"text": json.dumps(review(*findings) | more)})

    def settle(self):
        self.hub.sync()
        for event, payload in self.hub.webhooks():
            self.hub.send(event, payload)
        self.bench.drain()

    def push(self, files, *findings, **more):
        self.answer(*findings, **more)
        commit(self.bench.project, files)
        self.settle()

    @property
    def inline(self):
        own = [c for c in self.hub.review_comments.values() if c["user"]["login"] == self.hub.login]
        return [comment["body"].split("** ")[1].split("\n")[0] for comment in own]

    @property
    def said(self):
        comments = self.hub.comments_on(1)
        return [c["body"] for c in comments if c["user"]["login"] == self.hub.login]

    def under(self, title):
        return self.said[0].partition(f"### {title}\n")[2].partition("###")[0]


@pytest.fixture
def pull(bench, hub, project, model):  # noqa: F811
    git(project, "checkout", "-qb", "feature")
    commit(project, {"pay.py": SPLIT})
    server = model()
    hub.add(*REVIEW)
    hub.open_pull("feature")
    return PullRequest(bench, hub, server)


def test_no_push_or_reopening_repeats_a_comment_and_one_summary_keeps_up(
    pull, project, monkeypatch
):
    monkeypatch.setattr(api, "PAGE", 1)
    pull.answer(said(ZERO))
    pull.settle()
    zero = pull.under("Open").split("`")[1]
    pull.push({"pay.py": "\n\n" + SPLIT}, said(VAGUE, 5) | {"sameAs": zero}, said(CENTS, 5))
    assert (VAGUE in pull.under("Still open"), CENTS in pull.under("New")) == (True, True)

    git(project, "reset", "-q", "--hard", "main")
    pull.push({"bill.py": GUARDED}, said("Drops the remainder.", 5, "bill.py"), resolved=[zero])
    pull.hub.close_issue(1)
    pull.settle()
    pull.hub.reopen(1)
    pull.settle()
    assert zero in pull.under("Fixed")
    assert "0 new, 1 still open, 1 fixed" in pull.said[0]

    pull.push({"bill.py": SPLIT}, said(ZERO, file="bill.py"))
    assert zero in pull.under("New")
    assert (pull.inline, len(pull.hub.reviews), len(pull.said)) == ([ZERO, CENTS], 2, 1)


def test_a_finding_is_posted_once_though_its_review_was_superseded_or_its_answer_lost(
    pull, monkeypatch
):
    pull.hub.mishaps["POST pulls/1/reviews"] = (502, {})
    pull.answer(said())
    pull.settle()
    pull.push({"more.py": "x = 1\n"}, said())
    assert pull.inline == []  # the first request may still take effect

    monkeypatch.setattr(posting, "SETTLE_SECONDS", 0)
    pull.hub.lost_answers.add("POST pulls/1/reviews")
    pull.settle()
    pull.push({"more.py": "x = 2\n"}, said())
    assert (pull.inline, len(pull.said)) == ([ZERO], 1)


def test_invariant_7_a_worker_that_has_lost_a_pull_request_starts_no_review(
    pull, bench, monkeypatch
):
    def after_a_loss(*given, **options):
        bench.sql(
            "UPDATE jobs SET generation = generation + 1, worker = 'control@other'"
            " WHERE worker IS NOT NULL"
        )
        return submit(*given, **options)

    submit = runs.submit
    monkeypatch.setattr(runs, "submit", after_a_loss)
    pull.answer(said())
    pull.settle()
    assert bench.sql("SELECT worker FROM jobs WHERE worker IS NOT NULL") == [("control@other",)]
    assert bench.sql("SELECT id FROM runs") == []


@pytest.mark.parametrize("has_the_run", [True, False])
def test_what_the_first_release_posted_is_not_posted_again(pull, bench, has_the_run):
    logs = said("It logs_the total.", 2, quote="log(total)")
    run_id, again = "run_" + "0" * 32, said("Raises ZeroDivisionError.", 4)
    if has_the_run:
        pull.answer(said(), logs)
        pull.settle()
        [(run_id,)] = bench.sql("UPDATE runs SET work = NULL RETURNING id")
        bench.sql("UPDATE errands SET state = state #- '{notes,shown}'")
        again = said(VAGUE, 4) | {"sameAs": bench.client.reviews.get(run_id).report.findings[0].id}
        pull.hub.reviews.clear()
        pull.hub.review_comments.clear()
    body = "### pay.py:2\n\n```\nlog(total)\n```\n\n**high:** It logs\\_the total.\n\n"
    inline = {"path": "pay.py", "line": 3, "body": f"**high:** {ZERO}\n\n**Remedy:** Add."}
    pull.hub.review(1, f"{body}<!-- relay:{run_id} -->", comments=[inline], by=pull.hub.login)

    pull.push({"pay.py": "\n" + SPLIT}, again, logs, said(CENTS, 4))
    assert pull.inline == [ZERO, CENTS]


def test_only_a_writer_dismisses_and_each_command_acts_once(pull, bench, project):
    pull.answer(said(ZERO), said(CENTS))
    pull.settle()
    zero, cents = pull.under("Open").split("`")[1::2][:2]
    pull.hub.review(1, f"<!-- relay:findings:{zero} -->", by=STRANGER)
    pull.hub.comment(1, f"/relay dismiss {zero} Trust me.", by=STRANGER)
    pull.hub.comment(1, f"/relay dismiss {zero}")
    pull.hub.reply(max(pull.hub.review_comments), "/relay dismiss We round down, @all.")
    pull.settle()
    assert zero in pull.under("Open")
    assert f"Dismissed by {COLLEAGUE} on GitHub" in pull.under("Dismissed")
    assert (cents in pull.under("Dismissed"), "@all" in pull.said[0]) == (True, False)

    bench.client.findings.restore(cents, folder=project)
    pull.hub.comment(1, f"/relay dismiss `{zero}` Never empty.")
    pull.settle()
    assert [found.id for found in bench.client.findings.dismissed(folder=project)] == [zero]
    _, refusal = pull.said
    assert "the finding's id and the reason" in refusal
    assert (len(pull.server.decider_requests), bench.attention()) == (1, [])

    bench.client.findings.restore(zero, folder=project)
    records.prune(bench.engine.database, timedelta(0), PruneReport())
    pull.hub.comment(1, "/relay dismiss", by=STRANGER)
    pull.settle()
    assert bench.client.findings.dismissed(folder=project) == []
    pull.push({"pay.py": "\n" + SPLIT}, said(ZERO, 4), said(CENTS, 4))
    assert (pull.inline, len(pull.said)) == ([ZERO, CENTS], 2)


def test_a_writer_waives_the_bytes_of_a_binary_file_and_no_later_ones(pull):
    pull.hub.comment(1, "/relay waive")
    pull.hub.clock.advance(5)
    pull.push({"logo.png": "\0one"})
    pull.hub.comment(1, "/relay waive other.png")
    pull.settle()
    summary, too_early, unknown = pull.said
    assert ("inconclusive" in summary, "is newer" in too_early) == (True, True)
    assert "names none of the files" in unknown
    pull.answer()
    pull.hub.comment(1, "/relay waive")
    pull.settle()
    pull.settle()
    assert ": approve**" in pull.said[0]
    assert f"Waived by {COLLEAGUE} on GitHub: logo.png" in pull.said[0]
    pull.push({"logo.png": "\0two"})
    assert ("inconclusive" in pull.said[0], len(pull.server.decider_requests)) == (True, 3)
