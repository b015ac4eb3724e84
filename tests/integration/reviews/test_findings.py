"""Reviews of the same work, one after another, and a person's dismissals."""

import json

import pytest

from relay.base.errors import Refused
from relay_web.watch.app import create
from tests.support.model_server import review, reviews
from tests.support.things import commit, git, write
from tests.unit.reviews.test_comparison import GUARDED, VAGUE
from tests.unit.reviews.test_identity import CENTS, SPLIT, ZERO, said

SILENT = {"text": json.dumps(review() | {"resolved": []})}


@pytest.fixture(autouse=True)
def pay(project, monkeypatch):
    write(project, {"pay.py": SPLIT, "tip.py": "RATE = 1\n"})
    monkeypatch.chdir(project)


@pytest.fixture
def ask(bench, model):
    """Review pay.py with this answer. `ask.request` is what the reviewer was last sent."""
    server = model()

    def reviewed(*findings, answer=None, **options):
        server.decisions.append({"text": json.dumps(review(*findings) | (answer or {}))})
        run = bench.finish(bench.ask(**{"files": ["pay.py"], **options}))
        reviewed.request = server.decider_requests[-1]["body"]
        return run

    return reviewed


def test_a_second_review_of_a_branch_says_what_is_new_open_and_fixed(bench, ask):
    first = ask(said(ZERO), said(CENTS))
    zero, cents = (found.id for found in first.report.findings)
    assert first.report.since is None
    assert "sameAs" not in json.dumps(ask.request)

    (bench.project / "pay.py").unlink()
    write(bench.project, {"bill.py": GUARDED})
    second = ask(
        said("The shares do not add up.", 5, "bill.py") | {"sameAs": cents},
        said("It logs the amount.", 2, "bill.py", quote="log(total)"),
        answer={"resolved": [zero]},
        files=["bill.py"],
    )
    assert f'{{"id": "{zero}", "place": "bill.py:5"' in ask.request["input"]
    assert "resolved" in ask.request["text"]["format"]["schema"]["required"]
    report = bench.json("conversation", "show", second.id)["report"]
    assert [(f["id"] == cents, f["status"]) for f in report["findings"]] == [
        (True, "open"),
        (False, "new"),
    ]
    assert [found["id"] for found in report["since"]["fixed"]] == [zero]
    text = bench.relay("conversation", "show", second.id)
    assert f"Since {first.id}: 1 new, 1 still open, 1 fixed" in text
    page = create(bench.engine).test_client().get(f"/ui/reviews/{second.id}").text
    assert "1 new, 1 still open, 1 fixed" in page
    assert ZERO in page.partition(">Fixed<")[2]
    assert bench.client.verify(second.id).ok

    write(bench.project, {"bill.py": SPLIT})
    back = ask(said(file="bill.py"), files=["bill.py"]).report.findings[0]
    assert (back.id, back.status) == (zero, "new")


def test_a_review_is_compared_with_its_own_branch_unless_told_otherwise(bench, ask):
    first = ask(said())
    git(bench.project, "switch", "-c", "other")
    assert ask().report.since is None
    assert (
        ask(since=first.id, answer={"resolved": []}).report.progress
        == "0 new, 1 still open, 0 fixed"
    )
    assert ask(fresh=True).report.findings == ()
    assert ask(files=[], conversation_id=first.conversation_id).report.since.run_ids == (first.id,)
    with pytest.raises(Refused, match="has given no review"):
        bench.ask(files=["pay.py"], since=bench.ask(kind="chat").id)


def test_invariant_12_a_reviewer_is_told_of_no_finding_in_a_file_that_it_is_not_sent(bench, ask):
    (found,) = ask(said()).report.findings
    assert ask(files=["tip.py"]).report.progress.endswith("0 fixed, 1 not rechecked")
    assert "people" not in ask.request["input"]
    assert [(f.id, f.status) for f in ask(said()).report.findings] == [(found.id, "open")]


def test_a_finding_in_a_file_that_can_no_longer_be_read_is_not_fixed_until_it_is_deleted(
    bench, ask
):
    commit(bench.project, {"pay.py": SPLIT})
    (found,) = ask(said()).report.findings
    again = {"files": [], "diff": "HEAD", "answer": {"resolved": [found.id]}}
    write(bench.project, {"pay.py": "\0", "tip.py": "RATE = 2\n"})
    assert ask(**again).report.progress.endswith("0 fixed, 1 not rechecked")
    (bench.project / "pay.py").unlink()
    assert ask(**again).report.progress.endswith("1 fixed")


def test_a_file_that_moved_and_was_not_sent_is_not_taken_for_deleted(bench, ask):
    commit(bench.project, {"pay.py": SPLIT})
    (found,) = ask(said()).report.findings
    git(bench.project, "mv", "pay.py", "bill.py")
    again = ask(files=[], diff="HEAD", answer={"resolved": [found.id]})
    assert "bill.py" not in [file.relative_path for file in again.attachment_manifest.files]
    assert again.report.progress.endswith("0 fixed, 1 not rechecked")


def test_a_range_that_ends_in_head_is_compared_within_its_branch(bench, ask):
    commit(bench.project, {"pay.py": SPLIT})
    ask(said(), files=[], diff="HEAD^!")
    assert ask(said(), files=[], diff="HEAD^!").report.since
    git(bench.project, "switch", "-c", "other")
    assert ask(files=[], diff="HEAD^!").report.since is None


def test_a_failed_review_closes_nothing(bench, model):
    model(reviews(said()), {"text": "LGTM"}, {"text": "LGTM"}, SILENT)
    first, failed, third = (bench.finish(bench.ask(files=["pay.py"])) for _ in range(3))
    assert (failed.status, failed.report.since) == ("failed", None)
    assert (third.report.since.run_ids, third.report.verdict) == ((first.id,), "request_changes")


def test_a_dismissal_holds_in_the_whole_project_until_it_is_undone(bench, ask):
    first = ask(said())
    (found,) = first.report.findings
    gate = ("conversation", "show", first.id, "--fail-on", "high")
    bench.relay(*gate, ok=False)
    watch, url = create(bench.engine).test_client(), f"/ui/reviews/{first.id}"
    known = {"If-None-Match": watch.get(url).headers["ETag"]}
    assert "is blank" in bench.relay("finding", "dismiss", found.id, "--reason", " ", ok=False)
    assert "No recent review" in bench.relay("finding", "dismiss", "0000", "--reason=x", ok=False)
    for reason in ("Never empty.", "A repeat changes nothing."):
        told = bench.json("finding", "dismiss", found.id[:8], "--reason", reason)["dismissal"]
        assert (told["by"], told["reason"]) == (bench.client.person, "Never empty.")
    assert "APPROVE" in bench.relay(*gate)
    assert "Never empty." in watch.get(url, headers=known).text
    (listed,) = watch.get("/runs").json["runs"]
    assert listed["verdict"] == "approve"
    assert bench.client.verify(first.id).ok

    git(bench.project, "switch", "-c", "other")
    write(bench.project, {"pay.py": "\n" + SPLIT})
    later = ask(said(VAGUE, 4) | {"sameAs": found.id}, said(CENTS, 4)).report
    assert [(f.claim, f.counts) for f in later.findings] == [(CENTS, True), (VAGUE, False)]
    assert "Never empty." in bench.relay("finding", "list")

    bench.relay("finding", "restore", found.id)
    bench.relay(*gate, ok=False)
    assert "is not dismissed" in bench.relay("finding", "restore", found.id, ok=False)
    assert bench.sql("SELECT restored_by FROM dismissals") == [(bench.client.person,)]


def test_a_file_carries_dismissals_to_a_machine_without_the_database(bench, ask, tmp_path):
    (found,) = ask(said()).report.findings
    bench.client.findings.dismiss(found.id, "Never empty.")
    file = tmp_path / "dismissed.json"
    file.write_text(json.dumps(bench.json("finding", "list")), encoding="utf-8-sig")
    bench.sql("DELETE FROM dismissals")

    run = ask(said("Raises ZeroDivisionError."), fresh=True, dismissals=file)
    assert (run.report.verdict, bench.client.verify(run.id).ok) == ("approve", True)
    assert ask(said()).report.verdict == "request_changes"


def test_a_run_that_was_stored_without_ids_gets_them(bench, ask):
    run = ask(said())
    for field in ("id", "lineage", "anchor"):
        bench.sql(f"UPDATE runs SET progress = progress #- '{{outcome,report,findings,0,{field}}}'")
    assert bench.client.reviews.get(run.id).report == run.report
    assert bench.client.verify(run.id).ok


def test_a_gate_remembers_its_last_round_and_passes_once_the_finding_is_dismissed(
    bench, model, monkeypatch
):
    monkeypatch.setenv("RELAY_DECIDER", "rules")
    write(bench.project, {"relay.toml": "budget.reviews = 2"})
    server = model(reviews(said()), SILENT, reviews(said()))
    bench.agent.steps = ["echo new > value.txt; echo >> pay.py", "echo more > more.txt"]
    bench.submit(reviewer="responses", api_confirmed=True)
    [asked] = bench.work()["attention"]
    (found,) = bench.state().attempts[-1].review.blocking
    assert (found.repeated, f"relay finding dismiss {found.id}" in asked["message"]) == (
        False,
        True,
    )

    bench.client.findings.dismiss(found.id, "Never empty.")
    bench.client.resume(bench.run_id)
    assert bench.work()["receipt"]["review"]["passed"]
    assert (len(server.decider_requests), len(bench.agent.assignments)) == (3, 2)
