"""When a schedule runs, and which lines and zones are refused."""

from datetime import datetime

import pytest

from relay.base import documents
from relay.base.errors import InvalidInput
from relay.contracts.repository import repository_of
from relay.contracts.schedule import Clock


def slots(cron, start, count):
    clock, found = Clock(cron=cron, tz="America/Los_Angeles"), [datetime.fromisoformat(start)]
    for _ in range(count):
        found.append(clock.next_slot(found[-1], found[-1]))
    return [f"{moment:%d %H:%M}" for moment in found[1:]]


def test_field_case_22_the_clocks_change():
    assert slots("0 * * * *", "2026-11-01T07:30Z", 3) == ["01 08:00", "01 09:00", "01 10:00"]
    assert slots("30 1 * * *", "2026-11-01T07:00Z", 2) == ["01 08:30", "02 09:30"]
    assert slots("30 1 * * *", "2026-11-01T09:10Z", 1) == ["02 09:30"]  # asked in the second 01:10
    assert slots("30 2 * * *", "2026-03-08T08:00Z", 2) == ["08 10:00", "09 09:30"]


@pytest.mark.parametrize(
    ("typed", "same"),
    [
        ("* SAT-SUN", "* 6,0"),
        ("* mon-sun", "* *"),
        ("* 6-0", "* 6,0"),
        ("* 7-2", "* 0,1,2"),
        ("* WED,FRI-MON", "* 3,5,6,0,1"),
        ("* THU-TUE/2", "* 4,6,1"),
        ("* 0-7", "* *"),
        ("NOV-FEB *", "11,12,1,2 *"),
        ("12-03/3 SAT-7", "12,3 6,0"),
    ],
)
def test_field_case_35_a_range_may_run_over_the_end_of_the_week_or_year(typed, same):
    start = "2026-02-20T00:00Z"
    assert slots(f"0 3 * {typed}", start, 40) == slots(f"0 3 * {same}", start, 40)


def test_an_interval_keeps_in_step_and_passes_over_what_was_missed():
    slot, now = map(datetime.fromisoformat, ("2026-01-01T00:10Z", "2026-01-03T05:50Z"))
    assert f"{Clock(every_ms=3_600_000).next_slot(slot, now):%d %H:%M}" == "03 06:10"


@pytest.mark.parametrize("typed", ["@daily", " 0  0\t* * * \r\n", "0\u00a00 * * *"])
def test_a_cron_line_is_read_as_people_paste_it(typed):
    assert Clock(cron=typed).cron == "0 0 * * *"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 0 30 2 *"}, "is no cron line"),
        ({"cron": "*/0 * * * *"}, "bad minute"),
        ({"cron": "0 0 * * SAT-SUN/0"}, "bad day-of-week"),
        ({"cron": "0 0 * 13-2 *"}, "bad month"),
        ({"cron": "0 0 * * * *"}, "five fields"),
        ({"tz": "Mars/Olympus"}, "'Mars/Olympus' is no time zone"),
        ({"tz": "../../etc/passwd"}, "is no time zone"),
        ({"tz": "America"}, "is no time zone"),
        ({"every_ms": 99}, "100"),
    ],
)
def test_a_bad_clock_is_refused_by_name(given, words):
    with pytest.raises(InvalidInput, match=words):
        documents.validate(Clock, given, "the schedule")


def test_a_repository_is_read_off_its_url():
    urls = ("https://github.com/a/b.js.git", "git@github.com:a/b.js", "ssh://git@host/a/b.js/")
    assert {repository_of(url) for url in urls} == {"a/b.js"}
    assert repository_of("/srv/a/b") is repository_of("https://host/a/b/c") is None
