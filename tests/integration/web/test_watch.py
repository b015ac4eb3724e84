"""The Watch API and its pages, through Flask's test client."""

import html
import re
from collections import Counter
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from relay.base import limits
from relay.base.settings import Settings
from relay.engine.commits import Change, commit
from relay.gateway.usage import Usage
from relay.store.events import Entry
from relay.worker.features import create_engine
from relay.workflows import events
from relay_web.watch.app import create
from tests.support import rounding
from tests.support.fake_executor import FakeExecutor
from tests.support.large_proofs import huge_proof, verified_as
from tests.support.model_server import finding, reviews
from tests.support.story import started
from tests.support.tasks import Tasks
from tests.support.things import write
from tests.support.watch import HOSTILE, note

FIX = "echo new > value.txt"
SECRET = "plain-words-9d1c7b"
KEY_BLOCK = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEF\n-----END PRIVATE KEY-----\n"


@pytest.fixture
def watch(bench):
    return create(bench.engine).test_client()


def pages(watch, path, name, **query):
    while True:
        page = watch.get(path, query_string=query).json
        yield page[name]
        if not (page["next_cursor"] and page[name]):
            return
        query["after"] = page["next_cursor"]


def section(watch, run_id, name):
    """The words of one section of a workflow's page."""
    page = watch.get(f"/ui/workflows/{run_id}").text
    inner = page.partition(f'id="{name}" data-live>')[2].partition(" data-live>")[0]
    return " ".join(html.unescape(re.sub("<[^>]*>?", " ", inner)).split())


def grades(watch):
    return [entry["grade"] for entry in watch.get("/workflows").json["workflows"]]


def test_a_page_leads_with_the_proof_and_a_list_has_the_grade_of_the_newest_work(bench, watch):
    rounding.run(bench, rounding.ALTER)
    assert section(watch, bench.run_id, "proof").startswith("Altered: test_tax.Tax.test_whole ")
    assert "Only a person can accept" in section(watch, bench.run_id, "attention")
    assert re.findall(
        'class="(added|removed)"><td> *(.*?)<',
        watch.get(f"/ui/workflows/{bench.run_id}").text.partition('id="diff"')[0],
    ) == [
        ("removed", "self.assertEqual(tax(100), 19)"),
        ("added", "self.assertEqual(tax(100), 20)"),
    ]

    bench.agent.steps = [rounding.PROVE]
    bench.reply("retry")
    assert grades(watch) == ["altered"]
    bench.work("attempt")
    assert grades(watch) == [None]
    bench.work()
    assert grades(watch) == ["proven"]
    assert ">Proven<" in watch.get("/ui/workflows").text
    assert section(watch, bench.run_id, "proof").startswith(f"{rounding.PROVEN} 3 passed ")
    assert re.fullmatch(
        "Tests Fixed 1 .* test_tax.Tax.test_half Added 1 .* test_tax.Tax.test_half",
        section(watch, bench.run_id, "tests"),
    )
    assert re.search("Altered: .* Proven: ", section(watch, bench.run_id, "timeline"))


def test_a_proof_too_large_for_its_event_is_shown_as_text_with_the_rest_counted(bench, watch):
    run_id = bench.submit()
    bench.work("attempt")
    bench.engine.report(bench.claim(), verified_as(huge_proof(HOSTILE)))
    assert section(watch, run_id, "proof").startswith(f"Altered: altered 0 {HOSTILE}")
    assert section(watch, run_id, "tests").count("and 4,900 more") == 8
    assert "<img src=x" not in watch.get(f"/ui/workflows/{run_id}").text


def test_a_race_shows_its_racers_as_they_run_and_links_to_a_loser(bench, watch):
    bench.agent.steps = ["echo new > value.txt; seq 9 > more.txt", FIX]
    run_id = bench.submit(race=2)
    bench.announce()
    bench.worker.work(["attempt"], run_id)
    assert section(watch, run_id, "racers") == "Racers Racer 1 Queued codex Racer 2 Queued codex"
    assert "The racers Not all have ended." in section(watch, run_id, "timeline")
    bench.work()
    assert re.fullmatch(
        "Racers Racer 1 Lost Proven codex 11 changed lines Its change It changes 11 lines, .* "
        "Racer 2 Won Proven codex 2 changed lines .*",
        section(watch, run_id, "racers"),
    )
    page = watch.get(f"/ui/workflows/{run_id}").text
    loser = watch.get(re.search('href="([^"]*)#diff"', page)[1]).text
    assert ("a racer of" in loser, "more.txt" in loser, "more.txt" in page) == (True, True, False)


def test_activity_too_large_for_its_event_is_shown(bench, watch):
    run_id = bench.submit()
    bench.engine.report(bench.claim(), started())
    change, line = Change(run_id), {"kind": "output", "text": "x" * limits.EVENT_PAYLOAD + " end"}
    attempt_id = bench.state().last.attempt_id
    change.append(Entry("executor.progress", "trace", "test", "long", line, attempt_id))
    bench.commit(change)
    assert section(watch, run_id, "timeline").endswith("x end")


def test_lists_are_paged_without_gaps_or_repeats(bench, watch):
    waiting = [bench.run(check=[])["workflow"]["run_id"] for _ in range(2)]
    done = bench.run(FIX)["workflow"]["run_id"]
    bench.sql("UPDATE workflows SET created_at = '2026-01-01'")  # ties must not confuse a cursor
    listed = pages(watch, "/workflows", "workflows", limit=2)
    first = next(listed)
    bench.submit()
    assert [w["run_id"] for w in first + next(listed)] == sorted([*waiting, done], reverse=True)
    assert next(listed, None) is None
    only = watch.get("/workflows?state=COMPLETED&state=FAILED").json["workflows"]
    assert [(w["run_id"], w["attempt_count"]) for w in only] == [(done, 1)]
    asked = [entry for page in pages(watch, "/attention", "attention", limit=1) for entry in page]
    assert [entry["workflow_run_id"] for entry in asked] == waiting

    view = watch.get(f"/workflows/{done}").json
    assert view == bench.client.workflow(done) | {"workflow": view["workflow"]}
    paged = pages(watch, f"/workflows/{done}/events", "events", limit=4)
    assert [event for page in paged for event in page] == view["events"]
    with bench.engine.database.begin() as connection:
        note(connection, done, *map(str, range(600)))
    assert len(watch.get(f"/workflows/{done}/events?limit=9999").json["events"]) == 500
    assert [r["state"] for r in watch.get("/runners").json["runners"]] == ["ready"]


def test_bad_requests_are_refused_by_name(bench, watch):
    run_id = bench.submit()
    for path, status, error in [
        ("/nothing", 404, "not_found"),
        ("/workflows/W-none", 404, "not_found"),
        ("/workflows/W-none/events", 404, "not_found"),
        ("/runs/run_none", 404, "not_found"),
        ("/events/stream?workflow_run_id=W-none", 404, "not_found"),
        ("/events/stream", 400, "invalid_workflow_run_id"),
        ("/workflows/a%00b", 400, "bad_request"),
        ("/workflows?after=yesterday", 400, "invalid_cursor"),
        ("/workflows?state=DONE", 400, "invalid_state"),
        ("/workflows?limit=0", 400, "invalid_limit"),
        (f"/workflows/{run_id}/events?after=-1", 400, "invalid_cursor"),
        (f"/events/stream?workflow_run_id={run_id}&after={10**30}", 400, "invalid_cursor"),
    ]:
        response = watch.get(path)
        assert (response.status_code, response.json["error"]) == (status, error), path
    for method in ("POST", "PUT", "DELETE", "OPTIONS"):
        assert watch.open("/anything", method=method).status_code == 405
    for host, status in {"a.example": 403, "localhost.example": 403, "[::1]:80": 200}.items():
        assert watch.get("/workflows", headers={"Host": host}).status_code == status
    missing = watch.get("/ui/workflows/W-none")
    assert (missing.status_code, missing.mimetype) == (404, "text/html")


@pytest.mark.parametrize("remote", [True, False])
def test_a_token_guards_all_but_health_and_an_outage_is_503(tmp_path, remote):
    variables = {
        "RELAY_HOME": str(tmp_path),
        "RELAY_DATABASE_URL": f"postgresql:///relay?host={tmp_path}",
        "RELAY_REDIS_URL": f"unix://{tmp_path}/none",
        "RELAY_WATCH_TOKEN": (token := f"{SECRET}=="),
    }
    with closing(create_engine(Settings.load(variables))) as engine:
        watch = create(engine, allow_remote=remote).test_client()
        assert watch.get("/health").json["ok"] is True
        assert (watch.get("/health", headers={"Host": "a.example"}).status_code == 200) is remote
        for path in ("/", "/workflows", "/metrics", "/events/stream?workflow_run_id=W-a"):
            assert watch.get(path).headers["WWW-Authenticate"].startswith("Basic")
            for given, status in {token: 503, SECRET: 401, "": 401, "é": 401}.items():
                bearer = {"Authorization": f"Bearer {given}"}
                assert watch.get(path, headers=bearer).status_code == status
                assert watch.get(path, auth=("anyone", given)).status_code == status


def test_artifacts_are_inert_bounded_and_redacted_and_private_ones_stay_in(bench, watch):
    bench.run(f"{FIX}; printf '%s\\n' {SECRET} '{KEY_BLOCK}last' > key.txt; seq 5000 > long.txt")
    bench.settings.home.hand_over({"LATER_TOKEN": SECRET})
    listed = watch.get(f"/workflows/{bench.run_id}/artifacts").json["artifacts"]
    urls = {a["kind"]: a["artifact_ref"].replace("artifact://", "/artifacts/") for a in listed}
    assert urls.keys() == {"patch", "check_output"}
    patch, page = watch.get(urls["patch"]), watch.get(f"/ui/workflows/{bench.run_id}")
    assert (patch.mimetype, patch.headers["X-Content-Type-Options"]) == ("text/plain", "nosniff")
    assert "sandbox" in patch.headers["Content-Security-Policy"]
    assert not re.search(f"{SECRET}|MIIE", patch.text + page.text)
    assert "+5000" in patch.text
    assert "<th>5</th><td>last</td>" in page.text
    assert "Show more: 4,501 lines to go" in page.text
    unchanged = {"If-None-Match": page.headers["ETag"]}
    assert watch.get(page.request.path, headers=unchanged).status_code == 304

    private = bench.sql("SELECT owner, sha256 FROM artifacts WHERE private")
    assert [watch.get(f"/artifacts/{o}/{s}").status_code for o, s in private] == [404, 404]
    data = b"first\n" + b"x" * (limits.SERVED_ARTIFACT - 15) + SECRET.encode()
    large = bench.attach(bench.run_id, "output", data)
    assert watch.get(large.replace("artifact://", "/artifacts/")).text.startswith("first\n[Cut")


def test_an_envelope_is_withheld_once_its_receipt_has_a_secret(bench, watch):
    bench.run(f"{FIX}; touch {SECRET}")
    assert watch.get(f"/workflows/{bench.run_id}").json["envelope"]
    bench.settings.home.hand_over({"LATER_TOKEN": SECRET})
    assert watch.get(f"/workflows/{bench.run_id}").json["envelope"] is None


def test_a_review_shows_the_lines_that_were_sent(bench, watch, model):
    model(reviews(finding(lines=(3, 3)), finding(quote="made up", claim="Invented.")))
    write(bench.project, {"pay.py": f"# {SECRET}\ndef add(a, b):\n    return a - b\n"})
    run = bench.finish(bench.ask(files=["pay.py"]))
    write(bench.project, {"pay.py": "edited"})
    bench.engine.redactor.learn([SECRET])
    (listed,) = watch.get("/runs").json["runs"]
    assert (listed["verdict"], listed["finding_count"]) == ("request_changes", 2)
    assert watch.get(f"/runs/{run.id}").json == {"run": run.document()}
    page = html.unescape(watch.get(f"/ui/reviews/{run.id}").text)
    assert re.findall('class="cited"><th>(.*?)</th><td>(.*?)<', page) == [("3", "    return a - b")]
    assert f'# <mark class="withheld">{len(SECRET)} characters hidden</mark>' in page
    assert "the finding does not count" in page


def test_pages_show_cost_beside_tokens_and_say_what_it_leaves_out(bench, watch, model):
    def spend(assignment):
        assignment.budget.charge(Usage("gpt-5.5", output=10_000))
        assignment.budget.charge(Usage(HOSTILE, output=500))
        return FakeExecutor([FIX]).run(assignment)

    run_id = bench.run(spend, budget={"cost": 5})["workflow"]["run_id"]
    page = watch.get(f"/ui/workflows/{run_id}").text
    assert "10,500 tokens, at least $0.30" in page
    assert '<td class="cost">$5.00</td>' in page
    assert HOSTILE not in page
    assert f"No price is known for {HOSTILE}." in html.unescape(page)
    assert "at least $0.30" in watch.get("/ui/workflows").text
    model(reviews())
    run = bench.finish(bench.ask(files=["value.txt"]))
    assert "$0.0008 at list price. Calls went" in watch.get(f"/ui/reviews/{run.id}").text


def test_metrics_count_what_happened(bench, watch, model):
    def scrape():
        families = text_string_to_metric_families(watch.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    bench.run(check=[])
    model(reviews())
    bench.finish(bench.ask(files=["value.txt"]))
    bench.submit()
    claim = bench.claim("frozen")
    assert scrape()["relay_jobs_running", "attempt"] == 1
    for _ in range(2):  # the second is a duplicate
        bench.engine.report(claim, events.Used(tokens=1000))
    bench.sweep_until(lambda: "job.lost" in bench.types())
    bench.sql("UPDATE jobs SET due_at = now() - interval '1 hour'")
    found = scrape()
    assert 3600 <= found["relay_queue_age_seconds", "attempt"] < 4000
    whose = bench.client.person, bench.project.name
    assert {key: value for key, value in found.items() if value and "age" not in key[0]} == {
        ("relay_person_attempts_total", *whose): 2,
        ("relay_person_tokens_total", *whose): 1110,
        ("relay_person_priced_tokens_total", *whose): 110,
        ("relay_person_cost_dollars_total", *whose): 0.0008,
        ("relay_workflows_open", *whose, "WAITING_FOR_HUMAN"): 1,
        ("relay_workflows_open", *whose, "WAITING_FOR_EXECUTOR"): 1,
        ("relay_queue_depth", "attempt"): 1,
        ("relay_attempts_total",): 2,
        ("relay_lease_losses_total",): 1,
        ("relay_tokens_total",): 1110,
        ("relay_priced_tokens_total",): 110,
        ("relay_cost_dollars_total",): 0.0008,
        ("relay_attention_open", "DECISION"): 1,
        ("relay_runners", "ready"): 1,
    }
    with bench.engine.database.begin() as one, bench.engine.database.begin() as other:
        for connection, owner in ((one, "one"), (other, "other"), (one, "one")):  # neither waits
            commit(connection, [Change(owner, totals=Counter(attempts=1))])
    assert scrape()["relay_attempts_total",] == 5


def test_a_page_shows_what_a_change_was_merged_with_and_where_they_conflict(bench, watch):
    tasks, name = Tasks(bench), "<b>name"
    first = tasks.start("first", f"echo first > '{name}'")
    second = tasks.start("second", f"echo second > '{name}'")
    tasks.accept()
    tasks.work("first")
    tasks.work("second")
    page = watch.get(f"/ui/workflows/{second}").text
    assert f"<b>Merged</b> with {first}" in page
    assert "Conflicts in &lt;b&gt;name" in page
