"""Watch under real gunicorn: its event streams, and its pages in real Chromium."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from relay.base import limits
from tests.support.large_proofs import huge_proof, verified_as
from tests.support.model_server import finding, reviews
from tests.support.things import eventually, node, write
from tests.support.watch import HOSTILE, get, note, request, serving


def next_event(stream):
    while True:
        lines = [line.decode().rstrip("\n") for line in iter(stream.readline, b"\n")]
        if lines != [": heartbeat"]:
            fields = dict(line.split(": ", 1) for line in lines)
            event = json.loads(fields["data"])
            assert (fields["id"], fields["event"]) == (event["cursor"], event["type"])
            return event


def test_field_case_25_a_resumed_stream_has_each_event_once_whoever_commits_first(bench):
    write(
        bench.project, {f"{name}.py": "raise SystemExit(9)" for name in ("flask", "gunicorn.conf")}
    )
    run_id, database = bench.submit(), bench.engine.database
    path = f"/events/stream?workflow_run_id={run_id}"
    with serving(bench) as port:
        with database.begin() as a:
            a.exec_driver_sql("SELECT txid_current()")
            with database.begin() as b:
                note(b, run_id, "B")
            note(a, run_id, "A\n\nid: 99")
            with request(port, path) as stream:
                seen = [next_event(stream) for _ in bench.view()["events"]]
            assert seen[-1]["payload"]["text"] == "B"
        with request(port, path, {"Last-Event-ID": seen[-1]["cursor"]}) as stream:
            seen.append(next_event(stream))
            with database.begin() as connection:
                note(connection, run_id, *map(str, range(600)))
            seen += [next_event(stream) for _ in range(600)]
    assert seen == bench.view()["events"]


def test_field_case_26_idle_streams_starve_no_request_and_closed_ones_are_freed(bench):
    path = f"/events/stream?workflow_run_id={bench.submit()}&after=1000"
    with ExitStack() as outlasting, serving(bench) as port:
        with ExitStack() as stack:
            streams = [stack.enter_context(request(port, path)) for _ in range(50)]
            surplus = 50 - limits.STREAM_COUNT
            assert [s.status for s in streams] == [200] * limits.STREAM_COUNT + [503] * surplus
            assert streams[0].readline() == b": heartbeat\n"
            assert bench.run_id in get(port, "/workflows")
            sessions = "SELECT state FROM pg_stat_activity WHERE datname = current_database()"
            eventually(lambda: [s for (s,) in bench.sql(sessions) if s != "idle"] == ["active"])
        eventually(lambda: "relay_watch_streams 0.0" in get(port, "/metrics"))
        assert outlasting.enter_context(request(port, path)).status == 200  # and holds up no stop


@pytest.mark.long
def test_the_dashboard_in_chromium_is_live_and_keeps_hostile_text_as_text(bench, model, tmp_path):
    nodes = [node("a", "true"), node("b", "true", "a"), node("c", "true", "a", "b")]
    nodes[2]["node_id"] = HOSTILE
    (graph := tmp_path / "graph.json").write_text(json.dumps({"nodes": nodes}))
    bench.run(task=graph)
    huge = bench.submit()
    bench.work("attempt")
    bench.engine.report(bench.claim(), verified_as(huge_proof(HOSTILE)))
    bench.client.cancel(huge)
    name, token = "<img src=x>\u202e.txt", "a-token-of-some-length"
    failing = f"echo '{HOSTILE}'; grep -qx new value.txt"
    bench.run(f"echo '{HOSTILE}' > '{name}'", task=HOSTILE, check=[failing], budget={"attempts": 1})
    model(reviews(finding("pay.py", (1, 1), HOSTILE, claim=HOSTILE)))
    write(bench.project, {"pay.py": HOSTILE})
    run = bench.finish(bench.ask(files=["pay.py"]))
    workflow = f"/ui/workflows/{bench.run_id}"
    expect.set_options(timeout=60_000)
    with serving(bench, RELAY_WATCH_TOKEN=token) as port, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium")
        page = browser.new_page(
            base_url=f"http://127.0.0.1:{port}",
            http_credentials={"username": "anyone", "password": token},
            permissions=["clipboard-read", "clipboard-write"],
            viewport={"width": 375, "height": 700},
        )
        complaints = []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        for path, shown in {
            "/ui/workflows/W-graph": HOSTILE[:10],
            f"/ui/workflows/{huge}": f"Altered: altered 0 {HOSTILE}",
            "/ui/attention": HOSTILE,
            "/ui/workflows?show=waiting": HOSTILE,
            "/ui/reviews": "Changes asked",
            f"/ui/reviews/{run.id}": HOSTILE,
            workflow: "<img src=x>\\u202e.txt",
            "/": HOSTILE,
        }.items():
            page.goto(path)
            expect(page.locator("#connection")).to_have_text("Live")
            expect(page.locator("main")).to_contain_text(shown)
            assert page.locator("main img, main script").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") == 375, path
        page.get_by_role("button", name="Copy").first.click()
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == f"relay diff {bench.run_id}"

        page.locator("#attention h3 a").click()
        expect(page.locator(".claim .badge")).to_have_text("Pass")
        expect(page.locator(".checks .badge")).to_have_text("Fail")
        page.locator("#check-1-1 summary").click()
        page.locator("#diff").scroll_into_view_if_needed()
        page.evaluate("window.sameDocument = true")
        bench.agent.steps = ["echo tea; until rm go; do sleep 0.2; done 2>&-; echo new > value.txt"]
        bench.reply("Try again.")
        with ThreadPoolExecutor() as pool:
            work = pool.submit(bench.work)
            try:
                expect(page.locator(".activity")).to_contain_text("tea")
            finally:
                write(bench.agent.assignments[-1].sandbox_spec.copy, {"go": ""})
            work.result()
        expect(page.locator("#receipt")).to_contain_text(f"relay verify {bench.run_id}")
        page.get_by_role("button", name="Load it").click()
        expect(page.locator("#proof")).to_contain_text("Proven: ")
        expect(page.locator(".added td").last).to_have_text("new")
        expect(page.locator("#check-1-1 pre")).to_be_hidden()  # as the reader left it
        assert page.evaluate("window.sameDocument")
        assert complaints == []
