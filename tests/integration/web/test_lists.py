"""What the inbox and the lists say, through Flask's test client."""

import html
import re

import pytest

from relay.base import limits
from relay_web.watch.app import create
from tests.support import history, rounding
from tests.support.model_server import finding, reviews
from tests.support.things import git, write
from tests.support.watch import HOSTILE

FIX = "echo new > value.txt"
PAST_SLOT = (
    "UPDATE errands SET state = jsonb_set(state, '{notes,slot}', to_jsonb(now()))"
    " WHERE state->'notes' ? 'slot'"
)


@pytest.fixture
def watch(bench):
    return create(bench.engine).test_client()


def words(watch, path, section):
    inner = watch.get(path).text.partition(f'<section id="{section}"')[2].partition("</section>")[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", f"<{inner}")).split())


def test_pages_and_json_take_the_same_filters_and_keep_them_from_page_to_page(bench, watch):
    bench.run(FIX, deliver="patch")
    copies = history.fill(bench.engine.database, bench.run_id)
    wanted = [each.run_id for each in reversed(copies) if each.project == "shop"]
    query = "project=shop&grade=proven&state=completed&search=PART_&person="
    listed = watch.get(f"/workflows?{query}").json["workflows"]
    assert [(w["run_id"], w["project"]) for w in listed] == [(i, "shop") for i in wanted]

    first = watch.get(f"/ui/workflows?{query}").text
    second = watch.get(html.unescape(re.search('rel="next" href="(.*?)"', first)[1])).text
    assert re.findall('<li data-key="(.*?)"', first + second) == wanted
    assert re.findall('value="([^"]*)" selected', second) == ["shop", "completed", "proven"]
    assert words(watch, "/ui/workflows?show=failed", "workflows") == "No workflow matches."

    ready = words(watch, "/?project=shop", "ready")
    assert re.fullmatch(r"Ready to merge 100 100 proven .* 50 more\. Show more", ready)
    assert words(watch, "/?project=shop&limit=500", "ready").count("Project shop") == 100


def test_a_bad_filter_is_refused_by_name_and_an_odd_one_stays_text(watch):
    for query, error in {
        "grade=good": "invalid_grade",
        "state=done": "invalid_state",
        "search=" + "x" * (limits.SEARCH_CHARACTERS + 1): "invalid_search",
        "project=a%00b": "bad_request",
    }.items():
        assert watch.get(f"/workflows?{query}").json["error"] == error
        assert watch.get(f"/?{query}").status_code == 400
    for path in ("/", "/ui/workflows"):
        page = watch.get(path, query_string=dict.fromkeys(("search", "project"), f'"{HOSTILE}'))
        assert (page.status_code, HOSTILE in page.text) == (200, False)
        assert html.unescape(page.text).count(f'value=""{HOSTILE}"') == 2


def test_needs_you_shows_an_altered_tests_edit_and_a_review_that_needs_a_person(
    bench, watch, model
):
    rounding.run(bench, rounding.ALTER)
    model({"hang_up": True})
    run = bench.finish(bench.ask(files=["tax.py"]))
    shown = words(watch, "/", "attention")
    assert shown.startswith("Needs you 2 Decision Project project ")
    assert "- self.assertEqual(tax(100), 19) + self.assertEqual(tax(100), 20)" in shown
    assert re.search("Review Project project .* may have been billed", shown)
    assert f'href="/ui/reviews/{run.id}"' in watch.get("/").text


def test_the_list_of_reviews_counts_no_unsupported_finding(bench, watch, model):
    model(reviews(finding(), finding(quote="made up", claim="Invented.")))
    write(bench.project, {"pay.py": "def add(a, b):\n    return a - b\n"})
    bench.finish(bench.ask(files=["pay.py"]))
    assert " 1 finding " in words(watch, "/ui/reviews", "reviews")
    (listed,) = watch.get("/runs").json["runs"]
    assert (listed["finding_count"], listed["supported_finding_count"]) == (2, 1)


def test_a_schedule_that_cannot_start_says_why_and_promises_no_next_run(bench, watch, monkeypatch):
    monkeypatch.chdir(bench.project)
    bench.relay("schedule", "add", "nightly", "Tidy.", "--every", "1d", "--command", "true")
    assert " next " in words(watch, "/", "triggers")
    bench.sql(PAST_SLOT)
    bench.sql("UPDATE jobs SET due_at = now() - interval '1 hour'")
    assert re.search("Overdue .* was due .* control worker", words(watch, "/", "triggers"))
    git(bench.project, "bisect", "start")
    bench.drain()
    shown = words(watch, "/", "triggers")
    assert ("`git bisect` is in progress" in shown, " next " in shown) == (True, False)
