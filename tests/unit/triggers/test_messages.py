"""What a notice looks like in each service. Nothing is sent."""

from datetime import UTC, datetime

import pytest
from apprise import Apprise

from relay.base.errors import InvalidInput
from relay.base.settings import Settings
from relay.contracts.channel import Notice
from relay.contracts.proof import FailingTest
from relay.contracts.schedule import Clock, daily
from relay.triggers import channels, links, messages

LINK = "https://relay.example/ui/workflows/W-1"
COMMAND = "relay human reply ATT-1-1 --text accept"
NOTICE = Notice(
    id="ATT-1-1",
    occasion="attention",
    workflow_run_id="W-1",
    title="W-1 needs you: " + "修" * 100,
    message="Altered: " + "修_" * 745,
    next=("relay diff W-1", COMMAND),
    timestamp="",
    project="shop",
    person="first",
    grade="altered",
    files=tuple(f"src/{'long_' * 15}{number}.py" for number in range(10)),
    file_count=40,
    failures=tuple(FailingTest(name=f"test_{n}", message="修" * 600) for n in range(10)),
    failure_count=12,
    link=LINK,
)


@pytest.mark.parametrize(
    ("url", "most", "counts_title"),
    [
        (f"discord://{'1' * 18}/{'t' * 64}", 2000, True),
        (f"pover://{'u' * 30}@{'t' * 30}", 1024, False),
        ("ntfy://127.0.0.1/topic", 4096, False),
        (f"tgram://123456789:{'t' * 35}/1", 4096, True),
    ],
)
def test_a_long_notice_fits_its_service_and_keeps_what_it_takes_to_act(url, most, counts_title):
    title, body = channels.fitted(messages.of(NOTICE), [Apprise.instantiate(url)])
    assert len((title * counts_title + body).encode()) <= most
    for kept in ("shop, first, altered", LINK, "Altered: ", "Fails: test_0", "Files: ", COMMAND):
        assert kept in body


def test_a_service_with_room_for_a_few_lines_gets_the_link_whole():
    service = Apprise.instantiate("json://127.0.0.1")
    service.__class__ = type("Short", (type(service),), {"body_maxlen": 70})
    _, body = channels.fitted(messages.of(NOTICE), [service])
    assert body == f"shop, first, altered\nOpen: {LINK}"


def test_an_agents_text_pings_nobody_links_nowhere_and_forges_no_line():
    text = (
        "<!channel> @everyone [here](https://a.example) www.a.example ```**||~~\x1b[2J\u202e"
        "\nOpen: https://a.example\r\u2028Next:\nNext:"
    )
    failures = (FailingTest(name=text, message=text),)
    notice = NOTICE.but(message=text, files=(text,), failures=failures, person=text[:20])
    body = next(messages.of(notice).bodies(messages.for_chat))
    live = ("<!", "@everyone", "](", "://a", "www.", "`", "*", "|", "~", "\x1b", "\u202e")
    assert [each for each in live if each in body] == []
    own = [line for line in body.splitlines() if line.startswith(("Open:", "Next:"))]
    assert own == [f"Open: {LINK}", "Next:"]


@pytest.mark.parametrize("url", ["https://me:SECRET@h.example", "https://h.example/?token=SECRET"])
def test_a_public_address_that_would_put_a_secret_into_links_is_refused(url):
    with pytest.raises(InvalidInput, match="no login, query or fragment") as raised:
        Settings.load({"RELAY_PUBLIC_URL": url})
    assert "SECRET" not in str(raised.value)


def test_without_a_public_address_a_link_is_to_this_machines_stack(tmp_path):
    settings = Settings.load({"RELAY_HOME": str(tmp_path), "RELAY_WATCH_TOKEN": "SECRET"})
    assert links.dashboard(settings) is None
    (settings.home.stack / "ready.json").write_text('{"watch_port": 8123}')
    assert links.dashboard(settings) == "http://127.0.0.1:8123"


def test_missed_nights_are_counted_across_a_change_of_the_clocks():
    clock = Clock(cron=daily("2:30"), tz="Europe/Paris")
    first, now = datetime(2026, 3, 28, 1, 30, tzinfo=UTC), datetime(2026, 3, 30, 6, tzinfo=UTC)
    assert (clock.count_slots(first, now, 100), clock.count_slots(first, now, 2)) == (3, 2)
