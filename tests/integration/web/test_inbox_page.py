"""The inbox and the look of every page, in real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support import history, rounding
from tests.support.browser import PHONE, phone, violations
from tests.support.model_server import finding, reviews
from tests.support.things import write
from tests.support.watch import serving

pytestmark = pytest.mark.long

DESKTOP = {"width": 1280, "height": 800}


def night(bench, model):
    """One of each thing that a person may come back to. Returns their ids."""

    def ran(objective, step, **options):
        options = {"check": [rounding.CHECK], "deliver": "patch", **options}
        bench.run(step, task=objective, budget={"attempts": 1}, **options)
        return bench.run_id

    rounding.run(bench, rounding.PROVE, task="Round tax to the nearest cent")
    ids = {"proven": bench.run_id}
    ids["failing"] = ran("Add a test for half a cent", rounding.ADD_TEST)
    ids["unproven"] = ran("Write the notes", "touch a.md b.md c.md d.md e.md f.md", check=["true"])
    model(reviews(finding()))
    write(bench.project, {"pay.py": "def add(a, b):\n    return a - b\n"})
    ids["review"] = bench.finish(bench.ask(files=["pay.py"])).id
    bench.client.pause(paused := bench.submit("Drop the old export"))
    return ids | {"paused": paused, "queued": bench.submit("Speed up the search")}


def test_the_inbox_has_enough_to_decide_and_every_page_is_accessible(bench, model, browser):
    ids = night(bench, model)
    with serving(bench) as port:
        page = phone(browser, port)
        page.goto("/")
        expect(page).to_have_title("(2) Inbox · Relay")
        expect(page.locator(".entry .project")).to_contain_text([bench.project.name] * 5)
        failing, paused = page.locator("#attention .entry").all()
        expect(failing.locator(".failing")).to_contain_text("test_half")
        expect(failing.locator(".failing")).to_contain_text("28 != 29")
        expect(paused).to_contain_text("Drop the old export")
        expect(page.locator("#ready .badge")).to_have_text(["Proven", "Unproven"])
        expect(page.locator("#ready .sentence").first).to_have_text(rounding.PROVEN)
        expect(page.locator("#ready .files")).to_contain_text(["test_tax.py", "and 1 more"])
        expect(page.locator("#running")).to_contain_text("Waiting for a slot (1st in line)")
        bench.client.pause(ids["queued"])
        expect(page).to_have_title("(3) Inbox · Relay")

        page.keyboard.press("Tab")
        expect(page.get_by_role("link", name="Skip to the content")).to_be_in_viewport(ratio=1)
        page.keyboard.press("Enter")
        page.keyboard.press("Tab")
        expect(page.get_by_role("searchbox")).to_be_focused()

        lists = ("/", "/ui/attention", "/ui/workflows", "/ui/reviews", "/ui/workflows/W-none")
        details = (f"/ui/workflows/{ids[name]}" for name in ("proven", "failing"))
        for path in (*lists, *details, f"/ui/reviews/{ids['review']}"):
            page.goto(path)
            for scheme, size in (("light", PHONE), ("dark", DESKTOP)):
                page.emulate_media(color_scheme=scheme)
                page.set_viewport_size(size)
                assert violations(page) == {}, (path, scheme)
                assert page.evaluate("document.documentElement.scrollWidth") == size["width"]
        page.close()


def test_any_of_300_workflows_in_three_projects_is_found_in_one_search(bench, browser):
    bench.run("echo new > value.txt", deliver="patch")
    copies = history.fill(bench.engine.database, bench.run_id)
    oldest, cleared, newest = copies[0], copies[151], copies[-1]
    bench.client.dismiss(cleared.run_id)
    with serving(bench) as port:
        page = phone(browser, port)
        page.goto("/")
        found = page.locator("main :is(.entry, #others li)")
        for copy, text in (
            (oldest, oldest.objective.upper()),
            (cleared, cleared.file),
            (newest, newest.run_id),
        ):
            page.get_by_role("searchbox").fill(text)
            with page.expect_navigation():
                page.keyboard.press("Enter")
            expect(found).to_have_count(1)
            expect(found).to_contain_text(copy.objective)
            expect(found.locator(".project")).to_contain_text(copy.project)

        page.get_by_role("searchbox").fill("invoice at night")
        page.get_by_role("combobox", name="Project").select_option("docs")
        page.get_by_role("button", name="Search").click()
        wanted = [c for c in copies if c.project == "docs" and "invoice at night" in c.objective]
        expect(found.locator("h3")).to_have_text([copy.objective for copy in wanted])
        page.close()
