"""Live updates and the state of the connection, in real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, phone
from tests.support.watch import serving

pytestmark = pytest.mark.long

WIDE = "for n in $(seq 80); do seq -s ' ' 100; done > wide.txt"
REFRESH = "import('/static/live.js').then((live) => live.refresh())"
SECTION = '<section id="reviews" data-live>'


def top(locator):
    return locator.bounding_box()["y"]


def test_an_update_leaves_the_reader_in_place_and_a_newer_change_waits_for_them(bench, browser):
    bench.run(WIDE, budget={"attempts": 1})
    with serving(bench) as port:
        page = phone(browser, port)
        page.goto(f"/ui/workflows/{bench.run_id}")
        page.evaluate("document.documentElement.style.overflowAnchor = 'none'")  # as in Safari
        code, line = page.locator("#diff .code"), page.locator("#diff tr").nth(40)
        code.focus()
        line.evaluate("(row) => row.scrollIntoView({block: 'center'})")
        code.evaluate("(code) => code.scrollLeft = 200")
        before, scrolled = top(line), page.evaluate("scrollY")

        bench.agent.steps = ["rm wide.txt; echo new > value.txt"]
        bench.reply("Try again.")
        expect(page.locator("#timeline")).to_contain_text("Try again.")
        assert top(line) == pytest.approx(before, abs=1)
        assert page.evaluate("scrollY") != scrolled

        bench.work()
        expect(page.locator("#title")).to_contain_text("Completed")
        expect(page.locator("#newer")).to_be_in_viewport()
        expect(page.locator("#proof")).not_to_contain_text("Proven")
        expect(code).to_be_focused()
        assert top(line) == pytest.approx(before, abs=1)
        assert code.evaluate("(code) => code.scrollLeft") == 200

        page.get_by_role("button", name="Load it").click()
        expect(page.locator("#diff .added td")).to_have_text("new")
        expect(page.locator("#proof")).to_contain_text("Proven")
        expect(page.locator("#newer")).to_be_hidden()

        page.goto("/")
        page.set_viewport_size(PHONE | {"height": 300})
        page.locator("#runners").scroll_into_view_if_needed()
        expect(page.locator("#runners .badge")).to_have_text("Ready")
        page.locator("#runners h2").select_text()
    expect(page.locator("#connection")).to_have_text("Offline")
    expect(page.locator("#runners .badge")).to_have_text("Was ready")
    expect(page.locator("#stale")).to_have_text(re.compile(r"not answer\. Last updated \d+:\d\d"))
    expect(page.locator("#stale")).to_be_in_viewport(ratio=1)
    assert page.title().startswith("Offline")


class Stage:
    """A real page, with one section whose content the test supplies."""

    def __init__(self, page):
        self.page, self.content, self.status = page, "", 200
        self.frame = page.request.get("/ui/reviews").text().partition(SECTION)
        page.route("**/ui/reviews", self._answer)

    def _answer(self, route):
        before, opening, after = self.frame
        body = before + opening + self.content + after[after.index("</section>") :]
        route.fulfill(status=self.status, content_type="text/html", body=body)

    def open(self, content):
        self.content = content
        self.page.goto("/ui/reviews")
        expect(self.page.locator("#connection")).to_have_text("Live")

    def update(self, content):
        self.content = content
        self.page.evaluate(REFRESH)


def card(name, words="", button="Accept"):
    return (
        f'<article class="entry" id="{name}"><p>{name} {words}</p>'
        f"<details><summary>More</summary>{words}</details>"
        f'<div class="code"><table><tr><td>{"wide " * 99}</td></tr></table></div>'
        f"<textarea></textarea><button>{button}</button></article>\n"
    )


def keeps_what_the_reader_and_other_scripts_did(stage, page):
    stage.open(card("a") + card("b") + card("c"))
    page.locator("#a summary").click()
    page.locator("#a .code").evaluate("(code) => code.scrollLeft = 50")
    page.locator("#a p").evaluate("(p) => { p.after(document.createElement('hr')); p.title = 1 }")
    page.locator("#a textarea").fill("Half a")
    for order in ("bca", "dacb", "ab"):
        stage.update("".join(card(name, order) for name in order))
        expect(page.locator(".entry p")).to_have_text([f"{name} {order}" for name in order])
    page.keyboard.type(" thought")
    expect(page.locator("#a textarea")).to_have_value("Half a thought")
    expect(page.locator("#a:has(details[open]) p[title] + hr")).to_have_count(1)
    assert page.locator("#a .code").evaluate("(code) => code.scrollLeft") == 50

    stage.update(card("b"))
    expect(page.locator("#a textarea")).to_have_value("Half a thought")
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator(".entry")).to_have_count(1)


def lets_no_other_button_take_a_press(stage, page):
    stage.open(card("a") + card("b", button="Pause"))
    page.locator("#a button").focus()
    watch_the_finger = """() => {
        const {x, y} = document.activeElement.getBoundingClientRect();
        const updated = new Promise((resume) => document.addEventListener("live:updated", resume));
        window.underTheFinger = updated.then(() => {
            const moved = document.querySelector("#b button").getBoundingClientRect();
            return [moved.y - y, document.elementFromPoint(x + 9, y + 9).tagName];
        });
    }"""
    page.evaluate(watch_the_finger)
    stage.content = card("b", button="Pause")
    assert page.evaluate("underTheFinger") == [0, "ARTICLE"]
    expect(page.locator("#b")).to_be_focused()
    page.locator("#b button").click()
    stage.update(card("b", button="Resume"))
    expect(page.locator("#b")).to_be_focused()


def is_live_only_while_it_is_current(stage, page):
    ready = '<b data-offline="Was ready">Ready</b>'
    stage.open(card("a", "old") + ready)
    page.locator("#a p").select_text()
    stage.content = card("a", "new") + ready
    expect(page.locator("#connection")).to_have_text("Paused")
    assert page.evaluate("getSelection().toString()").strip() == "a old"
    stage.status = 503
    expect(page.locator("#stale")).to_contain_text("cannot read its database")
    stage.status = 200
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator("#connection")).to_have_text("Live")
    expect(page.locator("#a p, #reviews b")).to_have_text(["a new", "Ready"])
    expect(page.locator("#stale")).to_be_hidden()


def test_a_patch_loses_nothing_and_misleads_no_one(bench, browser):
    with serving(bench) as port:
        page = phone(browser, port)
        stage = Stage(page)
        keeps_what_the_reader_and_other_scripts_did(stage, page)
        lets_no_other_button_take_a_press(stage, page)
        is_live_only_while_it_is_current(stage, page)
        page.close()
