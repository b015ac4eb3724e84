"""When a schedule runs."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from cronsim.cronsim import SYMBOLIC_DAYS, SYMBOLIC_MONTHS
from pydantic import AfterValidator, Field

from relay.contracts.launch import Launch
from relay.contracts.values import Stored, Text, Value, clip

SHORTEST_MS = 100
NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
WEEKDAYS = {name: number for number, name in enumerate(SYMBOLIC_DAYS)}
MONTHS = {name: number for number, name in enumerate(SYMBOLIC_MONTHS, 1)}


def _times(line: str, after: datetime) -> CronSim:
    *others, months, weekdays = line.upper().split()
    fields = *others, _unwrapped(months, MONTHS), _unwrapped(weekdays, WEEKDAYS)
    return CronSim(" ".join(fields), after)


def _unwrapped(field: str, numbers: dict[str, int]) -> str:
    """Spell out each range that runs over the end of the week or the year, such as SAT-SUN."""
    values = list(numbers.values())
    known = numbers | {str(value): value for value in (*values, len(values))}  # Sunday is 7 too

    def spell(found: re.Match[str]) -> str:
        first, last = (known.get(end.lstrip("0") or "0") for end in found.group(1, 2))
        step = int(found[3] or 1)
        if first is None or last is None or first <= last or not step:
            return found[0]
        count = (last - first) % len(values) + 1
        spanned = [values[(first - values[0] + n) % len(values)] for n in range(0, count, step)]
        return ",".join(map(str, spanned))

    return re.sub(r"(?<![^,])(\w+)-(\w+)(?:/([0-9]+))?(?![^,])", spell, field)


def _cron(typed: str) -> str:
    line = NICKNAMES.get(typed.strip().lower(), " ".join(typed.split()))
    advice = "write minute, hour, day, month and weekday, such as '30 2 * * MON-FRI'"
    if len(line.split()) != 5 or len(line) > 500:
        raise ValueError(f"{clip(typed, 80)!r} does not have five fields; {advice}")
    try:
        next(_times(line, datetime(2024, 1, 1, tzinfo=UTC)))
    except (CronSimError, StopIteration, ValueError) as error:
        cause = str(error).lower() or "no such day"
        raise ValueError(f"{clip(typed, 80)!r} is no cron line ({cause}); {advice}") from None
    return line


def daily(typed: str) -> str:
    """The cron line for a time of day such as 07:30. A cron line stays as it is."""
    if found := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", typed.strip()):
        return f"{int(found[2])} {int(found[1])} * * *"
    if len(typed.split()) == 5 or typed.strip().lower() in NICKNAMES:
        return _cron(typed)
    raise ValueError(f"{clip(typed, 80)!r} is no time such as 07:30, and no cron line")


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{clip(name, 80)!r} is no time zone, such as Europe/Paris") from None


class Clock(Value):
    """When a schedule is due: at an interval, or by a cron line in a time zone."""

    every_ms: Annotated[int, Field(ge=SHORTEST_MS, le=10**11)] | None = None
    cron: Annotated[Text, AfterValidator(_cron)] | None = None
    tz: Annotated[Text, AfterValidator(_zone)] = "UTC"

    def next_slot(self, slot: datetime, now: datetime) -> datetime:
        """The first due time after `now`. An interval is counted from the earlier `slot`."""
        if self.every_ms:
            every = timedelta(milliseconds=self.every_ms)
            return slot.astimezone(UTC) + ((now - slot) // every + 1) * every
        assert self.cron
        ahead = (m.astimezone(UTC) for m in _times(self.cron, now.astimezone(ZoneInfo(self.tz))))
        return next(moment for moment in ahead if moment > now)  # an hour can come twice

    def count_slots(self, slot: datetime, now: datetime, most: int) -> int:
        """How many slots lie from `slot` to `now`. A cron line's count stops at `most`."""
        if self.every_ms:
            return (now - slot) // timedelta(milliseconds=self.every_ms) + 1
        count = 0
        while slot <= now and count < most:
            count, slot = count + 1, self.next_slot(slot, slot)
        return count

    def __str__(self) -> str:
        if self.every_ms is None:
            return f"{self.cron} {self.tz}"
        units = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
        unit = next(unit for unit, size in units.items() if self.every_ms % size == 0)
        return f"every {self.every_ms // units[unit]}{unit}"


class Cursor(Stored):
    slot: datetime
    """The earliest slot that has not been handled."""


class Schedule(Stored):
    type: Literal["schedule"] = "schedule"
    clock: Clock
    overlap: bool = False
    launch: Launch

    @property
    def when(self) -> str:
        return str(self.clock)

    def shown(self) -> dict[str, Any]:
        what = {"task": self.launch.title, "workspace": self.launch.workspace}
        return {**self.clock.model_dump(), "overlap": self.overlap, **what}
