"""The `chrome_bridge` transport, against a stand-in for the bridge and the page."""

import hashlib
from dataclasses import replace

import httpx2
import pytest

from relay.base.errors import Fenced, NeedsUser, NoAnswer, Refused, TryLater, Unavailable
from relay.contracts.conversation import Mark
from relay.transports.base import Attachment, Turn
from relay.transports.chrome_bridge import images
from relay.transports.chrome_bridge.transport import ChromeBridge
from tests.support.fake_bridge import PNG, SITE, Frame, stand_in, writing, written
from tests.support.things import write

TURN = Turn("run_1", "conv_1", "chat", "A question.", (), lambda: False, lambda *_: None)
LEASED = {"error": "leased by another"}


@pytest.fixture
def browser(tmp_path):
    with stand_in(tmp_path / "bridge", "First.", "Second.") as made:
        yield made


@pytest.fixture
def bridge(browser):
    return ChromeBridge(browser.variables)


def ask(bridge, **changes):
    return bridge.ask(replace(TURN, **changes))


def states(browser):
    return [session["state"] for session in browser.sessions.values()]


def interrupted(bridge, **changes):
    """Stop a turn once its prompt is out, and return what it had recorded."""
    records = []
    with pytest.raises(Fenced):
        ask(
            bridge,
            record=lambda *record: records.append(record),
            stopped=lambda: any(mark and mark.accepted for _, mark in records),
            **changes,
        )
    return records[-1]


def test_a_prompt_and_its_files_arrive_but_not_as_arguments(browser, bridge):
    prompt = "A long question.\n" * 300
    reply = ask(bridge, prompt=prompt, attachments=[Attachment("src/a.py", b"a = 1\n")])
    assert browser.sent == [(prompt, {"a.py": b"a = 1\n"})]
    assert "long question" not in str(browser.commands)
    assert (reply.text, reply.provider_run_id, reply.model) == ("First.", "assistant_turn_1", None)
    assert browser.sessions[reply.thread.id]["name"] == "gpt-control:chat:conv_1"
    assert states(browser) == ["completed"]


@pytest.mark.parametrize("prompt", ["語" * 400_000, "a\n" * 1000], ids=["characters", "lines"])
def test_a_prompt_too_long_to_type_goes_as_a_file(browser, bridge, prompt):
    ask(bridge, prompt=prompt)
    ((typed, files),) = browser.sent
    assert files == {"prompt-run_1.txt": prompt.encode()}
    assert "prompt-run_1.txt" in typed


def test_progress_is_recorded_around_the_click(browser, bridge):
    records = []
    reply = ask(bridge, record=lambda *record: records.append((*record, len(browser.sent))))
    intent = Mark(baseline_message_count=0)
    marks = [(mark, sent) for _, mark, sent in records if mark]
    assert marks == [(intent, 0), (intent.but(accepted=True), 1)]
    assert records[0][0].id == reply.thread.id
    assert records[-1][0] == reply.thread
    assert [reply.thread.url] == list(browser.chats)


def test_a_follow_up_stays_in_its_tab_and_waits_for_a_new_answer(browser, bridge):
    browser.answers[1] = [None, None, None, written("Second.")]
    first = ask(bridge)
    second = ask(bridge, thread=first.thread)
    assert (second.text, second.thread) == ("Second.", first.thread)
    assert sum("navigate" in command for command in browser.commands) == 1


@pytest.mark.parametrize("mishap", ["restart", "closed tab", "another conversation"])
def test_a_conversation_continues_at_its_url(browser, bridge, mishap):
    first = ask(bridge)
    if mishap == "restart":
        browser.restart()
    elif mishap == "closed tab":
        browser.tabs.clear()
    else:
        browser.tabs[first.thread.tab_id].url = f"{SITE}/c/other"
    marks = []
    second = ask(bridge, thread=first.thread, record=lambda _, mark: marks.append(mark))
    assert (second.text, second.thread.url) == ("Second.", first.thread.url)
    assert (second.thread.id != first.thread.id) == (mishap == "restart")
    assert marks[-1].baseline_message_count == 1


def test_a_pause_is_not_the_end(browser, bridge):
    no_buttons, both = Frame("<p>Ha</p>", copy=False), Frame("<p>Hal</p>", stop=True)
    browser.answers = [[*[no_buttons] * 5, *[both] * 5, written("Half and half.")]]
    assert ask(bridge).text == "Half and half."


def test_an_unfinished_answer_needs_the_user_and_keeps_its_text(browser, bridge):
    browser.answers = [[writing("Half")]]
    thread, mark = interrupted(bridge)
    with pytest.raises(NeedsUser, match="unfinished") as caught:
        ask(bridge, thread=thread, mark=mark, timeout=0.1)
    assert (caught.value.text, states(browser)) == ("Half", ["needs_user"])


def test_a_blank_answer_is_no_answer(browser, bridge):
    browser.answers = [" "]
    with pytest.raises(NoAnswer, match="blank"):
        ask(bridge)


def test_after_a_crash_the_answer_is_fetched_and_nothing_is_sent(browser, bridge):
    thread, mark = interrupted(bridge)
    assert ask(bridge, thread=thread, mark=mark).text == "First."
    assert len(browser.sent) == 1


def test_once_the_prompt_is_out_a_lease_is_waited_out(browser, bridge):
    thread, mark = interrupted(bridge)
    browser.failures["*"], lifted_at = LEASED, len(browser.commands) + 3

    def lift_the_lease():
        if len(browser.commands) >= lifted_at:
            browser.failures.clear()

    assert ask(bridge, thread=thread, mark=mark, stopped=lift_the_lease).text == "First."


def test_a_click_of_unknown_fate_is_not_offered_for_a_retry(browser, bridge):
    browser.failures["click"] = {"error": "extension response timeout"}
    with pytest.raises(NeedsUser, match="may have been sent"):
        ask(bridge)


def test_files_of_a_broken_turn_do_not_go_out_with_the_next(browser, bridge):
    threads, browser.failures["fill"] = [], LEASED
    with pytest.raises(TryLater):
        ask(bridge, attachments=[Attachment("a", b"a")], record=lambda t, _: threads.append(t))
    browser.failures.clear()
    ask(bridge, thread=threads[-1])
    assert browser.sent == [("A question.", {})]


def test_abandon_clicks_the_stop_button(browser, bridge):
    browser.answers = [[writing("Half")]]
    bridge.abandon(*interrupted(bridge))
    assert list(browser.chats.values()) == [[[written("Half")]]]


def test_a_login_wall_needs_the_user(browser, bridge):
    browser.logged_in = False
    with pytest.raises(NeedsUser, match="login"):
        ask(bridge)
    assert (browser.sent, states(browser)) == ([], ["needs_user"])


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ({"error": "confirmation required", "confirmationRequired": True}, "requireConfirmation"),
        ({"error": "policy denied: no", "policyDenial": {"remediation": "Allow it."}}, "Allow it"),
    ],
)
def test_the_bridges_policy_needs_the_user(browser, bridge, failure, message):
    browser.failures["fill"] = failure
    with pytest.raises(NeedsUser, match=message):
        ask(bridge)
    assert (browser.sent, states(browser)) == ([], ["needs_user"])


@pytest.mark.parametrize("change", ["name", "conversation", "tab", "origin"])
def test_a_tab_that_is_not_relays_is_neither_used_nor_closed(browser, bridge, change):
    thread, _ = interrupted(bridge)
    if change == "origin":
        browser.tabs[thread.tab_id].url = f"{SITE}.example/c/1"
    elif change == "tab":
        thread = thread.but(tab_id=99)
    else:
        name = "mine:conv_1" if change == "name" else "gpt-control:chat:conv_2"
        browser.sessions[thread.id]["name"] = name
    with pytest.raises(NoAnswer):
        ask(bridge, thread=thread)
    with pytest.raises(Refused):
        bridge.close(thread, "conv_1")
    assert (len(browser.sent), len(browser.tabs)) == (1, 1)


def test_closing_twice_is_fine_but_not_with_the_bridge_down(tmp_path):
    with stand_in(tmp_path) as browser:
        bridge = ChromeBridge(browser.variables)
        thread = ask(bridge).thread
        bridge.close(thread, "conv_1")
        bridge.close(thread, "conv_1")
        assert not browser.tabs
    with pytest.raises(TryLater, match="browser unavailable"):
        bridge.close(thread, "conv_1")


def test_a_leased_bridge_is_installed_but_not_ready(browser, bridge):
    assert bridge.version() == "chrome-bridge"
    assert set(bridge.diagnose()) == {"available", "origin", "endpoint"}
    browser.failures["*"] = LEASED
    with pytest.raises(TryLater, match="leased by another"):
        bridge.version()
    assert set(bridge.diagnose()) == {"available", "installed", "origin", "reason"}


def test_the_bridge_is_looked_for_in_order(tmp_path):
    variables = {"PATH": str(tmp_path / "bin"), "HOME": str(tmp_path)}
    bridge = ChromeBridge(variables)
    assert (bridge.installed(), bridge.diagnose()["installed"]) == (False, False)
    with pytest.raises(Unavailable, match="CHROME_BRIDGE_HOME"):
        bridge.version()
    write(tmp_path, {"src/chrome-bridge/test_client.py": "", "checkout/test_client.py": ""})
    assert bridge.diagnose()["origin"] == "~/src/chrome-bridge"
    variables["BRIDGE_REPO_ROOT"] = str(tmp_path / "checkout")
    assert bridge.diagnose()["origin"] == "BRIDGE_REPO_ROOT"
    (write(tmp_path, {"bin/chrome-bridge": ""}) / "bin/chrome-bridge").chmod(0o755)
    assert bridge.diagnose()["origin"] == "PATH"


def test_an_image_that_cannot_be_downloaded_becomes_a_screenshot(browser, bridge, tmp_path):
    browser.answers = [[Frame('<img src="blob:picture">')]]
    reply = ask(bridge, kind="image", output_dir=tmp_path / "out")
    assert reply.image_urls == ("blob:picture",)
    assert reply.image_paths == (str(tmp_path / "out/run_1.screenshot.png"),)
    assert (tmp_path / "out/run_1.screenshot.png").read_bytes() == PNG


def test_images_come_only_from_the_file_hosts_and_within_the_limits(tmp_path):
    asked = []

    def serve(request):
        asked.append(str(request.url))
        name = request.url.path[1:]
        headers = {"content-type": "text/html" if name == "page" else "image/png", "location": "/a"}
        content = bytes(images.MAX_BYTES + 1) if name == "huge" else PNG
        return httpx2.Response(302 if name == "moved" else 200, headers=headers, content=content)

    barred = ["http://files.openai.com/a", "https://xoaiusercontent.com/a", "https://[", "/a"]
    barred += ["https://files.openai.com.example/a", "https://files.openai.com@example.test/a"]
    urls = [f"https://x.oaiusercontent.com/{n}" for n in ("a", "moved", "page", "huge", "fifth")]
    transport = httpx2.MockTransport(serve)
    (path,) = images.download([*barred, *urls], tmp_path, "run_1", lambda: None, transport)
    assert asked == urls[:4]
    assert path.name == f"run_1-{hashlib.sha256(urls[0].encode()).hexdigest()[:12]}.png"
    assert path.read_bytes() == PNG
