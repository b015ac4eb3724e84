"""Every action as a person takes it: in Chromium, at a phone's width, by keyboard."""

import re

import pytest
from playwright.sync_api import expect

from relay.workspace import apply
from relay_web.watch.actions.buttons import Action
from tests.support.acting import (
    FIX,
    asking,
    edited_meanwhile,
    kept_as_patch,
    link,
    needing_network,
    until_asked,
)
from tests.support.browser import phone, violations
from tests.support.watch import HOSTILE, serving

MOST_TAB_STOPS = 40


class Visit:
    def __init__(self, page, bench):
        self.page, self.bench, self.done, self.errors = page, bench, set(), []
        self.dialog = page.locator("dialog[open]").last
        page.on("pageerror", self.errors.append)
        page.on("response", self._note)

    def _note(self, response):
        if response.url.endswith("/actions/act") and response.status == 200:
            self.done.add(response.request.post_data_json["action"])

    def open(self, run_id):
        self.page.goto(f"/ui/workflows/{run_id}")

    def reach(self, target):
        expect(target).to_be_visible()
        for _ in range(MOST_TAB_STOPS):
            if target.evaluate("element => element === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"{MOST_TAB_STOPS} presses of Tab do not reach {target}")

    def press(self, name, within=None):
        self.reach((within or self.page).get_by_role("button", name=name, exact=True))
        self.page.keyboard.press("Enter")

    def judge(self):
        assert violations(self.page) == {}
        assert self.page.evaluate("document.documentElement.scrollWidth") == 375

    def act(self, name, says, *, text=None, confirms=False):
        self.press(name)
        if text or confirms:
            expect(self.dialog).to_be_visible()
            self.page.keyboard.insert_text(text) if text else None
            self.judge()
            self.press(name, self.dialog)
        self.told(says)

    def told(self, says):
        expect(self.page.locator("#notice")).to_contain_text(says)
        expect(self.page.locator("dialog[open], [aria-busy]")).to_have_count(0)
        self.judge()

    def comment(self, keys, text):
        self.reach(self.page.locator("#change .code").last)
        for key in (*keys, "Enter"):
            self.page.keyboard.press(key)
        self.page.keyboard.insert_text(text)
        self.page.keyboard.press("Control+Enter")

    def send_comments(self, count, carrier, says):
        self.press(f"Review and send {count}")
        self.judge()
        self.press(f"Send as {carrier}", self.dialog)
        self.told(says)
        expect(self.page.locator("#tray")).to_be_hidden()

    def state(self):
        return self.bench.view()["workflow"]["state"]


def signing_in(visit, url):
    page, run_id = visit.page, asking(visit.bench, deliver="patch")
    visit.open(run_id)
    expect(page.get_by_text("For buttons, run relay open")).to_be_visible()
    expect(page.get_by_text("--text accept")).to_be_visible()
    expect(page.get_by_role("button", name="Accept")).to_have_count(0)
    page.goto(link(visit.bench, url, run_id))
    expect(page.get_by_text(f"Acting as {visit.bench.client.person}")).to_be_visible()
    assert (page.url, page.context.cookies()) == (f"{url}/ui/workflows/{run_id}", [])


def a_change_from_question_to_amendment(visit):
    bench, page, value = visit.bench, visit.page, visit.bench.project / "value.txt"
    visit.act("Retry", "Retrying")
    visit.act("Pause", "Paused")
    assert visit.state() == "PAUSED"
    visit.act("Resume", "Resumed")
    visit.act("Steer", "agent", text="Mind the tests.")
    until_asked(bench)
    assert "Mind the tests." in bench.agent.assignments[-1].prompt

    visit.press("Reply")
    page.keyboard.insert_text("ok")
    page.keyboard.press("Control+Enter")
    expect(visit.dialog.get_by_role("alert")).to_contain_text("would take “ok” to accept")
    page.reload()
    visit.act("Reply", "Replied", text=", but tidy up.")
    bench.work("decide")
    until_asked(bench)
    assert "ok, but tidy up." in bench.agent.assignments[-1].prompt

    visit.act("Accept", "Accepted")
    assert bench.work()["receipt"]["accepted_by"] == bench.client.person
    (bench.project / "notes.txt").write_text("edited since\n")
    with apply.exclusive(bench.settings.home, bench.project):
        visit.press("Apply")
        expect(page.locator(".actions").get_by_role("status")).to_have_text("Working…")
    visit.told("checks run again. Applied: value.txt")
    assert value.read_text() == "new\n"
    visit.act("Undo", "Undone: value.txt")
    assert value.read_text() == "old\n"
    visit.act("Amend", "amends", text="Say why.")
    visit.reach(page.get_by_role("link", name="Open it"))
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(f"{bench.run_id}-2$"))
    visit.act("Cancel", "Cancelled", confirms=True)
    assert list(bench.workflows().values()) == ["COMPLETED", "CANCELLED"]


def approvals_and_a_merge(visit):
    bench = visit.bench
    for name, says, ending in [("Grant", "Granted", "COMPLETED"), ("Deny", "Denied", "FAILED")]:
        visit.open(needing_network(bench))
        visit.act(name, says, confirms=True)
        assert bench.work()["workflow"]["state"] == ending
    visit.open(edited_meanwhile(bench))
    visit.act("Merge and check", "Merging")
    bench.work()
    assert (bench.project / "list.txt").read_text() == "mine\n1\n2\n3\n4\n5\nagent\n"


def comments_on_lines(visit):
    bench, page = visit.bench, visit.page
    long_file = f"echo '{HOSTILE}' > z.txt; seq 2 {2 * MOST_TAB_STOPS} >> z.txt"
    visit.open(asking(bench, f"{FIX}; {long_file}", deliver="patch"))
    visit.comment(["ArrowDown", "Home"], HOSTILE)
    page.reload()
    visit.comment(["ArrowDown", "Home", "ArrowDown"], "Dropped.")
    page.locator('[data-path="value.txt"] tr.removed th').click()
    page.keyboard.insert_text("Keep it")
    visit.judge()
    visit.press("Save", visit.dialog)
    expect(page.locator("tr.comment")).to_have_text(["Keep it", HOSTILE, "Dropped."])
    visit.press("Review and send 3 comments")
    visit.press("Remove: z.txt, line 2")
    visit.press("Edit: value.txt, removed line 1")
    page.keyboard.insert_text(", please.")
    page.keyboard.press("Control+Enter")
    page.keyboard.press("Escape")
    bench.reply("retry")
    until_asked(bench)
    expect(page.locator("#attention")).to_contain_text(bench.state().attention.attention_id)
    expect(page.locator("tr.comment")).to_have_text(["Keep it, please.", HOSTILE])
    visit.send_comments("2 comments", "a reply", "Replied")
    bench.work("decide")

    expect(page.get_by_role("button", name="Steer")).to_be_visible()
    page.reload()
    visit.comment(["ArrowDown", "Home"], "While it runs.")
    visit.send_comments("1 comment", "a steer", "agent")
    bench.work()
    prompt = bench.agent.assignments[-1].prompt
    assert "value.txt, line 1, which you removed:\n```\nold\n```\nKeep it, please." in prompt
    assert f"z.txt, line 1:\n```\n{HOSTILE}\n```\n{HOSTILE}" in prompt
    assert ("While it runs." in prompt, "Dropped." in prompt) == (True, False)

    page.reload()
    visit.comment(["ArrowDown", "Home"], "Once it has ended.")
    visit.send_comments("1 comment", "an amendment", "amends")
    bench.work()
    assert "Once it has ended." in bench.agent.assignments[-1].prompt


def a_stale_page(visit):
    bench, page = visit.bench, visit.page
    visit.open(asking(bench))
    page.locator("#change").scroll_into_view_if_needed()
    bench.reply("retry")
    bench.agent.steps = [f"{FIX}; echo unseen > other.txt"]
    until_asked(bench)
    expect(page.get_by_role("button", name="Load it")).to_be_visible()
    page.locator("#attention").get_by_role("button", name="Accept").click()
    expect(page.locator(".actions").get_by_role("alert")).to_contain_text("newer change")
    visit.judge()
    assert visit.state() == "WAITING_FOR_HUMAN"
    page.reload()
    visit.act("Reject", "Rejected", confirms=True)
    assert visit.state() == "FAILED"


def the_inbox(visit):
    bench, page = visit.bench, visit.page
    patch = kept_as_patch(bench)
    first, second = asking(bench, deliver="patch"), asking(bench, deliver="patch")
    page.goto("/")
    page.get_by_role("button", name="Accept").first.dblclick()
    visit.told(f"Accepted {first}")
    assert bench.workflows()[second] == "WAITING_FOR_HUMAN"
    visit.press("Dismiss", page.get_by_role("group", name=f"Actions on {patch}"))
    visit.told(f"Dismissed {patch}")
    expect(page.get_by_role("group", name=f"Actions on {patch}")).to_have_count(0)

    page.reload()
    visit.press("New task")
    expect(visit.dialog).to_contain_text(str(bench.project))
    page.keyboard.insert_text("Write the release notes.")
    visit.reach(visit.dialog.get_by_label("Keep the change as a patch"))
    page.keyboard.press("Space")
    visit.judge()
    before = len(bench.workflows())
    page.route("**/actions/task", lambda route: route.fetch() and route.abort(), times=1)
    visit.press("Start", visit.dialog)
    expect(visit.dialog.get_by_role("alert")).to_contain_text("did not answer")
    page.reload()
    visit.press("New task")
    expect(visit.dialog.get_by_label("Keep the change as a patch")).to_be_checked()
    visit.press("Start", visit.dialog)
    visit.told("Started")
    assert len(bench.workflows()) == before + 1
    bench.run_id = re.search(r"W-\w+", page.locator("#notice").inner_text())[0]
    assert bench.view()["workflow"]["objective"] == "Write the release notes."


@pytest.mark.long
@pytest.mark.timeout(600)
def test_each_action_works_by_keyboard_on_a_phone_and_breaks_no_rule_of_axe(bench, browser):
    with serving(bench) as port:
        visit = Visit(phone(browser, port), bench)
        signing_in(visit, f"http://127.0.0.1:{port}")
        a_change_from_question_to_amendment(visit)
        approvals_and_a_merge(visit)
        visit.page.emulate_media(color_scheme="dark")
        comments_on_lines(visit)
        a_stale_page(visit)
        the_inbox(visit)
        visit.page.reload()
        visit.press("Sign out")
        expect(visit.page.get_by_text("For buttons, run relay open")).to_be_visible()
    assert bench.json("token", "list") == {"tokens": []}
    assert (visit.done, visit.errors) == ({*Action}, [])
